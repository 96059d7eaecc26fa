"""Projected rows for training: worked out as they are read, or kept in 16 bits a value."""

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.numpy.dense import DenseTiles, Index
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.state import Projection

TILE_ROWS = 512
LARGEST_CODE = 2**15 - 2


class _View(DenseTiles):
    """float32 rows that `stored` works out."""

    def __init__(self, n: int, d: int) -> None:
        super().__init__(np.broadcast_to(np.float32(0), (n, d)), EUCLIDEAN)

    def subset(self, indices: np.ndarray) -> DenseTiles:
        values = np.empty((len(indices), self.d), np.float32)

        def fill(tile: slice) -> None:
            values[tile] = self.stored(indices[tile])

        map_tiles(fill, len(indices), TILE_ROWS)
        return DenseTiles(values, EUCLIDEAN)


class ProjectedTiles(_View):
    def __init__(self, source: DenseTiles, projection: Projection) -> None:
        super().__init__(source.n, projection.axes.shape[1])
        self._source, self._projection = source, projection

    def stored(self, index: Index) -> np.ndarray:
        rows, (origin, axes, _) = self._source.read(index), self._projection
        return (rows - origin).astype(np.float32, copy=False) @ axes


class CompactTiles(_View):
    """Integers, and a step for each row. NumPy widens those far faster than float16."""

    def __init__(self, n: int, d: int) -> None:
        super().__init__(n, d)
        self._codes, self._steps = np.empty((n, d), np.int16), np.empty((n, 1), np.float32)

    def fill(self, source: DenseTiles, first: int) -> None:
        def encode(tile: slice) -> None:
            rows, own = source.read(tile), slice(first + tile.start, first + tile.stop)
            steps = np.sqrt(np.vecdot(rows, rows))[:, None] / np.float32(LARGEST_CODE) + 1e-37
            self._steps[own], self._codes[own] = steps, np.rint(rows / steps)

        map_tiles(encode, source.n, TILE_ROWS)

    def stored(self, index: Index) -> np.ndarray:
        codes = self._codes[index] if isinstance(index, slice) else self._codes.take(index, axis=0)
        rows = codes.astype(np.float32)
        rows *= self._steps[index]
        return rows
