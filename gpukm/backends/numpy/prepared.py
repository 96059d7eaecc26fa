"""Scoring with less packing: of rows that are scored many times, or of centres used only once."""

from typing import Any

import numpy as np

from gpukm.backends.arrays import center_dtype_for, element_of
from gpukm.backends.numpy import scoring
from gpukm.backends.numpy.dense import DenseTiles, Index, is_plain
from gpukm.backends.numpy.scoring import Packed, Scorer
from gpukm.backends.state import Moments

# Rows are packed once and for all only if that takes no more memory than one scored tile does.
KEPT_BYTES = 2**23
# Rows whose mean is within this many scatters of the origin gain little from centring.
NEAR_ORIGIN = 4
# Short rows are scored faster packed, with a column of ones, even if that is done every time.
SHORT_ROW, LONG_ROW, FEW_ROWS = 4, 16, 256


class PlainScorer(Scorer):
    """Neither centres nor scales, so it copies nothing large. Distant data is left ambiguous."""

    def __init__(self, centers: np.ndarray, doubles_centers: bool) -> None:
        self.dtype, self.scale, self.unit = centers.dtype.type, 1.0, 1.0
        self.by_center, self.ones_column, self.doubles_centers = False, False, doubles_centers
        self.error = scoring.relative_error(centers.shape[1], centers.dtype.type)
        self.bias, self.bound = scoring.margins(scoring.squared_lengths(centers), self.error)
        self.matrix = centers * -2 if doubles_centers else centers

    def pack(self, rows: Any, lengths: np.ndarray | None = None) -> Packed:
        rows = rows.astype(self.dtype, copy=False)
        values = rows if self.doubles_centers else rows * -2
        lengths = scoring.squared_lengths(rows) if lengths is None else lengths
        return Packed(values, *scoring.margins(lengths, self.error))


def packed(scorer: Scorer, tiles: DenseTiles, index: Index) -> Packed:
    """These rows for `scorer`, with the lengths that `tiles` knows if they serve."""
    if isinstance(scorer, PlainScorer) and scorer.dtype is np.float32 and tiles.lengths is not None:
        return scorer.pack(tiles.read(index), tiles.lengths[index])
    return scorer.pack(tiles.read(index))


def scorer_for_one_use(tiles: DenseTiles, centers: np.ndarray, dtype: type = np.float32) -> Scorer:
    """Packing costs more than the product if the rows or the centres are few, so it is skipped."""
    (k, d), own = centers.shape, np.result_type(centers, dtype)
    if is_plain(tiles) and np.can_cast(tiles.matrix.dtype, own):
        if tiles.n <= min(FEW_ROWS, k):
            return PlainScorer(centers.astype(own, copy=False), doubles_centers=False)
        if k <= d and own == tiles.matrix.dtype == np.float32 and tiles.affine is None:
            mean = centers.mean(axis=0)
            if _is_near_origin(mean, float(np.vdot(centers - mean, centers - mean)) / k):
                return PlainScorer(centers, doubles_centers=True)
    return tiles.scorer(centers, dtype)


def _is_near_origin(mean: np.ndarray, scatter: float) -> bool:
    return 2.0**-40 < scatter < 2.0**40 and bool(mean @ mean <= NEAR_ORIGIN * scatter)


class PreparedRows:
    """Rows ready for any centres: a packed copy if they are few, or else just their lengths."""

    def __init__(self, tiles: DenseTiles, moments: Moments, is_copied: bool) -> None:
        self.frame, self.values = None, tiles.matrix
        if is_copied:
            origin = moments.mean.astype(center_dtype_for(element_of(tiles.matrix)))
            self.frame = origin, scoring.scale_for(np.sqrt([moments.scatter]))
            order: Any = "F" if tiles.d <= 3 else "C"
            self.values = np.ones((tiles.n, tiles.d + 1), np.float32, order)
        scorer = self.scorer(np.zeros((1, tiles.d), np.float32))
        self.bias, self.bound = np.empty((2, tiles.n), np.float32)

        def fill(tile: slice) -> None:
            values, self.bias[tile], self.bound[tile] = packed(scorer, tiles, tile)
            if is_copied:
                self.values[tile] = values

        tiles.map(fill)

    @classmethod
    def of(cls, tiles: DenseTiles, moments: Moments) -> "PreparedRows | None":
        if not is_plain(tiles) or tiles.d == 1:
            return None
        matrix = tiles.matrix
        is_ready = matrix.dtype == np.float32 and matrix.flags.c_contiguous and matrix.flags.aligned
        is_ready = (
            is_ready and tiles.affine is None and _is_near_origin(moments.mean, moments.scatter)
        )
        fits = 4 * tiles.n * (tiles.d + 1) <= KEPT_BYTES
        if is_ready and tiles.d > (LONG_ROW if fits else SHORT_ROW):
            return cls(tiles, moments, is_copied=False)
        return cls(tiles, moments, is_copied=True) if fits else None

    def scorer(self, centers: np.ndarray) -> Scorer:
        if self.frame is None:
            assert centers.dtype == np.float32
            return PlainScorer(centers, doubles_centers=True)
        return Scorer(centers, frame=self.frame)

    def packed(self, index: Index) -> Packed:
        if isinstance(index, slice):
            return Packed(self.values[index], self.bias[index], self.bound[index])
        is_by_row = self.values.flags.c_contiguous
        values = self.values.take(index, 0) if is_by_row else self.values.T.take(index, 1).T
        return Packed(values, self.bias.take(index), self.bound.take(index))
