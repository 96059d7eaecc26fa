"""The best cut across the longest axis of many small sets of rows at once."""

from collections.abc import Callable

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.sparse import row_totals
from gpukm.backends.numpy.sums import tile_sums
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.protocol import POWER_STEPS, SPLIT_ROWS
from gpukm.backends.state import Record

Product = Callable[[np.ndarray], np.ndarray]

TILE_VALUES = 2**19


def sample_members(
    record: Record, clusters: np.ndarray, none: int, phase: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of each cluster, with weights that make them stand for all. Spare slots have 0."""
    count = len(clusters)
    sets = np.full(none + 1, count, np.min_scalar_type(count))
    sets[clusters] = np.arange(count)
    sets = sets.take(record.labels)
    entries = (sets < count).nonzero()[0]
    entries = entries[sets[entries].argsort(stable=True)]
    sets, weights = sets[entries].astype(np.intp), record.scores[entries, 2]
    sizes = np.bincount(sets, minlength=count)
    if sizes.max() > SPLIT_ROWS:
        shares = sum(
            part / np.maximum(np.bincount(sets, part), 1e-300)[sets]
            for part in (weights, record.scores[entries, 0])
        )
        chances = np.where(
            sizes[sets] > SPLIT_ROWS, np.minimum(shares * (SPLIT_ROWS / 2 - 1), 1), 1
        )
        drawn = np.diff(np.floor(chances.cumsum() + phase), prepend=0).nonzero()[0]
        entries, sets, weights = entries[drawn], sets[drawn], weights[drawn] / chances[drawn]
        sizes = np.bincount(sets, minlength=count)
    is_filled = np.arange(max(sizes.max(), 2)) < sizes[:, None]
    members, stands_for = np.zeros(is_filled.shape, np.int64), np.zeros(is_filled.shape)
    members[is_filled], stands_for[is_filled] = record.rows[entries], weights
    return np.where(is_filled, members, members[:, :1]), stands_for


def best_cuts(
    tiles: DenseTiles,
    members: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    guess: np.ndarray,
    gains: np.ndarray,
    halves: np.ndarray,
) -> None:
    """Fill in `gains` and `halves`, as `Prospects` has them. Axes come from the power method."""
    sizes, totals = np.maximum((weights > 0).sum(axis=1), 2), weights.sum(axis=1)
    by_size = sizes.argsort(stable=True)  # so that a tile needs little padding

    def cut(tile: slice) -> None:
        sets = by_size[tile]
        used, own = sizes[sets[-1]], scales[sets]
        shares = weights[sets, :used] / np.maximum(totals[sets, None], 1e-300)
        products = _sparse_products if tiles.is_sparse else _dense_products
        combine, measure, anchors = products(tiles, members[sets, :used], own)
        positions = guess[:used]
        for _ in range(POWER_STEPS):
            pulls = shares * (positions - np.vecdot(shares, positions)[:, None])
            axes = combine(pulls / np.maximum(np.abs(pulls).max(axis=1, keepdims=True), 1e-300))
            positions = measure(axes) / np.maximum(np.sqrt(np.vecdot(axes, axes))[:, None], 1e-30)
        best, stays = _best_cut(positions, shares)
        gains[sets] = best * totals[sets] / own**2
        for side, part in enumerate([shares * stays, shares * ~stays]):
            share = halves[sets, side, -2] = part.sum(axis=1)
            means = combine(part / np.maximum(share, 1e-300)[:, None])
            halves[sets, side, :-2] = means / own[:, None] + anchors
            halves[sets, side, -1] = (part > 0).sum(axis=1)

    values_per_set = int(sizes[by_size[len(sizes) // 2]]) * tiles.width + tiles.d
    map_tiles(cut, len(members), min(TILE_VALUES // values_per_set, max(64, len(members) // 8)))


def _best_cut(positions: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance that it explains, and which members are below it."""
    positions = positions - np.vecdot(shares, positions)[:, None]
    firsts = np.arange(0, shares.size, shares.shape[1])
    order = np.where(shares > 0, positions, np.inf).argsort(axis=1) + firsts[:, None]
    ranked, shares = positions.take(order), shares.take(order)
    sides = shares.cumsum(axis=1)[:, :-1] * shares[:, ::-1].cumsum(axis=1)[:, -2::-1]
    pulls = (shares * ranked).cumsum(axis=1)[:, :-1]
    is_cut = (sides > 0) & (ranked[:, 1:] > ranked[:, :-1])
    gains = np.divide(pulls * pulls, sides, out=np.zeros_like(pulls), where=is_cut)
    return gains.max(axis=1), positions <= ranked.take(firsts + gains.argmax(axis=1))[:, None]


def _dense_products(
    tiles: DenseTiles, members: np.ndarray, scales: np.ndarray
) -> tuple[Product, Product, np.ndarray | float]:
    """Each set's weighted sum of rows; its rows' products with a vector; and their origin."""
    rows = tiles.read(members.ravel()).reshape(*members.shape, -1)
    rows = rows.astype(np.result_type(rows, np.float32), copy=False)
    anchors = rows[:, :1].copy()
    rows -= anchors
    if (scales != 1).any():
        rows = rows * scales[:, None, None]
    return (
        lambda pulls: (pulls.astype(rows.dtype)[:, None] @ rows)[:, 0],
        lambda axes: (rows @ axes[:, :, None])[:, :, 0],
        anchors[:, 0],
    )


def _sparse_products(
    tiles: DenseTiles, members: np.ndarray, scales: np.ndarray
) -> tuple[Product, Product, np.ndarray | float]:
    rows = tiles.read(members.ravel()) * scales[0]
    sets = np.repeat(np.arange(len(members)), members.shape[1])
    cells = np.repeat(sets, np.diff(rows.indptr)), rows.indices
    return (
        lambda pulls: tile_sums(rows, sets, pulls.ravel()),
        lambda axes: row_totals(rows, rows.data * axes[cells]).reshape(members.shape),
        0.0,
    )
