"""Stacked problems, each centred and scaled by itself, so that NumPy searches all at once."""

import copy
from typing import Any, Self

import numpy as np

from gpukm.backends.metric import ordered_sum
from gpukm.backends.numpy import scoring
from gpukm.backends.numpy.dense import STREAMED_VALUES
from gpukm.backends.numpy.lowest import two_lowest
from gpukm.backends.numpy.threads import map_problems

SCORES = 2**19  # at a time
ORIGIN_ROWS = 64


class PackedStack:
    """A packed row is (x, 1, |x|²), in float32. Arrays have a leading axis of problems."""

    def __init__(self, rows: np.ndarray, dtype: np.dtype) -> None:
        self.rows, (count, self.n, self.d) = rows, rows.shape
        sample = rows[:, :: max(1, self.n // ORIGIN_ROWS)]
        self.origins = sample.mean(axis=1, keepdims=True, dtype=np.float64).astype(dtype)
        self.scales = np.ones((count, 1, 1))
        self.values = self._empty(count)
        self.values[:, :, -2] = 1
        self._pack(rows, self.values)
        longest = self.values[:, :, -1].max(axis=1)
        if not ((longest > 2.0**-48) & (longest < 2.0**48)).all():
            extents = np.abs(rows - self.origins.astype(np.float64)).max(axis=(1, 2), keepdims=True)
            self.scales = 2.0 ** -np.maximum(np.frexp(extents)[1], -400)
            self._pack(rows, self.values)
        self.error = scoring.relative_error(self.d, np.float32)

    def _empty(self, count: int) -> np.ndarray:
        if self.d > scoring.FEW_COLUMNS:
            return np.empty((count, self.n, self.d + 2), np.float32)
        return np.empty((count, self.d + 2, self.n), np.float32).mT

    def _pack(self, vectors: np.ndarray, into: np.ndarray) -> None:
        scales = self.scales if (self.scales != 1).any() else None
        into[:, :, -1] = scoring.shift_and_scale(
            vectors, self.origins, scales, into[:, :, : self.d]
        )

    def only(self, problems: np.ndarray) -> Self:
        part = copy.copy(self)
        part.rows, part.values = self.rows[problems], self._empty(len(problems))
        part.values[:] = self.values[problems]
        part.origins, part.scales = self.origins[problems], self.scales[problems]
        return part

    def distances(self, sources: np.ndarray, targets: Any, tolerance: float) -> np.ndarray:
        """Shape (problems, sources, targets), in each problem's scale, to a relative `tolerance`.

        Both are indices into each problem's rows. With no `targets`, all rows are.
        """
        problems, d = np.arange(len(sources))[:, None], self.d
        packed = self.values[problems, sources]
        packed[:, :, :d] *= -2
        packed[:, :, d:] = packed[:, :, : d - 1 : -1].copy()
        others = self.values if targets is None else self.values[problems, targets]
        table = packed @ others.mT
        cancelled = others[:, None, :, -1] * np.float32(2 * self.error / tolerance)
        cells = np.flatnonzero(table <= cancelled)
        for part in np.array_split(cells, len(cells) * d // STREAMED_VALUES + 1):
            own, source, target = np.unravel_index(part, table.shape)
            rows = self.rows[own, target if targets is None else targets[own, target]]
            gaps = np.subtract(rows, self.rows[own, sources[own, source]], dtype=np.float64)
            table.put(part, np.vecdot(gaps, gaps) * self.scales[own, 0, 0] ** 2)
        return table

    def nearest(self, centers: np.ndarray) -> np.ndarray:
        """Exact labels, as indices into the stack of `centers`."""
        count, n, d = self.rows.shape
        centers = centers.reshape(count, -1, d)
        k, labels = centers.shape[1], np.empty(count * n, np.int32)
        packed = np.empty((count, k, d + 1), np.float32)
        self._pack(centers, packed)
        packed[:, :, -1], bounds = scoring.margins(packed[:, :, -1], self.error)
        packed[:, :, :d] *= -2

        def label(problems: slice, tile: slice) -> None:
            first = problems.start * n
            own = problems, slice(tile.start - first, tile.stop - first)
            rows = self.values[own]
            scores, size = scoring.product(rows[:, :, :-1], packed[problems]), rows.shape[1]
            found, best, second = two_lowest(scores, len(rows) * size)
            firsts = np.arange(problems.start * k, problems.stop * k, k).repeat(size)
            best += bounds.take(found + firsts)
            best += scoring.margins(rows[:, :, -1], self.error)[1].ravel()
            if len(ambiguous := np.flatnonzero(~(second > best))):  # overflow gives NaN
                possible = ~(scores[ambiguous, :k] > best[ambiguous, None])
                possible[np.arange(len(ambiguous)), found[ambiguous]] = True
                places = divmod(ambiguous, size)
                found[ambiguous] = _recheck(self.rows[own], centers[problems], places, possible)
            labels[tile] = found + firsts

        map_problems(label, count, n, max(SCORES // k, min(2 * d, 512)))
        return labels


def _recheck(
    rows: np.ndarray, centers: np.ndarray, places: tuple[np.ndarray, ...], possible: np.ndarray
) -> np.ndarray:
    """The nearest of the `possible` centres, for the rows at these (problem, row) places."""
    distances, step = np.full(possible.shape, np.inf), max(1, STREAMED_VALUES // rows.shape[2])
    all_lines, all_clusters = np.nonzero(possible)
    for start in range(0, len(all_lines), step):
        lines, clusters = all_lines[start : start + step], all_clusters[start : start + step]
        problems, numbers = places[0][lines], places[1][lines]
        gaps = np.subtract(rows[problems, numbers], centers[problems, clusters], dtype=np.float64)
        distances[lines, clusters] = ordered_sum(gaps * gaps)
    return distances.argmin(axis=1)
