"""Weighted float64 sums by label, in an order that no thread count changes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpukm.backends.numpy.dense import STREAMED_VALUES, DenseTiles, shifted
from gpukm.backends.numpy.threads import map_tiles

# Up to this many clusters, a dense membership matrix through BLAS beats a sparse one.
FEW_CLUSTERS = 16
# Up to this many columns, one bincount for each beats any matrix product.
BINCOUNT_COLUMNS = 4
# Up to this many values, one bincount of them all has the least overhead.
BINCOUNT_VALUES = 2**14


def sums_by_label(
    tiles: DenseTiles,
    index: np.ndarray | None,
    labels: np.ndarray,
    weights: np.ndarray | None,
    k: int,
) -> np.ndarray:
    """Shape (k, d + 1): each cluster's weighted sum, then its weight.

    `labels` and `weights` have one entry for each row in `index`, or for every row.
    """
    sums: np.ndarray = np.zeros((k, tiles.d + 1))
    sums[:, -1] = np.bincount(labels, weights, k)
    if 0 < len(labels) * tiles.d <= BINCOUNT_VALUES and not tiles.is_sparse:
        rows = tiles.read(slice(0, tiles.n) if index is None else index)
        cells = (labels * np.intp(tiles.d))[:, None] + np.arange(tiles.d)
        terms = rows if weights is None else rows * weights[:, None]
        sums[:, :-1] = np.bincount(cells.ravel(), terms.ravel(), k * tiles.d).reshape(k, -1)
        return sums
    if k * tiles.d > STREAMED_VALUES // 16:
        # Sorted, a tile touches few clusters, so its result is small.
        order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
        index, labels = order if index is None else index[order], labels[order]
        weights = None if weights is None else weights[order]

    def sum_tile(start: int, tile: slice) -> tuple[int, np.ndarray]:
        tile = shifted(tile, start)
        first = int(labels[tile].min())
        rows = tiles.read(tile if index is None else index[tile])
        own: Any = np.ones(rows.shape[0]) if weights is None else weights[tile]
        return first, tile_sums(rows, labels[tile] - first, own)

    tile_rows = max(1, 2 * STREAMED_VALUES // tiles.width)
    wave = 64 * tile_rows  # bounds the results held at once
    for start in range(0, len(labels), wave):
        count = min(wave, len(labels) - start)
        for first, part in map_tiles(partial(sum_tile, start), count, tile_rows):
            sums[first : first + len(part), :-1] += part
    return sums


def totals_by_label(
    values: Callable[[slice], np.ndarray], labels: np.ndarray, weights: np.ndarray | None, k: int
) -> np.ndarray:
    """As `sums_by_label` for one column, whose `values` are asked for a stripe at a time."""

    def add(stripe: slice) -> list[np.ndarray]:
        own, masses = labels[stripe].astype(np.intp), None if weights is None else weights[stripe]
        terms = values(stripe) if masses is None else values(stripe) * masses
        return [np.bincount(own, terms, k), np.bincount(own, masses, k)]

    stripes = map_tiles(add, len(labels), max(STREAMED_VALUES, 64 * k))
    return np.ascontiguousarray(np.sum(stripes, axis=0).T)


def tile_sums(rows: Any, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted sums of `rows` for labels 0 to the largest."""
    (count, d), k = rows.shape, int(labels.max()) + 1
    labels = labels.astype(np.intp, copy=False)
    if not isinstance(rows, np.ndarray):
        lengths = np.diff(rows.indptr)
        cells = np.repeat(labels * d, lengths) + rows.indices
        return np.bincount(cells, rows.data * np.repeat(weights, lengths), k * d).reshape(k, d)
    if d <= BINCOUNT_COLUMNS or (k > FEW_CLUSTERS and count * d <= BINCOUNT_VALUES // 2):
        return np.column_stack([np.bincount(labels, column * weights) for column in rows.T])
    rows = rows.astype(weights.dtype, copy=False)
    if k <= FEW_CLUSTERS:
        membership = np.zeros((k, count), weights.dtype)
        membership[labels, np.arange(count)] = weights
        return membership @ rows
    from scipy.sparse import csc_array  # slow to import, and small jobs never get here

    return csc_array((weights, labels, np.arange(count + 1)), shape=(k, count)) @ rows
