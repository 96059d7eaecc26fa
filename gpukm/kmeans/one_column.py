"""K-means on one column, where the best clusters are runs of the sorted values.

The result is the optimum for up to `histogram.bins_for(k)` values, and the optimum over that many
narrow bins for more. All of it runs on the host, whatever the backend.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from gpukm.backends.numpy.threads import CORES, map_tiles
from gpukm.backends.protocol import Block, Rows
from gpukm.kmeans.histogram import Histogram, binned, bins_for
from gpukm.kmeans.partition import optimal_cuts
from gpukm.kmeans.penalized import FEWEST_PROBLEMS, penalized_cuts
from gpukm.kmeans.runs import runs_between

Sorted = tuple[np.ndarray, np.ndarray | None]
Problems = tuple[np.ndarray, np.ndarray, np.ndarray]  # values, weights, and where each ends

TILE = 2**17  # values, enough to repay a thread
SOLVED_TILE = 2**19  # each NumPy call of a solver covers only a part of its tile
LONGEST_PENALIZED = 32  # values to a cluster
# NumPy copies broadcast rows that are shorter than its buffer, which is slower than using them.
BUFFER_VALUES = 256
# Up to this many values stay sorted between passes; more are sorted again in each.
HELD_VALUES = 2**22
# Shares of the inertia below which a step's saving ends the descent.
ROUNDING = 1e-11
BINNED_TOLERANCE = 1e-6


def optimal_centers(values: np.ndarray, weights: np.ndarray | None, k: int) -> np.ndarray:
    """Sorted float64 centres of shape (problems, k), for values of shape (problems, n).

    A problem whose weights are all zero counts as unweighted. One with fewer than k distinct
    values of positive weight repeats its last centre.
    """
    count, n = values.shape
    if weights is not None:
        weights = np.broadcast_to(weights, values.shape)

    def solve(tile: slice) -> np.ndarray:
        own = None if weights is None else _normalized(weights[tile])
        if n <= bins_for(k):
            return _centers(*_distinct(values[tile], own), k, ROUNDING)
        lines = [
            _bins(line, None if own is None else own[i], k) for i, line in enumerate(values[tile])
        ]
        means, totals = map(np.concatenate, zip(*lines, strict=True))
        ends = np.cumsum([0, *(len(line[0]) for line in lines)])
        return _centers(means, totals, ends, k, BINNED_TOLERANCE)

    size = SOLVED_TILE // min(n, bins_for(k))
    if weights is not None:
        size = min(size, HELD_VALUES // n)
    with CORES.borrow():
        return np.concatenate(map_tiles(solve, count, size))


def optimal_centers_of(rows: Rows, k: int) -> np.ndarray:
    """Shape (problems * k, 1), for rows of one column wherever they are."""
    is_held = rows.placement == "resident" and (rows.problems > 1 or rows.n <= HELD_VALUES)
    if is_held or rows.n <= bins_for(k):
        block = rows.whole() if is_held else rows.subset(np.arange(rows.n), None)
        values = rows.backend.to_host(block.as_centers()).reshape(rows.problems, -1)
        weights = None if rows.weights is None else rows.weights.reshape(values.shape)
        return optimal_centers(values, weights, k).reshape(-1, 1)
    means, totals = binned(lambda edges: rows.map_reduce(partial(_count_block, edges))[0], k)
    ends = np.array([0, len(means)])
    return _centers(means, _normalized(totals[None])[0], ends, k, BINNED_TOLERANCE).T


def _normalized(weights: np.ndarray) -> np.ndarray:
    """Each problem's weights with 1 as the largest, and none too small to invert."""
    largest = weights.max(axis=1, keepdims=True).astype(np.float64)
    scaled = np.divide(weights, largest, out=np.ones(weights.shape), where=largest > 0)
    return np.maximum(scaled, 1e-250, out=scaled, where=scaled > 0)


def _sorted(values: np.ndarray, weights: np.ndarray | None) -> Sorted:
    """Along the last axis, in float64."""
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float64)
    if weights is None:
        return np.sort(values).astype(np.float64, copy=False), None
    order = values.argsort()
    if values.ndim > 1:
        order += np.arange(0, values.size, values.shape[1])[:, None]
    return values.take(order).astype(np.float64, copy=False), weights.take(order)


def _distinct(values: np.ndarray, weights: np.ndarray | None) -> Problems:
    """Each problem's distinct values of positive weight, in rising order."""
    values, weights = _sorted(values, weights)
    ends = np.arange(0, values.size + 1, values.shape[1])
    values, weights = values.ravel(), np.ones(values.size) if weights is None else weights.ravel()
    is_new = np.append(True, values[1:] != values[:-1])
    is_new[ends[:-1]] = True
    if is_new.all() and weights.all():
        return values, weights, ends
    firsts = np.flatnonzero(is_new)
    weights = np.add.reduceat(weights, firsts)
    firsts = firsts[weights > 0]
    return values[firsts], weights[weights > 0], firsts.searchsorted(ends)


def _chosen(
    values: np.ndarray, weights: np.ndarray, ends: np.ndarray, mask: np.ndarray
) -> Problems:
    if mask.all():
        return values, weights, ends
    sizes = np.diff(ends)
    is_kept = mask.repeat(sizes)
    return values[is_kept], weights[is_kept], np.append(0, np.cumsum(sizes[mask]))


def _cuts(
    values: np.ndarray, weights: np.ndarray, ends: np.ndarray, k: int, tolerance: float
) -> np.ndarray:
    sizes = np.diff(ends)
    cuts, is_solved = np.empty((k + 1, len(sizes)), np.intp), np.zeros(len(sizes), bool)
    if k > 2 and len(sizes) >= FEWEST_PROBLEMS and sizes.max() <= LONGEST_PENALIZED * k:
        cuts, is_solved = penalized_cuts(values, weights, ends, k)
    if not is_solved.all():
        rest = _chosen(values, weights, ends, ~is_solved)
        cuts[:, ~is_solved] = optimal_cuts(*rest, k, tolerance) + (
            ends[:-1][~is_solved] - rest[2][:-1]
        )
    return cuts


def _centers(
    values: np.ndarray, weights: np.ndarray, ends: np.ndarray, k: int, tolerance: float
) -> np.ndarray:
    sizes = np.diff(ends)
    centers = values.take(np.minimum(ends[:-1, None] + np.arange(k), ends[1:, None] - 1))
    if not (is_open := sizes > k).any():
        return centers
    values, weights, ends = _chosen(values, weights, ends, is_open)
    sizes = sizes[is_open]
    # A power of two changes no digit, and keeps the squares of tiny values from underflowing.
    exponents = np.frexp(np.maximum(-values[ends[:-1]], values[ends[1:] - 1]))[1].clip(-1000)
    values = values * np.ldexp(1.0, -exponents).repeat(sizes)
    with np.errstate():  # it also restores the buffer size
        np.setbufsize(BUFFER_VALUES)
        cuts = _cuts(values, weights, ends, k, tolerance)
    lows, highs = (
        values.take(own.clip(cuts[0], cuts[-1] - 1)) for own in (cuts[:-1], cuts[1:] - 1)
    )
    means = runs_between(values, weights, cuts).means.reshape(k, -1).clip(lows, highs)
    centers[is_open] = np.ldexp(means, exponents).T
    return centers


def _sorted_tiles(values: np.ndarray, weights: np.ndarray | None, bins: int) -> list[Sorted]:
    """The values of positive weight, in sorted pieces that are long beside the number of bins."""
    if weights is not None and not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]

    def sort(tile: slice) -> Sorted:
        return _sorted(values[tile], None if weights is None else weights[tile])

    return map_tiles(sort, len(values), max(TILE, 8 * bins)) or [(np.empty(0), None)]


def _count(tiles: list[Sorted], edges: np.ndarray) -> Histogram:
    def count(tile: slice) -> Histogram:
        values, weights = tiles[tile.start]
        return Histogram.of(values, weights, edges)

    return reduce(operator.add, map_tiles(count, len(tiles), 1))


def _count_unsorted(
    read: Callable[[np.ndarray], np.ndarray], weights: np.ndarray | None, n: int, edges: np.ndarray
) -> Histogram:
    def count(start: int) -> Histogram:
        index = np.arange(start, min(start + HELD_VALUES // 2, n))
        own = None if weights is None else weights[index]
        return _count(_sorted_tiles(read(index).ravel(), own, len(edges)), edges)

    return reduce(operator.add, map(count, range(0, n, HELD_VALUES // 2)))


def _count_block(edges: np.ndarray, block: Block, first: int) -> tuple[Histogram]:
    return (_count_unsorted(block.take, block.weights, block.n, edges),)


def _bins(values: np.ndarray, weights: np.ndarray | None, k: int) -> tuple[np.ndarray, np.ndarray]:
    if len(values) > HELD_VALUES:
        return binned(partial(_count_unsorted, values.__getitem__, weights, len(values)), k)
    return binned(partial(_count, _sorted_tiles(values, weights, bins_for(k))), k)
