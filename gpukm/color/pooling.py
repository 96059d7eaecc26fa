"""Pools similar colours, so that k-means has thousands of rows to work on, not millions.

k-means on the pools is k-means on the colours, with each pool's colours held together.
"""

from typing import NamedTuple

import numpy as np

from gpukm.color.mapping import Colors

NUMBER_BITS = 30


class Pools(NamedTuple):
    points: np.ndarray
    weights: np.ndarray
    is_opaque: np.ndarray


def pooled(colors: Colors, most: int) -> Pools:
    """At most `most` cells of a tree that halves each axis in turn, finer where pixels crowd."""
    points, weights, is_opaque = (
        colors.points,
        colors.counts.astype(float),
        colors.rgba[:, 3] == 255,
    )
    if len(points) <= most:
        return Pools(points, weights, is_opaque)
    axes = points.shape[1]
    interleaved = sum((np.arange(256) >> bit & 1) << axes * bit for bit in range(8))
    # The colour's number rides in the key's low bits, since sorting is much quicker than argsort.
    keys = np.arange(len(points)) | is_opaque.astype(np.int64) << NUMBER_BITS + 8 * axes
    for axis, column in enumerate(points.T):
        keys |= np.take(interleaved << NUMBER_BITS + axis, (column + 128).astype(np.uint8))
    keys.sort()
    order = keys & 2**NUMBER_BITS - 1
    weights = weights[order]
    starts = _cuts(keys >> NUMBER_BITS, weights, axes, most)
    totals = np.add.reduceat(weights, starts)
    means = [np.add.reduceat(column[order] * weights, starts) / totals for column in points.T]
    return Pools(np.column_stack(means).astype(np.float32), totals, is_opaque[order[starts]])


def _cuts(keys: np.ndarray, weights: np.ndarray, axes: int, most: int) -> np.ndarray:
    """Where to cut the sorted keys: in the cells with the most weight x squared size."""
    passed = np.concatenate([[0], np.cumsum(weights)])
    depths = np.frexp(np.concatenate([[2.0**40], keys[1:] ^ keys[:-1], [2.0**40]]))[1]
    edges, places, worths = np.arange(len(depths)), [np.zeros(1, np.intp)], [np.full(1, np.inf)]
    for depth in range(8 * axes + 2):
        # With the edges inside smaller cells gone, an edge's neighbours bound the cell it halves.
        is_here = depths == depth
        here = np.flatnonzero(is_here) if depth else np.empty(0, np.intp)
        size = np.inf if depth > 8 * axes else 4.0 ** (depth / axes)
        places.append(edges[here])
        worths.append((passed[edges[here + 1]] - passed[edges[here - 1]]) * size)
        edges, depths = edges[~is_here], depths[~is_here]
    cuts = np.concatenate(places)
    return np.sort(cuts[np.argpartition(-np.concatenate(worths), min(most, len(cuts)) - 1)[:most]])
