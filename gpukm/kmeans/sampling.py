"""Weighted samples that stand for all the rows, drawn in one pass over any number of blocks."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpukm.backends.protocol import Block, Rows
from gpukm.datasets.passes import distances_to, total_scatter


@dataclass(frozen=True)
class Lowest:
    """The entries with the `count` lowest keys. Adding two keeps the lowest of both."""

    count: int
    keys: np.ndarray
    columns: tuple[np.ndarray, ...]

    def trimmed(self) -> "Lowest":
        if len(self.keys) <= self.count:
            return self
        kept = np.sort(np.argpartition(self.keys, self.count - 1)[: self.count])
        return Lowest(self.count, self.keys[kept], tuple(column[kept] for column in self.columns))

    def __add__(self, other: "Lowest") -> "Lowest":
        columns = tuple(map(np.concatenate, zip(self.columns, other.columns, strict=True)))
        return Lowest(self.count, np.concatenate([self.keys, other.keys]), columns).trimmed()


def uniform_sample(rows: Rows, size: int, rng: np.random.Generator) -> tuple[Block, np.ndarray]:
    """`size` rows with their own weights, one of them not 0, and their numbers."""
    numbers = np.sort(rng.choice(rows.n, size, replace=False))
    if rows.weights is None:
        return rows.subset(numbers, None), numbers
    if not rows.weights[numbers].any():
        numbers[0] = rows.weights.argmax()
    return rows.subset(numbers, rows.weights[numbers]), numbers


def _draw_from(
    centers: np.ndarray, floor: float, count: int, seed: int, block: Block, first: int
) -> tuple[Lowest]:
    masses = distances_to(block, centers)[1]
    masses += floor
    if block.weights is not None:
        masses *= block.weights
    keys = np.random.default_rng([seed, first]).random(block.n)
    np.divide(keys, masses, out=keys, where=masses > 0)
    keys[masses == 0] = np.inf
    kept = np.sort(np.argpartition(keys, min(count, block.n) - 1)[:count])
    return (Lowest(count, keys[kept], (kept + first, masses[kept])),)


def draw(
    rows: Rows, centers: np.ndarray, floor: float, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `size` rows, by weight x (D² + `floor`), and the chance that each had.

    This is priority sampling: the rows with the lowest random keys win, and the first loser's key
    gives every winner's chance.
    """
    (lowest,) = rows.map_reduce(
        partial(_draw_from, centers, floor, size + 1, int(rng.integers(2**63)))
    )
    numbers, masses = lowest.columns
    threshold = lowest.keys.max() if len(numbers) > size else np.inf
    won = lowest.keys < threshold
    return numbers[won], np.minimum(masses[won] * threshold, 1)


def coreset(rows: Rows, size: int, k: int, rng: np.random.Generator) -> tuple[Block, np.ndarray]:
    """`size` weighted rows, or at least k, and their numbers; or all, if that is not many more.

    Half are drawn by weight and half by weight x squared distance from the mean, so that far-off
    rows are seen however few they are.
    """
    if rows.n <= max(k, min(1.5 * size, rows.sample_limit or size)):
        return rows.whole(), np.arange(rows.n)
    size = max(k, min(size, rows.sample_limit or size))
    total_weight = rows.n if rows.weights is None else rows.weights.sum()
    floor = total_scatter(rows) / total_weight or 1.0
    numbers, chances = draw(rows, rows.spread().mean[None], floor, size, rng)
    weights = (1 if rows.weights is None else rows.weights[numbers]) / chances
    if missing := max(0, k - len(numbers)):  # too few rows have weight
        numbers = np.append(numbers, np.setdiff1d(np.arange(k), numbers)[:missing])
        weights = np.pad(weights, (0, missing))
    return rows.subset(numbers, weights), numbers


def lowest_by_label(labels: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The places of the `counts[c]` lowest keys with each label c."""
    order = keys.argsort(stable=True)
    order = order[labels[order].astype(np.min_scalar_type(len(counts))).argsort(stable=True)]
    sizes, own = np.bincount(labels, minlength=len(counts)), labels[order]
    return order[np.arange(len(order)) - (np.cumsum(sizes) - sizes)[own] < counts[own]]
