"""Labels for one column, where each centre owns an interval."""

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles

# Rounding could tip a value this close to a midpoint, relatively, or this many times farther from
# a centre than its neighbour is.
NEAR, FAR = 2.0**-44, 2.0**44
UNDERFLOW = 1e-140  # squares of smaller gaps lose digits
# Up to this many, comparing with every edge is faster than a binary search.
FEW_EDGES = 160


def label_by_interval(tiles: DenseTiles, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Writes `labels`, and returns the rows that rounding might give to another centre."""
    values, firsts = np.unique(centers.astype(np.float64), return_index=True)
    edges = _edges(values)
    if tiles.matrix.dtype == np.float32:  # each interval is rounded inward
        edges = np.nextafter(edges.astype(np.float32), np.array([np.inf, -np.inf], np.float32))
    edges = np.maximum.accumulate(edges.ravel())
    owners = np.full(len(edges) + 1, -1, np.int32)
    owners[1::2] = firsts

    def label(tile: slice) -> np.ndarray:
        column = np.ascontiguousarray(tiles.read(tile)[:, 0], edges.dtype)
        if len(edges) > FEW_EDGES:
            places = edges.searchsorted(column)
        else:
            places = np.zeros(len(column), np.uint8)
            for edge in edges:
                places += (column > edge).view(np.uint8)
        return np.flatnonzero(owners.take(places, out=labels[tile], mode="clip") < 0) + tile.start

    return np.concatenate(tiles.map(label))


def _edges(values: np.ndarray) -> np.ndarray:
    """Shape (centres, 2): the ends of the interval in which each is surely the nearest."""
    gaps, middles = np.diff(values, prepend=-np.inf, append=np.inf), (values[:-1] + values[1:]) / 2
    reaches = np.minimum(gaps[:-1], gaps[1:])
    reaches = np.where(reaches > UNDERFLOW, FAR * reaches, 0)
    margins = NEAR * (np.abs(values[:-1]) + np.abs(values[1:]))
    lows = np.maximum(values - reaches, np.append(-np.inf, middles + margins))
    highs = np.minimum(values + reaches, np.append(middles - margins, np.inf))
    return np.column_stack([lows, highs])
