"""Two ways to narrow a range search: a reach for each pair, and a list of the pairs to compare."""

from typing import NamedTuple

import numpy as np


class GroupReaches(NamedTuple):
    """Row i reaches centre j at the distance `offsets[i] + table[groups[i], j]`."""

    table: np.ndarray
    groups: np.ndarray
    offsets: np.ndarray


Reaches = float | np.ndarray | GroupReaches


class PairTiles(NamedTuple):
    """Tiles of rows by centres. Each is a range of `listed` rows, and a range of centres."""

    listed: np.ndarray  # row numbers, which may repeat
    bounds: np.ndarray  # shape (tiles, 4): start and stop in `listed`, then among the centres

    @property
    def area(self) -> int:
        """How many pairs the tiles cover."""
        return int(np.diff(self.bounds)[:, ::2].prod(axis=1).sum())

    def split(self, most_rows: int, most_centers: int) -> np.ndarray:
        """The bounds of tiles that cover the same pairs, with none empty or larger than this."""
        return _split(_split(self.bounds, 2, most_centers), 0, most_rows)


def _split(bounds: np.ndarray, column: int, most: int) -> np.ndarray:
    counts = -((bounds[:, column] - bounds[:, column + 1]) // most)
    pieces = bounds.repeat(counts, axis=0).astype(np.int64, copy=False)
    pieces[:, column] += most * (np.arange(len(pieces)) - (counts.cumsum() - counts).repeat(counts))
    pieces[:, column + 1] = np.minimum(pieces[:, column + 1], pieces[:, column] + most)
    return pieces
