"""Distance tiles: a matrix product, with direct differences wherever it has cancelled."""

from typing import Any

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles, Index
from gpukm.backends.numpy.scoring import Scorer


def distance_tile(
    tiles: DenseTiles, index: Index, centers: np.ndarray, scorer: Scorer, tolerance: float
) -> np.ndarray:
    """Squared distances in the scorer's type and unit, each within `tolerance`, relatively."""
    rows = scorer.pack(tiles.read(index))
    distances = scorer.scores(rows)
    if tiles.power == 1:
        return distances
    distances += (rows.bias + rows.bound / 2)[:, None]
    distances += scorer.bound / 2
    limits = np.empty_like(distances)  # in the same memory order, so that one loop compares them
    np.add(rows.bound[:, None] / (2 * tolerance), scorer.bound / (2 * tolerance), out=limits)
    is_close = ~(distances > limits)
    order: Any = "C" if is_close.flags.c_contiguous else "F"
    places, columns = np.unravel_index(np.flatnonzero(is_close.ravel(order)), is_close.shape, order)
    if len(places):
        numbers = places + index.start if isinstance(index, slice) else index[places]
        distances[places, columns] = tiles.pair_distances(numbers, centers, columns) / scorer.unit
    return distances
