"""The state of mini-batch training on the CPU."""

from typing import TYPE_CHECKING

import numpy as np

from gpukm.backends.metric import centers_from_sums
from gpukm.backends.numpy.sums import sums_by_label
from gpukm.backends.numpy.tables import DenseTable, SparseTable
from gpukm.backends.protocol import Batches, Rows, Usage

if TYPE_CHECKING:
    from gpukm.backends.numpy.rows import NumpyRows

# Clusters tighter than this, relative to the whole, would blur in float32.
FLOAT32_TIGHTNESS = 1e-4


class NumpyTrainer:
    def __init__(
        self,
        rows: "NumpyRows",
        centers: np.ndarray,
        masses: np.ndarray,
        batches: Batches,
        joining: float,
        tightness: float,
    ) -> None:
        self._rows, self._batches, self._joining = rows, batches, joining
        self.can_group = not rows.tiles.is_sparse
        self._k = k = len(centers)
        self._masses = masses.astype(np.float64)
        # Row counts decayed once and twice over; they give the number of rows a centre is worth.
        self._counts, self._squared_counts = np.ones(k), np.ones(k)
        self._labels = np.full(rows.n, k, np.int32)
        self._errors, self._gaps = np.zeros((2, rows.n), np.float32)

        spread, is_unit = rows.spread(), rows.metric != "euclidean"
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
        self._place(np.arange(k), centers)

    def _factors(self, clusters: np.ndarray | slice) -> np.ndarray:
        worth = self._counts[clusters] ** 2 / self._squared_counts[clusters]
        return worth / (worth + self._joining)

    def _place(self, clusters: np.ndarray, centers: np.ndarray) -> None:
        self._table.place(clusters, centers, self._factors(clusters))

    def label(self, step: int) -> None:
        self._index = index = self._batches.rows(step, self._rows.n)
        self._found, best, second = self._table.search(index, self._labels[index])
        self._labels[index] = self._found
        factors = np.maximum(self._factors(slice(None)), 1e-6).astype(best.dtype)
        self._errors[index] = np.maximum(best, 0) / factors.take(self._found)
        self._gaps[index] = np.fmin(second - best, 1e30)

    def absorb(self, decay: float) -> None:
        labels, k = self._found, self._k
        weights = (
            np.ones(len(labels)) if self._rows.weights is None else self._rows.weights[self._index]
        )
        added, counts = np.bincount(labels, weights, k), np.bincount(labels, weights > 0, k)
        kept = self._masses * decay
        self._masses = kept + added
        self._counts = np.maximum(self._counts * decay + counts, 1e-100)
        self._squared_counts = np.maximum(self._squared_counts * decay**2 + counts, 1e-200)
        clusters = np.flatnonzero(added)
        if len(clusters):
            places = np.maximum(np.cumsum(added > 0) - 1, 0)[labels]
            shares = weights / self._masses[clusters][places]
            self._masses[clusters] *= self._table.blend(
                clusters,
                kept[clusters] / self._masses[clusters],
                places,
                shares,
                self._factors(clusters),
                to_unit=self._rows.metric != "euclidean",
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
        self._sizes = np.bincount(labels, minlength=k + 1)
        weights = self._rows.weights
        self._usage = Usage(
            np.bincount(labels, self._weighted(self._errors), k)[:k] * unit,
            np.bincount(labels, self._weighted(self._gaps), k)[:k] * unit,
            (self._sizes if weights is None else np.bincount(labels, weights, k))[:k].astype(float),
        )
        return self._usage

    def _rows_of(self, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows last labelled with any of `clusters`, and that cluster's place in the list."""
        places = np.full(self._k + 1, len(clusters), np.min_scalar_type(len(clusters)))
        places[clusters] = np.arange(len(clusters))
        by_row = places.take(self._labels)
        index = np.flatnonzero(by_row < len(clusters))
        return index, by_row[index]

    def sample(
        self, clusters: np.ndarray, size: int, phase: float
    ) -> tuple[np.ndarray, np.ndarray]:
        index, places = self._rows_of(clusters)
        order = np.argsort(places, kind="stable")
        index, places = index[order], places[order].astype(np.intp)
        weights = np.ones(len(index)) if self._rows.weights is None else self._rows.weights[index]
        error, _, weight = (np.maximum(total[clusters], 1e-300) for total in self._usage)
        shares = (1 / weight)[places] + self._errors[index] * (self._table.unit / error)[places]
        chances = np.minimum(1, (size - 2) / 2 * weights * shares)
        chances[(self._sizes[clusters] <= size)[places]] = 1
        drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + phase), prepend=0) > 0)
        slots = np.arange(len(drawn)) - np.searchsorted(places[drawn], places[drawn])
        drawn, slots = drawn[slots < size], slots[slots < size]
        members, stands_for = (
            np.zeros((len(clusters), size), np.int64),
            np.zeros((len(clusters), size)),
        )
        members[places[drawn], slots] = index[drawn]
        stands_for[places[drawn], slots] = weights[drawn] / chances[drawn]
        return members, stands_for

    def restart(
        self, clusters: np.ndarray, members: np.ndarray, weights: np.ndarray, masses: np.ndarray
    ) -> None:
        places, slots = np.nonzero(weights)
        rows = self._rows
        sums = sums_by_label(
            rows.tiles, members[places, slots], places, weights[places, slots], len(clusters)
        )
        self._masses[clusters] = masses
        self._counts[clusters] = self._squared_counts[clusters] = np.count_nonzero(weights, axis=1)
        fallback = rows.take(members[np.arange(len(clusters)), weights.argmax(axis=1)])
        self._place(clusters, centers_from_sums(sums, fallback, rows.metric, np.dtype(np.float64)))
        self._labels[self._rows_of(clusters)[0]] = self._k

    def masses(self) -> np.ndarray:
        return self._masses.copy()

    def center_rows(self) -> Rows:
        return self._rows.backend.load(self._table.centers(), None, "euclidean")

    def use_groups(self, leaders: np.ndarray, groups: np.ndarray) -> None:
        assert isinstance(self._table, DenseTable)
        self._table.use_groups(leaders, groups)

    def settled_centers(self) -> np.ndarray:
        rows = self._rows
        sums = sums_by_label(rows.tiles, None, self._labels, rows.weights, self._k + 1)
        return centers_from_sums(sums[:-1], self.centers(), rows.metric, rows.center_dtype)

    def centers(self) -> np.ndarray:
        return self._table.centers()
