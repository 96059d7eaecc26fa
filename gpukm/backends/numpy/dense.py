"""Reads a dense matrix of any type and layout, a tile at a time."""

from functools import cache, cached_property
from typing import Any

import numpy as np

from gpukm.backends.arrays import widen_bfloat16
from gpukm.backends.metric import RIGHT_ANGLE, Metric, apply_affine, ordered_sum
from gpukm.backends.numpy.scoring import Scorer, squared_lengths
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.protocol import LARGEST_VALUE
from gpukm.backends.state import Moments

Index = slice | np.ndarray

# Values in a tile that is only streamed through: 1 MB once widened.
STREAMED_VALUES = 2**17
# From this width, each row's length costs little more than a plain check, and saves scoring a pass.
MEASURED_COLUMNS = 16


@cache
def _every_float16() -> np.ndarray:
    with np.errstate(invalid="ignore"):  # some are signalling NaNs
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def widened(values: Any) -> Any:
    """16-bit floats as float32. NumPy looks float16 up twice as fast as it converts it."""
    if values.dtype != np.float16:
        return widen_bfloat16(values)
    wide, step = np.empty(values.shape, np.float32), STREAMED_VALUES // values.shape[1] + 1
    for start in range(0, len(values), step):  # `take` makes a 64-bit copy of its indices
        part = slice(start, start + step)
        _every_float16().take(values[part].view(np.uint16), out=wide[part], mode="wrap")
    return wide


class DenseTiles:
    is_sparse = False
    power = 2  # of each difference in a distance

    def __init__(self, matrix: Any, metric: Metric) -> None:
        self.matrix, self.metric = matrix, metric
        self.n, self.d = matrix.shape
        self.width = max(1, matrix.size // self.n)  # values stored per row
        self.affine: np.ndarray | None = None
        self.lengths: np.ndarray | None = None  # squared, in float32, if a check has found them
        if metric.is_unit:
            self.affine = np.concatenate(self.map(lambda tile: self.affine_of(tile, metric)))

    def map(self, work: Any, count: int | None = None) -> list[Any]:
        """Run `work` over range(count), all rows by default, in tiles that fit a core's cache."""
        return map_tiles(work, self.n if count is None else count, STREAMED_VALUES // self.width)

    def affine_of(self, tile: slice, metric: Metric) -> np.ndarray:
        return metric.affine(widened(self.stored(tile)))

    def stored(self, index: Index) -> Any:
        flags = self.matrix.flags
        if isinstance(index, slice) or not (flags.c_contiguous and flags.aligned):
            return self.matrix[index]
        return self.matrix.take(index, axis=0)  # faster, but copies any other layout whole

    def subset(self, indices: np.ndarray) -> "DenseTiles":
        return type(self)(self.stored(indices), self.metric)

    def read(self, index: Index) -> Any:
        """Rows as the metric sees them. The result may be the caller's own memory."""
        rows = widened(self.stored(index))
        return rows if self.affine is None else apply_affine(rows, self.affine[index])

    def dense(self, index: Index) -> np.ndarray:
        """A float64 copy of the rows."""
        return self.read(index).astype(np.float64, order="C", copy=self.affine is None)

    def checked(self) -> int | None:
        """The first row with a value that is not finite or is too large, if there is one."""
        is_as_stored = is_plain(self) and self.affine is None
        if is_as_stored and self.matrix.dtype == np.float32 and self.d >= MEASURED_COLUMNS:
            self.lengths = np.empty(self.n, np.float32)
        found = map_tiles(self.first_bad_row, self.n, 4 * STREAMED_VALUES // self.width)
        return next((row for row in found if row is not None), None)

    def first_bad_row(self, tile: slice) -> int | None:
        rows = widened(self.stored(tile))
        if rows.dtype.kind != "f":
            return None
        if self.lengths is None:
            flat = rows.ravel("K")
            total = flat @ flat
        else:
            self.lengths[tile] = squared_lengths(rows)
            total = self.lengths[tile].max()
        if float(total) < LARGEST_VALUE**2:  # one quick pass settles nearly all tiles
            return None
        good = (np.abs(rows, dtype=np.float64) <= LARGEST_VALUE).all(axis=1)
        return None if good.all() else tile.start + int(good.argmin())

    @cached_property
    def moments(self) -> Moments:
        mean, scatter = self.measure()
        return Moments(self.n, mean, max(scatter, 0.0) / self.d)

    def measure(self) -> tuple[np.ndarray, float]:
        """The column means, and the mean squared distance from them."""
        anchor = self.dense(slice(0, 1))[0]  # keeps a large offset out of the squares

        def about_anchor(tile: slice) -> np.ndarray:
            rows = self.dense(tile)
            rows -= anchor
            return np.append(np.ones(len(rows)) @ rows, np.vdot(rows, rows))

        def stripe(part: slice) -> np.ndarray:
            tiles = self.map(lambda t: about_anchor(shifted(t, part.start)), part.stop - part.start)
            return np.sum(tiles, axis=0)

        stripe_rows = 16 * STREAMED_VALUES // self.width
        means = np.sum(map_tiles(stripe, self.n, max(stripe_rows, 256)), axis=0) / self.n
        return anchor + means[:-1], float(means[-1] - means[:-1] @ means[:-1])

    def scorer(self, centers: np.ndarray, dtype: type = np.float32) -> Scorer:
        return Scorer(centers, dtype)

    def pair_distances(
        self, index: Index | None, centers: np.ndarray, labels: np.ndarray, exact: bool = False
    ) -> np.ndarray:
        """Direct float64 distances from rows (all, or `index`) to `centers[labels]`.

        With `exact`, they are summed in the order that defines the nearest centre.
        """
        result, index = np.empty(len(labels)), slice(0, self.n) if index is None else index
        if len(labels) > 4 * len(centers):  # NumPy is slow to subtract across types
            centers = centers.astype(np.float64, copy=False)

        def measure(tile: slice) -> None:
            gaps = self.dense(
                shifted(tile, index.start) if isinstance(index, slice) else index[tile]
            )
            gaps -= centers if len(centers) == 1 else centers.take(labels[tile], axis=0)
            if self.power == 1:
                np.abs(gaps, out=gaps)
                result[tile] = ordered_sum(gaps) if exact else np.einsum("ij->i", gaps)
            elif exact:
                result[tile] = ordered_sum(np.square(gaps, out=gaps))
            else:
                result[tile] = squared_lengths(gaps)

        self.map(measure, len(labels))
        return self.with_right_angles(result, index)

    def with_right_angles(self, distances: np.ndarray, index: Index) -> np.ndarray:
        """`distances`, with the rule for rows that have no direction applied."""
        if self.affine is not None:
            distances[self.affine[index, 1] == 0] = RIGHT_ANGLE
        return distances


def is_plain(tiles: DenseTiles) -> bool:
    return not tiles.is_sparse and tiles.power == 2


def shifted(tile: slice, offset: int) -> slice:
    return slice(tile.start + offset, tile.stop + offset)
