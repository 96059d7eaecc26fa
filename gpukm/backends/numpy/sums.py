"""Weighted float64 sums by label, in an order that no thread count changes."""

from typing import Any

import numpy as np

from gpukm.backends.numpy.dense import STREAMED_VALUES, DenseTiles
from gpukm.backends.numpy.threads import map_tiles

# Up to this many clusters, a dense membership matrix through BLAS beats a sparse one.
FEW_CLUSTERS = 16
# Up to this many columns, one bincount for each beats any matrix product.
BINCOUNT_COLUMNS = 4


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
    sums = np.zeros((k, tiles.d + 1))
    sums[:, -1] = np.bincount(labels, weights, k)
    if weights is None:
        weights = np.broadcast_to(1.0, len(labels))
    if k * tiles.d > STREAMED_VALUES // 16:
        # Sorted, a tile touches few clusters, so its result is small.
        order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
        index, labels, weights = (
            order if index is None else index[order],
            labels[order],
            weights[order],
        )

    def sum_tile(tile: slice) -> tuple[int, np.ndarray]:
        first = int(labels[tile].min())
        rows = tiles.read(tile if index is None else index[tile])
        return first, tile_sums(rows, labels[tile] - first, weights[tile])

    tile_rows = max(1, 2 * STREAMED_VALUES // tiles.width)
    wave = 128 * tile_rows  # bounds the results held at once
    for start in range(0, len(labels), wave):
        for first, part in map_tiles(
            lambda tile, start=start: sum_tile(slice(start + tile.start, start + tile.stop)),  # type: ignore[misc]
            min(wave, len(labels) - start),
            tile_rows,
        ):
            sums[first : first + len(part), :-1] += part
    return sums


def tile_sums(rows: Any, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted sums of `rows` for labels 0 to the largest, in the type of `weights`."""
    count, k = len(labels), int(labels.max()) + 1
    if rows.shape[1] <= BINCOUNT_COLUMNS:
        labels = labels.astype(np.intp, copy=False)
        return np.column_stack([np.bincount(labels, column * weights) for column in rows.T])
    rows = rows.astype(weights.dtype, copy=False)
    if k <= FEW_CLUSTERS:
        membership = np.zeros((k, count), weights.dtype)
        membership[labels, np.arange(count)] = weights
        return membership @ rows
    from scipy.sparse import csc_array  # slow to import, and small jobs never get here

    starts = np.arange(count + 1, dtype=labels.dtype)
    return csc_array((np.ascontiguousarray(weights), labels, starts), shape=(k, count)) @ rows
