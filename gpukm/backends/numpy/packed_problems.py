"""A few stacked problems, each centred and scaled by itself, so that NumPy works on all at once."""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np

from gpukm.backends.metric import ordered_sum
from gpukm.backends.numpy import scoring
from gpukm.backends.numpy.dense import STREAMED_VALUES

SCORES = 2**19  # at a time
ORIGIN_ROWS = 64


class PackedProblems:
    """A packed row is (x, 1, |x|²), in float32. Arrays have a line for each problem."""

    def __init__(self, rows: np.ndarray, weights: np.ndarray | None, dtype: np.dtype) -> None:
        self.rows, self.weights, self.dtype = rows, weights, dtype
        count, self.n, self.d = rows.shape
        sample = rows[:, :: max(1, self.n // ORIGIN_ROWS)]
        self.origins = sample.mean(axis=1, keepdims=True, dtype=np.float64).astype(dtype)
        self.scales = np.ones((count, 1, 1))
        self.values = self._empty(count)
        self.values[:, :, -2] = 1
        self._pack(rows, self.values)
        longest = self.norms.max(axis=1)
        if not ((longest > 2.0**-48) & (longest < 2.0**48)).all():
            extents = np.abs(rows - self.origins.astype(np.float64)).max(axis=(1, 2), keepdims=True)
            self.scales = 2.0 ** -np.maximum(np.frexp(extents)[1], -400)
            self._pack(rows, self.values)
        self.error = scoring.relative_error(self.d, np.float32)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def norms(self) -> np.ndarray:
        return self.values[:, :, -1]

    def _empty(self, count: int) -> np.ndarray:
        if self.d > scoring.FEW_COLUMNS:
            return np.empty((count, self.n, self.d + 2), np.float32)
        return np.empty((count, self.d + 2, self.n), np.float32).mT

    def _pack(self, vectors: np.ndarray, into: np.ndarray) -> None:
        out = into[:, :, : self.d]
        arguments = vectors, self.origins, out
        if out.strides[1] < out.strides[2]:  # NumPy's inner loop follows the last axis
            arguments = vectors.mT, self.origins.mT, out.mT
        if (self.scales == 1).all():
            np.subtract(*arguments, dtype=np.result_type(*arguments))
        else:
            np.multiply(np.subtract(*arguments[:2], dtype=np.float64), self.scales, arguments[2])
        np.einsum("pij,pij->pi", out, out, out=into[:, :, -1])

    def only(self, problems: np.ndarray) -> Self:
        part = copy.copy(self)
        part.rows, part.values = self.rows[problems], self._empty(len(problems))
        part.values[:] = self.values[problems]
        part.origins, part.scales = self.origins[problems], self.scales[problems]
        part.weights = None if self.weights is None else self.weights[problems]
        return part

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each problem's weighted sum of one value per row."""
        return (values if self.weights is None else values * self.weights).sum(axis=1)

    def residuals(self, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Direct float64 distances, in the rows' own unit."""
        count, k, d = centers.shape
        rows, flat = self.rows.reshape(-1, d), centers.reshape(-1, d).astype(np.float64)
        numbers = (labels + k * np.arange(count)[:, None]).ravel()
        result, step = np.empty(len(rows)), max(1, STREAMED_VALUES // d)
        for start in range(0, len(rows), step):
            tile = slice(start, start + step)
            gaps = flat.take(numbers[tile], axis=0)
            gaps -= rows[tile]
            np.einsum("ij,ij->i", gaps, gaps, out=result[tile])
        return result.reshape(labels.shape)

    def _scored(
        self, centers: np.ndarray
    ) -> Iterator[tuple[tuple[slice, slice], np.ndarray, np.ndarray]]:
        """Tiles of (problems, rows), with their scores and their centres' slack."""
        count, k, d = centers.shape
        packed = np.empty((count, k, d + 1), np.float32)
        self._pack(centers, packed)
        packed[:, :, -1], slacks = scoring.margins(packed[:, :, -1], self.error)
        packed[:, :, :d] *= -2
        step = max(SCORES // k, min(2 * d, 512), 1)
        problems_step, step = max(1, step // self.n), -(-self.n // -(-self.n // step))
        room = np.empty(min(problems_step, count) * step * k, np.float32)
        for first in range(0, count, problems_step):
            own = slice(first, first + problems_step)
            for start in range(0, self.n, step):
                tile = own, slice(start, start + step)
                rows = self.values[tile][:, :, :-1]
                shape = rows.shape[:2]
                scores = room[: shape[0] * shape[1] * k]
                if k <= scoring.FEW_CENTERS:
                    np.matmul(packed[own], rows.mT, out=scores.reshape(k, *shape).swapaxes(0, 1))
                    yield tile, scores.reshape(k, -1).T, slacks[own]
                else:
                    np.matmul(rows, packed[own].mT, out=scores.reshape(*shape, k))
                    yield tile, scores.reshape(-1, k), slacks[own]

    def rough_labels(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unchecked labels, and distances in each problem's scaled unit."""
        labels = np.empty(self.norms.shape, np.intp)
        errors = self.norms.copy()
        for tile, scores, _ in self._scored(centers):
            found, best = (part.reshape(labels[tile].shape) for part in scoring.lowest(scores))
            labels[tile] = found
            errors[tile] += best
        return labels, errors

    def exact_labels(self, centers: np.ndarray) -> np.ndarray:
        labels = np.empty(self.norms.shape, np.intp)
        row_slacks = scoring.margins(self.norms, self.error)[1]
        for tile, scores, slacks in self._scored(centers):
            count, size = labels[tile].shape
            found, best, second = scoring.two_lowest(scores)
            uppers = np.take_along_axis(slacks, found.reshape(count, size), 1) + row_slacks[tile]
            uppers = uppers.ravel() + best
            doubtful = np.flatnonzero(~(second > uppers))  # overflow gives NaN: doubt
            if len(doubtful):
                possible = ~(scores[doubtful] > uppers[doubtful, None])
                possible[np.arange(len(doubtful)), found[doubtful]] = True
                places = divmod(doubtful, size)
                found[doubtful] = _recheck(self.rows[tile], centers[tile[0]], places, possible)
            labels[tile] = found.reshape(count, size)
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
