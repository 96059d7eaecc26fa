"""The state of mini-batch training on the CPU."""

from typing import TYPE_CHECKING

import numpy as np

from gpukm.backends.host_training import Tallies, rows_in, sample_members
from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.numpy.sums import sums_by_label
from gpukm.backends.numpy.tables import DenseTable, SparseTable
from gpukm.backends.protocol import Block, Start, Usage

if TYPE_CHECKING:
    from gpukm.backends.numpy.rows import NumpyRows

# Clusters tighter than this, relative to the whole, would blur in float32.
FLOAT32_TIGHTNESS = 1e-4


class NumpyTrainer:
    def __init__(self, rows: "NumpyRows", start: Start) -> None:
        self._rows, self._batches, tightness = rows, start.batches, start.tightness
        self.can_group = not rows.tiles.is_sparse
        self._k = k = len(start.centers)
        self._tallies = Tallies(start.masses, start.worths, start.joining)
        self._labels = np.full(rows.n, k, np.int32)
        self._errors, self._gaps = np.zeros((2, rows.n), np.float32)

        spread, is_unit = rows.spread(), rows.metric.is_unit
        scale = 1.0 if is_unit or 2.0**-16 < spread.scale < 2.0**16 else spread.scale
        if is_unit or rows.tiles.is_sparse:  # scored about the origin, not the mean
            tightness *= spread.scatter / max(spread.scatter + spread.mean @ spread.mean, 1e-300)
        dtype = np.float32 if tightness > FLOAT32_TIGHTNESS else np.float64
        origin = (spread.mean * (not is_unit)).astype(rows.center_dtype)
        self._table = (
            SparseTable(rows.tiles, k, scale, dtype)
            if rows.tiles.is_sparse
            else DenseTable(rows.tiles, k, origin, scale, dtype)
        )
        self._table.place(np.arange(k), start.centers, self._tallies.factors())

    def label(self, step: int) -> None:
        self._index = index = self._batches.rows(step, self._rows.n)
        self._found, best, second = self._table.search(index, self._labels[index])
        self._labels[index] = self._found
        factors = np.maximum(self._tallies.factors(), 1e-6).astype(best.dtype)
        self._errors[index] = np.maximum(best, 0) / factors.take(self._found)
        self._gaps[index] = np.fmin(second - best, 1e30)

    def absorb(self, decay: float) -> None:
        labels, tallies, all_weights = self._found, self._tallies, self._rows.weights
        weights = np.ones(len(labels)) if all_weights is None else all_weights[self._index]
        added = np.bincount(labels, weights, self._k)
        kept = tallies.add(decay, added, np.bincount(labels, weights > 0, self._k))
        clusters = np.flatnonzero(added)
        if len(clusters):
            places = np.maximum(np.cumsum(added > 0) - 1, 0)[labels]
            shares = weights / tallies.masses[clusters][places]
            factors, to_unit = tallies.factors()[clusters], self._rows.metric.is_unit
            tallies.masses[clusters] *= self._table.blend(
                clusters, kept[clusters], places, shares, factors, to_unit
            )

    def _weighted(self, values: np.ndarray, index: np.ndarray | slice = slice(None)) -> np.ndarray:
        weights = self._rows.weights
        return values[index] if weights is None else values[index] * weights[index]

    def batch_errors(self, first_step: int, count: int) -> np.ndarray:
        batches = (self._batches.rows(first_step + i, self._rows.n) for i in range(count))
        totals = [self._weighted(self._errors, index).sum(dtype=np.float64) for index in batches]
        return np.array(totals) * self._table.unit

    def usage(self) -> Usage:
        labels, k, unit = self._labels.astype(np.intp), self._k, self._table.unit
        self._usage = Usage(
            np.bincount(labels, self._weighted(self._errors), k)[:k] * unit,
            np.bincount(labels, self._weighted(self._gaps), k)[:k] * unit,
            np.bincount(labels, self._rows.weights, k)[:k].astype(float),
        )
        return self._usage

    def last_scores(self) -> tuple[np.ndarray, np.ndarray]:
        return self._labels, self._errors * np.float64(self._table.unit)

    def sample(
        self, clusters: np.ndarray, size: int, phase: float
    ) -> tuple[np.ndarray, np.ndarray]:
        scores = self._labels, self._errors, self._table.unit
        return sample_members(clusters, size, phase, self._usage, *scores, self._rows.weights)

    def restart(
        self, clusters: np.ndarray, members: np.ndarray, weights: np.ndarray, masses: np.ndarray
    ) -> None:
        rows, (places, slots) = self._rows, np.nonzero(weights)
        sums = sums_by_label(
            rows.tiles, members[places, slots], places, weights[places, slots], len(clusters)
        )
        fallback = rows.take(members[np.arange(len(clusters)), weights.argmax(axis=1)])
        centers = rows.metric.means(sums, fallback, fallback.dtype)
        self._tallies.restart(clusters, masses, weights)
        self._table.place(clusters, centers, self._tallies.factors()[clusters])
        self._labels[rows_in(clusters, self._labels, self._k)[0]] = self._k

    def masses(self) -> np.ndarray:
        return self._tallies.masses.copy()

    def center_rows(self) -> Block:
        return self._rows.backend.load(self._table.centers(), None, EUCLIDEAN)

    def use_groups(self, leaders: np.ndarray, groups: np.ndarray) -> None:
        assert isinstance(self._table, DenseTable)
        self._table.use_groups(leaders, groups)

    def settled_centers(self) -> np.ndarray:
        rows = self._rows
        sums = rows.sums(self._labels, self._k + 1)
        return rows.metric.means(sums[:-1], self.centers(), rows.center_dtype)

    def centers(self) -> np.ndarray:
        return self._table.centers()
