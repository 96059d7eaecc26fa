"""Weighted samples that stand for all the rows."""

from functools import partial

import numpy as np

from gpukm.backends.protocol import Block, Rows
from gpukm.backends.state import BackendArray

JITTERS = 4096


def uniform_sample(rows: Rows, size: int, rng: np.random.Generator) -> tuple[Block, np.ndarray]:
    """`size` rows with their own weights, one of them not 0, and their indices."""
    indices = np.sort(rng.choice(rows.n, size, replace=False))
    if rows.weights is None:
        return rows.subset(indices, None), indices
    if not rows.weights[indices].any():
        indices[0] = rows.weights.argmax()
    return rows.subset(indices, rows.weights[indices]), indices


def strata(count: int, rng: np.random.Generator) -> np.ndarray:
    """Shape (1, count): a random point in each of `count` equal parts of [0, 1)."""
    jitters = rng.random(min(count, JITTERS))  # repeated, since a million draws take a while
    firsts = np.arange(0, count, len(jitters))[:, None] / count
    points = firsts + (np.arange(len(jitters)) + jitters) / count
    return points.reshape(1, -1)[:, :count]


def _draw(
    means: np.ndarray, mix: np.ndarray, fractions: np.ndarray, block: Block
) -> tuple[BackendArray, BackendArray]:
    return block.draw(block.residuals(means, block.problem_labels()), fractions, mix)


def _draw_share(
    means: np.ndarray, mix: np.ndarray, shares: dict, block: Block, first: int
) -> tuple[list, list]:
    fractions, expected = shares[first]
    if not len(fractions):
        return [], []
    indices, weights = map(block.backend.to_host, _draw(means, mix, fractions[None], block))
    return [indices + first], [weights * (len(fractions) / expected)]


def _shares(rows: Rows, mix: np.ndarray, fractions: np.ndarray) -> dict:
    """For each block, the fractions of its own mass to draw at, and how many it should expect."""
    firsts, totals = map(np.array, zip(*sorted(rows.scatter.blocks.items()), strict=True))
    if rows.weights is None:
        masses = totals + mix[0] * np.diff(firsts, append=rows.n)
    else:
        masses = totals + mix[0] * np.add.reduceat(rows.weights, firsts)
        masses += mix[1] * np.add.reduceat(rows.weights > 0, firsts, dtype=np.int64)
    edges = np.append(0, masses.cumsum())
    edges /= edges[-1]
    parts = np.split(fractions, fractions.searchsorted(edges[1:-1]))
    return {
        first: ((part - start) / width, width * len(fractions))
        for first, part, start, width in zip(firsts, parts, edges, np.diff(edges), strict=False)
    }


def coreset(
    rows: Rows, size: int, k: int, rng: np.random.Generator
) -> tuple[Block, BackendArray | None]:
    """`size` weighted rows of each problem, and their indices; or all, if that is not many more.

    As in Bachem et al.'s lightweight coresets (2018), they are drawn by weight and by weight x
    squared distance from the mean, in equal parts, so that far-off rows are seen however few they
    are. With weights, a third part is uniform, or a few heavy rows could fill the sample.
    """
    if rows.length <= max(3 * k, min(1.5 * size, rows.sample_limit)):
        return rows.whole(), None
    scatter, fractions = rows.scatter, strata(max(3 * k, min(size, rows.sample_limit)), rng)
    totals = np.where(scatter.totals > 0, scatter.totals, scatter.weights)
    uniform = rows.is_weighted / rows.length
    mix = np.column_stack([totals / scatter.weights, totals * uniform])
    if isinstance(rows, Block):
        indices, weights = _draw(scatter.means, mix, fractions, rows)
    else:
        task = partial(_draw_share, scatter.means, mix, _shares(rows, mix[0], fractions[0]))
        indices, weights = map(np.concatenate, rows.map_reduce(task))
    return rows.subset(indices, weights, rows.problems), indices


def lowest_by_label(labels: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The indices of the `counts[c]` lowest keys with each label c."""
    order = keys.argsort(stable=True)
    order = order[labels[order].astype(np.min_scalar_type(len(counts))).argsort(stable=True)]
    sizes, own = np.bincount(labels, minlength=len(counts)), labels[order]
    return order[np.arange(len(order)) - (np.cumsum(sizes) - sizes)[own] < counts[own]]
