"""Reads and scores a CSR matrix, touching only the values that it stores."""

import copy
import math
from typing import Any, Self

import numpy as np

from gpukm.backends.metric import Metric, ordered_sum, unit_factors
from gpukm.backends.numpy.dense import STREAMED_VALUES, DenseTiles, Index
from gpukm.backends.numpy.lowest import Found, two_lowest
from gpukm.backends.numpy.scoring import Packed, Scorer, margins, scale_for
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.protocol import LARGEST_VALUE

# A distance below this share of the centre's squared length has lost too much to cancellation.
CANCELLED = 2.0**-10


def row_totals(rows: Any, terms: np.ndarray) -> np.ndarray:
    """Sum one term for each stored value, row by row, from left to right."""
    count = rows.shape[0]
    return np.bincount(np.repeat(np.arange(count), np.diff(rows.indptr)), terms, count).astype(
        float
    )


def squared_lengths(rows: Any) -> np.ndarray:
    return row_totals(rows, np.square(rows.data, dtype=np.float64))


def with_values(rows: Any, values: np.ndarray) -> Any:
    return type(rows)((values, rows.indices, rows.indptr), shape=rows.shape)


class SparseScorer(Scorer):
    """As `Scorer`, but with no centring, which would fill the rows in."""

    def __init__(self, centers: np.ndarray, longest_row: int, dtype: type) -> None:
        self.dtype = dtype
        self.scale = scale_for(np.array([centers.max(), -centers.min()]))
        self.unit = self.scale**-2
        # The second term covers the rounding of `SparseTiles.pair_distances` itself.
        rounding = (3 * longest_row + 24) * float(np.finfo(dtype).eps) / 2
        self.error = math.expm1(rounding + (centers.shape[1] + 2 * longest_row) * 2.0**-51)
        scaled = centers if self.scale == 1 else centers * np.float64(self.scale)
        norms = np.einsum("ij,ij->i", scaled, scaled, dtype=np.float64)
        self.bias, self.bound = margins(norms.astype(dtype), self.error)
        self.matrix: np.ndarray = np.empty(centers.shape[::-1], dtype)
        for start in range(0, centers.shape[1], 1024):  # in pieces, a transpose stays in cache
            np.multiply(
                scaled[:, start : start + 1024].T, -2, out=self.matrix[start : start + 1024]
            )

    def pack(self, rows: Any) -> Packed:
        values = with_values(rows, (rows.data * np.float64(self.scale)).astype(self.dtype))
        return Packed(values, *margins(squared_lengths(values).astype(self.dtype), self.error))

    def two_lowest(self, rows: Packed, centers: slice) -> Found:
        return two_lowest(self.scores(rows, centers))

    def scores(self, rows: Packed, centers: slice = slice(None)) -> np.ndarray:
        scores = rows.values @ self.matrix[:, centers]
        scores += self.bias[centers]
        return scores

    def restricted(self, centers: np.ndarray) -> Self:
        part = copy.copy(self)
        part.matrix = self.matrix.take(centers, axis=1)
        part.bias, part.bound = self.bias[centers], self.bound[centers]
        return part


class SparseTiles(DenseTiles):
    is_sparse = True

    def affine_of(self, tile: slice, metric: Metric) -> np.ndarray:
        rows = self.stored(tile)
        factors = unit_factors(
            lambda scale: row_totals(rows, np.square(rows.data * np.float64(scale)))
        )
        return np.column_stack([np.zeros(len(factors)), factors])

    def stored(self, index: Index) -> Any:
        return self.matrix[index]

    def read(self, index: Index) -> Any:
        rows = self.stored(index)
        if self.affine is None:
            return rows
        return with_values(rows, rows.data * np.repeat(self.affine[index, 1], np.diff(rows.indptr)))

    def dense(self, index: Index) -> np.ndarray:
        return self.read(index).astype(np.float64).toarray()

    def first_bad_row(self, tile: slice) -> int | None:
        start, stop = self.matrix.indptr[[tile.start, tile.stop]]
        good = np.abs(self.matrix.data[start:stop], dtype=np.float64) <= LARGEST_VALUE
        if good.all():
            return None
        return int(np.searchsorted(self.matrix.indptr, start + good.argmin(), side="right")) - 1

    def measure(self) -> tuple[np.ndarray, float]:
        mean = np.zeros(self.d)
        step = max(1, 16 * STREAMED_VALUES // self.width)
        for start in range(0, self.n, step):
            rows = self.read(slice(start, min(start + step, self.n)))
            mean += np.bincount(rows.indices, rows.data, self.d) / self.n
        lengths = self._direct(None, mean[None], np.zeros(self.n, np.int32))
        return mean, float(lengths.mean())

    def scorer(self, centers: np.ndarray, dtype: type = np.float32) -> Scorer:
        return SparseScorer(centers, int(np.diff(self.matrix.indptr).max()), dtype)

    def pair_distances(
        self, index: Any, centers: np.ndarray, labels: np.ndarray, exact: bool = False
    ) -> np.ndarray:
        distances = self._direct(index, centers, labels)
        return self.with_right_angles(distances, slice(None) if index is None else index)

    def _direct(
        self, index: np.ndarray | None, centers: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Differences in the row's own columns, plus the rest of the centre's squared length."""
        lengths, filled = np.zeros(len(centers)), np.zeros(len(centers))
        for center in np.flatnonzero(np.bincount(labels)):
            values = centers[center][centers[center] != 0]
            lengths[center] = np.cumsum(np.square(values, dtype=np.float64))[-1:].sum()
            filled[center] = len(values)
        result, is_cancelled = np.empty(len(labels)), np.empty(len(labels), bool)

        def measure(tile: slice) -> None:
            rows, own = self.read(tile if index is None else index[tile]), labels[tile]
            facing = centers[np.repeat(own, np.diff(rows.indptr)), rows.indices].astype(np.float64)
            is_covered = row_totals(rows, facing != 0) == filled[own]
            rest = np.where(is_covered, 0, lengths[own] - row_totals(rows, facing * facing))
            result[tile] = row_totals(rows, np.square(rows.data - facing)) + rest
            is_cancelled[tile] = ~is_covered & (result[tile] < CANCELLED * lengths[own])

        def walk_every_column(tile: slice) -> None:
            places = cancelled[tile]
            gaps = self.dense(places if index is None else index[places]) - centers[labels[places]]
            result[places] = ordered_sum(np.square(gaps, out=gaps))

        self.map(measure, len(labels))
        cancelled = np.flatnonzero(is_cancelled)
        map_tiles(walk_every_column, len(cancelled), STREAMED_VALUES // self.d)
        return result
