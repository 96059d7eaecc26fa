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
    # The largest bound picks out pairs cheaply; each pair's own bound then decides.
    limits = (rows.bound + scorer.bound.max()) / (2 * tolerance)
    is_far = distances > limits[:, None]
    order: Any = "C" if is_far.flags.c_contiguous else "F"
    places, columns = np.unravel_index(np.flatnonzero(~is_far.ravel(order)), is_far.shape, order)
    if len(places):
        pair_limits = (rows.bound.take(places) + scorer.bound.take(columns)) / (2 * tolerance)
        is_close = ~(distances[places, columns] > pair_limits)
        places, columns = places[is_close], columns[is_close]
        numbers = places + index.start if isinstance(index, slice) else index[places]
        distances[places, columns] = tiles.pair_distances(numbers, centers, columns) / scorer.unit
    return distances
