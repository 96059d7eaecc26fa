"""Squared distances by matrix product, each with a proven bound on its error.

A score plus its row's bias is a lower bound on the distance. Adding the row's and the centre's
bound makes it an upper bound. docs/numerics.md derives the bound.
"""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np

from gpukm.backends.numpy.lowest import FEW_CENTERS, MANY_ROWS, Found, two_lowest
from gpukm.backends.numpy.products import by_center, by_row, padded_lines

# Covers underflow, in scaled units.
ABSOLUTE_ERROR = 2.0**-100
# Up to this many, NumPy is faster with one long line per column.
FEW_COLUMNS = 24
# Rows that are gathered for dot products stay in cache up to this many values.
PAIR_VALUES = 2**16


class Packed(NamedTuple):
    """Rows ready to be scored."""

    values: Any
    bias: np.ndarray
    bound: np.ndarray


class Scorer:
    """Centres ready to score dense rows in one precision. Distances are in units of `unit`."""

    def __init__(
        self,
        centers: np.ndarray,
        dtype: type = np.float32,
        frame: tuple[np.ndarray, float] | None = None,
    ) -> None:
        """`frame` is the origin and scale of rows that are packed already."""
        self.dtype = dtype
        self.by_center = False  # whether scores lie centre by centre, however many there are
        self.origin, self.scale = frame or _frame_around(centers)
        self.unit = self.scale**-2
        self.error = relative_error(centers.shape[1], dtype)
        # A column of ones lets the product add each centre's bias, but makes the rows slower to
        # write. With fewer centres than columns, adding the bias afterwards is cheaper.
        self.ones_column = frame is not None or len(centers) > centers.shape[1]
        self._origins = self.origin[None]
        self.matrix, self.bias, self.bound = self.pack(centers)
        self.matrix *= -2
        if self.ones_column:
            self.matrix[:, -1] = self.bias

    def pack(self, rows: Any) -> Packed:
        """Centre and scale `rows`."""
        count, d = rows.shape
        by_column = self.ones_column and d <= FEW_COLUMNS
        values: Any = np.empty((count, d + self.ones_column), self.dtype, "F" if by_column else "C")
        is_flat = not self.ones_column and d <= 4 * FEW_COLUMNS
        origin = self._repeated_origin(count) if is_flat else self.origin[None]
        norms = shift_and_scale(
            rows, origin, None if self.scale == 1 else self.scale, values[:, :d]
        )
        values[:, d:] = 1
        return Packed(values, *margins(norms, self.error))

    def _repeated_origin(self, count: int) -> np.ndarray:
        """NumPy subtracts equal shapes in one loop, but starts a new one for each broadcast row."""
        origins = self._origins
        if len(origins) < count:
            origins = self._origins = np.tile(self.origin, (count + 1, 1))
        return origins[:count]

    def scores(self, rows: Packed, centers: slice = slice(None)) -> np.ndarray:
        """Shape (rows, centres), in the memory order that is fastest to scan."""
        matrix = self.matrix[centers]
        if self.by_center or len(matrix) <= FEW_CENTERS:
            scores = np.empty((len(matrix), len(rows.values)), matrix.dtype).T
            by_center(matrix, rows.values, scores.T)
        else:
            scores = rows.values @ matrix.T
        if not self.ones_column:
            scores += self.bias[centers]
        return scores

    def two_lowest(self, rows: Packed, centers: slice) -> Found:
        matrix, n = self.matrix[centers], len(rows.values)
        scores = product(rows.values[None], matrix[None])
        if not self.ones_column:
            scores[:, : len(matrix)] += self.bias[centers]
        return two_lowest(scores, n)

    def restricted(self, centers: np.ndarray) -> Self:
        """A scorer for only these centres, numbered in the order given."""
        part = copy.copy(self)
        part.matrix = self.matrix[centers]
        part.bias, part.bound = self.bias[centers], self.bound[centers]
        return part


def _frame_around(centers: np.ndarray) -> tuple[np.ndarray, float]:
    sample = centers[:: max(1, len(centers) // 64)]
    origin = (sample.sum(axis=0, dtype=np.float64) / len(sample)).astype(centers.dtype)
    return origin, scale_for(np.abs(sample - origin))


def relative_error(d: int, dtype: type) -> float:
    """A vector's margin, as a share of its squared length."""
    roundings = (3 if dtype is np.float32 else 5) * d + 24
    return math.expm1(roundings * float(np.finfo(dtype).eps) / 2)


def margins(norms: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray]:
    """The norm bias and the error bound from squared lengths."""
    margin = norms * error
    margin += ABSOLUTE_ERROR
    return norms - margin, margin + margin


def shift_and_scale(rows: np.ndarray, origin: Any, scale: Any, out: np.ndarray) -> Any:
    """Write (rows - origin) x scale into `out`, and return each row's squared length.

    Either may be None. All may have a leading axis of problems.
    """
    target = out
    if out.strides[-2] < out.strides[-1]:  # NumPy's inner loop follows the last axis
        rows, origin, target = rows.mT, None if origin is None else origin.mT, out.mT
    if scale is not None:
        shifted = rows if origin is None else np.subtract(rows, origin, dtype=np.float64)
        np.multiply(shifted, scale, out=target, dtype=np.float64)
    elif origin is None:
        target[...] = rows
    else:
        np.subtract(rows, origin, out=target, dtype=np.result_type(rows, origin, out))
    return squared_lengths(out)


def squared_lengths(rows: np.ndarray) -> np.ndarray:
    """Each way is the fastest for some rows. In float64, a row's result ignores its neighbours."""
    d, is_by_row = rows.shape[-1], rows.strides[-1] == rows.itemsize
    if d == 1:
        return np.square(rows[..., 0])
    if is_by_row and d <= FEW_COLUMNS and rows.dtype == np.float32 and rows.size > 2**10:
        return np.square(rows) @ np.ones(d, np.float32)
    is_long = is_by_row and d >= 2 * FEW_COLUMNS
    return np.vecdot(rows, rows) if is_long else np.einsum("...j,...j->...", rows, rows)


def is_by_center(n: int, k: int, d: int) -> bool:
    return k <= FEW_CENTERS or (k <= 2 * FEW_CENTERS and n >= MANY_ROWS and d <= 2 * FEW_COLUMNS)


def product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Each problem's rows by its centres, as one (rows, centres) array that suits `two_lowest`.

    It may have some more of either, with infinite scores.
    """
    (count, n, d), k = rows.shape, matrix.shape[1]
    if not is_by_center(count * n, k, d):
        return by_row(rows, matrix)
    scores = padded_lines(k, count * n, matrix.dtype)
    if count == 1:
        by_center(matrix[0], rows[0], scores[:, :n])
    else:
        np.matmul(matrix, rows.mT, out=scores[:, : count * n].reshape(k, count, n).swapaxes(0, 1))
    return scores.T


def pair_scores(
    rows: np.ndarray, lines: np.ndarray | None, matrix: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """The dot products of `rows[lines]`, or all rows, with as many columns of `matrix[centers]`."""
    scores, d = np.empty(len(centers), rows.dtype), rows.shape[1]
    step = PAIR_VALUES // d + 1
    for start in range(0, len(centers), step):
        part = slice(start, start + step)
        own = rows[part] if lines is None else rows[lines[part]]
        np.vecdot(own, matrix.take(centers[part], axis=0)[:, :d], out=scores[part])
    return scores


def scale_for(extents: np.ndarray) -> float:
    """A power of two that keeps squares of values this size well inside float32's range."""
    exponent = math.frexp(min(float(extents.max()), 1e300))[1]
    return 1.0 if abs(exponent) <= 24 else 2.0 ** -max(exponent, -400)
