"""Distance tiles: a matrix product, with direct differences wherever it has cancelled."""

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
    # The largest bound picks out rows cheaply; each pair's own bound then decides.
    limits = (rows.bound + scorer.bound.max()) / (2 * tolerance)
    suspects = np.flatnonzero(~(distances.min(axis=1) > limits))
    if len(suspects):
        pair_limits = (rows.bound[suspects, None] + scorer.bound) / (2 * tolerance)
        places, columns = np.nonzero(~(distances[suspects] > pair_limits))
        places = suspects[places]
        numbers = places + index.start if isinstance(index, slice) else index[places]
        distances[places, columns] = tiles.pair_distances(numbers, centers, columns) / scorer.unit
    return distances
