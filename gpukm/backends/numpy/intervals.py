"""Labels for one column, where each centre owns an interval."""

from collections.abc import Callable

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles

# Rounding could tip a value this close to a midpoint, relatively, or this many times farther from
# a centre than its neighbour is.
NEAR, FAR = 2.0**-44, 2.0**44
UNDERFLOW = 1e-140  # squares of smaller gaps lose digits
# Up to this many edges, comparing with each is faster than a table.
FEW_EDGES = 32
# A table has this many cells for each edge, so that few values share a cell with one.
CELLS_PER_EDGE = 64


def label_by_interval(tiles: DenseTiles, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Writes `labels`, and returns the rows that rounding might give to another centre."""
    values, firsts = np.unique(centers.astype(np.float64), return_index=True)
    edges = _edges(values)
    if tiles.matrix.dtype == np.float32:  # each interval is rounded inward
        edges = np.nextafter(edges.astype(np.float32), np.array([np.inf, -np.inf], np.float32))
    edges = np.maximum.accumulate(edges.ravel())
    owners = np.full(len(edges) + 1, -1, np.int32)
    owners[1::2] = firsts

    owners_of = _lookup(edges, owners, tiles.n)

    def label(tile: slice) -> np.ndarray:
        column = np.ascontiguousarray(tiles.read(tile)[:, 0], edges.dtype)
        labels[tile] = found = owners_of(column)
        return np.flatnonzero(found < 0) + tile.start

    return np.concatenate(tiles.map(label))


def _lookup(edges: np.ndarray, owners: np.ndarray, n: int) -> Callable[[np.ndarray], np.ndarray]:
    """The fastest way to get `owners[edges.searchsorted(column)]`, for n values in all."""

    def by_comparing(column: np.ndarray) -> np.ndarray:
        places = np.zeros(len(column), np.uint8)
        for edge in edges:
            places += (column > edge).view(np.uint8)
        return owners.take(places, mode="clip")

    if len(edges) <= FEW_EDGES:
        return by_comparing
    count, low, high = min(CELLS_PER_EDGE * len(edges), n, 2**20), edges[1], edges[-2]
    scale = edges.dtype.type(count) / (high - low)

    def cells(values: np.ndarray) -> np.ndarray:
        """Rounding never reorders values, so a cell with no edge in it has a single owner."""
        if not 0 < scale < np.inf:
            return np.zeros(len(values), np.intp)
        return ((values - low) * scale).clip(-1, count + 1).astype(np.intp) + 1

    table = owners.take(cells(edges).searchsorted(np.arange(count + 3)))
    table[cells(edges)] = -1

    def by_table(column: np.ndarray) -> np.ndarray:
        found = table.take(cells(column))
        near = np.flatnonzero(found < 0)
        found[near] = owners.take(edges.searchsorted(column.take(near)))
        return found

    return by_table


def _edges(values: np.ndarray) -> np.ndarray:
    """Shape (centres, 2): the ends of the interval in which each is surely the nearest."""
    gaps, middles = np.diff(values, prepend=-np.inf, append=np.inf), (values[:-1] + values[1:]) / 2
    reaches = np.minimum(gaps[:-1], gaps[1:])
    reaches = np.where(reaches > UNDERFLOW, FAR * reaches, 0)
    margins = NEAR * (np.abs(values[:-1]) + np.abs(values[1:]))
    lows = np.maximum(values - reaches, np.append(-np.inf, middles + margins))
    highs = np.minimum(values + reaches, np.append(middles - margins, np.inf))
    return np.column_stack([lows, highs])
