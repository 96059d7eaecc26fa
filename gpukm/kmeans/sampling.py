"""Weighted samples that stand for all the rows."""

from functools import partial

import numpy as np

from gpukm.backends.protocol import Block, Rows
from gpukm.backends.state import BackendArray, Strata

JITTERS = 4096


def uniform_sample(rows: Rows, size: int, rng: np.random.Generator) -> tuple[Block, np.ndarray]:
    """`size` rows with their own weights, one of them not 0, and their indices."""
    indices = np.sort(rng.choice(rows.n, size, replace=False))
    if rows.weights is None:
        return rows.subset(indices, None), indices
    if not rows.weights[indices].any():
        indices[0] = rows.weights.argmax()
    return rows.subset(indices, rows.weights[indices]), indices


def strata(count: int, rng: np.random.Generator) -> Strata:
    return Strata(count, rng.random(min(count, JITTERS)))  # a million draws would take a while


def _from_means(means: np.ndarray, block: Block) -> BackendArray:
    return block.residuals(means, block.problem_labels())


def _draw_share(
    means: np.ndarray, mix: np.ndarray, shares: dict, block: Block, first: int
) -> tuple[list, list]:
    fractions, expected = shares[first]
    if not len(fractions):
        return [], []
    drawn = block.draw(_from_means(means, block), fractions[None], mix)
    indices, weights = map(block.backend.to_host, drawn)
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
    are. With weights, a third part is uniform, or a few heavy rows could fill the sample. One
    far row can still take half of the draws, so with fewer than 3 k some seeds would be copies.
    """
    if rows.length <= max(3 * k, min(1.5 * size, rows.sample_limit)):
        return rows.whole(), None
    scatter, points = rows.scatter, strata(max(3 * k, min(size, rows.sample_limit)), rng)
    totals = np.where(scatter.totals > 0, scatter.totals, scatter.weights)
    uniform = rows.is_weighted / rows.length
    mix = np.column_stack([totals / scatter.weights, totals * uniform])
    if isinstance(rows, Block):
        indices, weights = rows.draw_strata(_from_means(scatter.means, rows), points, mix)
    else:
        task = partial(_draw_share, scatter.means, mix, _shares(rows, mix[0], points.fractions[0]))
        indices, weights = map(np.concatenate, rows.map_reduce(task))
    return rows.subset(indices, weights, rows.problems), indices


def lowest_by_label(labels: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The indices of the `counts[c]` lowest keys with each label c."""
    order = keys.argsort(stable=True)
    order = order[labels[order].astype(np.min_scalar_type(len(counts))).argsort(stable=True)]
    sizes, own = np.bincount(labels, minlength=len(counts)), labels[order]
    return order[np.arange(len(order)) - (np.cumsum(sizes) - sizes)[own] < counts[own]]
