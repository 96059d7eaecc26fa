"""The bookkeeping of training on the host, for the NumPy backend and for data in many blocks."""

import numpy as np

from gpukm.backends.protocol import Rows, Usage


class Tallies:
    """Each cluster's decayed weight, and its row count decayed once and twice over."""

    def __init__(self, masses: np.ndarray, worths: np.ndarray, joining: float) -> None:
        self.values, self.joining = np.array([masses, worths, worths], np.float64), joining

    @property
    def masses(self) -> np.ndarray:
        return self.values[0]

    def worths(self) -> np.ndarray:
        """How many equally weighted rows would pin each centre down as well."""
        return self.values[1] ** 2 / self.values[2]

    def factors(self) -> np.ndarray:
        worths = self.worths()
        return worths / (worths + self.joining)

    def add(self, decay: float, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Take in a batch, and return the share of each new mass that is left from the old."""
        kept = self.masses * decay
        self.values[0] = kept + weights
        self.values[1] = np.maximum(self.values[1] * decay + counts, 1e-100)
        self.values[2] = np.maximum(self.values[2] * decay**2 + counts, 1e-200)
        return np.divide(kept, self.masses, out=np.ones_like(kept), where=self.masses > 0)

    def restart(self, clusters: np.ndarray, masses: np.ndarray, weights: np.ndarray) -> None:
        self.values[0, clusters] = masses
        self.values[1:, clusters] = np.count_nonzero(weights, axis=1)


def rows_in(clusters: np.ndarray, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Where `labels`, which run up to k, name one of `clusters`; and that cluster's place there."""
    places = np.full(k + 1, len(clusters), np.min_scalar_type(len(clusters)))
    places[clusters] = np.arange(len(clusters))
    by_row = places.take(labels)
    index = np.flatnonzero(by_row < len(clusters))
    return index, by_row[index]


def importance(
    labels: np.ndarray, errors: np.ndarray, weights: np.ndarray, usage: Usage
) -> np.ndarray:
    """Each row's share of its cluster: half by weight, and half by weighted error."""
    error, weight = np.maximum(usage.error, 1e-300), np.maximum(usage.weight, 1e-300)
    return (weights / weight[labels] + weights * errors / error[labels]) / 2


def systematic(chances: np.ndarray, phase: float) -> np.ndarray:
    """Places drawn with these chances, at even steps along their running sum."""
    return np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + phase), prepend=0) > 0)


def sample_members(
    clusters: np.ndarray,
    size: int,
    phase: float,
    usage: Usage,
    labels: np.ndarray,
    errors: np.ndarray,
    unit: float,
    weights: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """`Trainer.sample`, as places in `labels`."""
    index, places = rows_in(clusters, labels, len(usage.weight))
    order = np.argsort(places, kind="stable")
    index, places = index[order], places[order].astype(np.intp)
    own = np.ones(len(index)) if weights is None else weights[index]
    shares = importance(labels[index], errors[index] * np.float64(unit), own, usage)
    chances = np.minimum(1, (size - 2) * shares)
    chances[(np.bincount(places) <= size)[places]] = 1
    drawn = systematic(chances, phase)
    slots = np.arange(len(drawn)) - np.searchsorted(places[drawn], places[drawn])
    drawn, slots = drawn[slots < size], slots[slots < size]
    members, stands_for = np.zeros((len(clusters), size), np.int64), np.zeros((len(clusters), size))
    members[places[drawn], slots] = index[drawn]
    stands_for[places[drawn], slots] = own[drawn] / chances[drawn]
    return members, stands_for


def lloyd_update(
    rows: Rows, sums: np.ndarray, previous: np.ndarray, stride: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """The new centres, their total squared shift, and the inertia that each one explains."""
    moved = rows.metric.means(sums, previous, rows.center_dtype)
    if stride != 1:
        moved = rows.metric.compared(previous + (moved - previous) * moved.dtype.type(stride))
    steps, mean = np.subtract(moved, previous, dtype=np.float64), rows.spread().mean
    pull = 2 * sums[:, :-1] - sums[:, -1:] * (moved + mean)
    return moved, float(np.vdot(steps, steps)), np.einsum("ij,ij->i", moved - mean, pull)
