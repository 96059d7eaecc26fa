"""The longest axis of many small sets of rows at once, by the power method."""

from collections.abc import Callable

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.sparse import row_totals
from gpukm.backends.numpy.sums import tile_sums
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.protocol import POWER_STEPS

Product = Callable[[np.ndarray], np.ndarray]


def project(
    tiles: DenseTiles, scale: float, members: np.ndarray, weights: np.ndarray, guess: np.ndarray
) -> np.ndarray:
    result = np.zeros(members.shape)

    sizes = ((weights > 0) * np.arange(1, weights.shape[1] + 1)).max(axis=1, initial=1)
    by_size = np.argsort(sizes, kind="stable")  # so that a tile needs little padding

    def project_sets(tile: slice) -> None:
        sets = by_size[tile]
        used = sizes[sets[-1]]
        shares, places = weights[sets, :used], guess[sets, :used]
        shares = shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        products = _sparse_products if tiles.is_sparse else _dense_products
        combine, measure = products(tiles, members[sets, :used], scale)
        for _ in range(POWER_STEPS):
            places = places - (shares * places).sum(axis=1, keepdims=True)
            pulls = shares * places
            axes = combine(pulls / np.maximum(np.abs(pulls).max(axis=1, keepdims=True), 1e-300))
            places = measure(axes) / np.maximum(np.linalg.norm(axes, axis=1)[:, None], 1e-30)
        result[sets, :used] = places / scale

    values_per_set = int(np.median(sizes) + 1) * tiles.width + tiles.d
    map_tiles(project_sets, len(members), min(2**19 // values_per_set, 64))
    return result


def _dense_products(
    tiles: DenseTiles, members: np.ndarray, scale: float
) -> tuple[Product, Product]:
    """Functions for each set's weighted sum of rows, and for its rows' products with a vector."""
    rows = tiles.read(members.ravel()).reshape(*members.shape, -1)
    rows = rows.astype(np.result_type(rows, np.float32), copy=False)
    rows -= rows[:, :1].copy()
    if not 2.0**-16 < scale < 2.0**16:
        rows = rows * np.float64(scale)
        scale = 1.0
    return (
        lambda pulls: (pulls.astype(rows.dtype)[:, None] @ rows)[:, 0],
        lambda axes: (rows @ axes[:, :, None])[:, :, 0] * scale,
    )


def _sparse_products(
    tiles: DenseTiles, members: np.ndarray, scale: float
) -> tuple[Product, Product]:
    rows = tiles.read(members.ravel()) * np.float64(scale)
    sets = np.repeat(np.arange(len(members)), members.shape[1])
    cells = np.repeat(sets, np.diff(rows.indptr)), rows.indices
    return (
        lambda pulls: tile_sums(rows, sets, pulls.ravel()),
        lambda axes: row_totals(rows, rows.data * axes[cells]).reshape(members.shape),
    )
