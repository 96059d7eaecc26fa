"""Each row's nearest few centres: by matrix product, or by k-d tree."""

from typing import Any

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.prepared import scorer_for_one_use
from gpukm.backends.numpy.scoring import Scorer
from gpukm.backends.numpy.search import NEAR_TIE, centers_per_tile, tile_rows
from gpukm.backends.numpy.threads import map_tiles, shared_out

Found = tuple[np.ndarray, np.ndarray]

TREE_COLUMNS = 8
HELD_CANDIDATES = 2**20
# NumPy is slow on lines with one score for each group, so a long row is first folded to this many.
FOLD = 6


def suits_tree(tiles: DenseTiles) -> bool:
    return tiles.d <= TREE_COLUMNS and not tiles.is_sparse and tiles.affine is None


def kd_tree(points: np.ndarray) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points, leafsize=24, balanced_tree=False)


def top_k(tiles: DenseTiles, centers: np.ndarray, wanted: int, offsets: np.ndarray | None) -> Found:
    k, left = len(centers), np.arange(tiles.n)
    distances, indices = np.empty((tiles.n, wanted)), np.empty((tiles.n, wanted), np.int32)
    if suits_tree(tiles) and offsets is None and min(k // wanted, tiles.n) >= 8 * 2**tiles.d:
        left = _ask_tree(tiles, centers, distances, indices)
    scorers = [scorer_for_one_use(tiles, centers)]

    def search(tile: slice) -> None:
        index = left[tile]
        found = _ranked(tiles, index, centers, scorers[0], wanted, offsets, is_final=False)
        if found is None:  # float32 cannot tell these centres apart
            scorers[1:] = scorers[1:] or [tiles.scorer(centers, np.float64)]
            found = _ranked(tiles, index, centers, scorers[1], wanted, offsets, is_final=True)
        assert found
        distances[index], indices[index] = found

    size = min(
        tile_rows(k, tiles.width + 8 * wanted), shared_out(len(left), k * (tiles.width + 24))
    )
    map_tiles(search, len(left), size)
    return distances, indices


def _ask_tree(
    tiles: DenseTiles, centers: np.ndarray, distances: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Fill in the rows whose last neighbour is clear, and return the others."""
    tree, wanted = kd_tree(centers), indices.shape[1]

    def ask(tile: slice) -> np.ndarray:
        lengths, found = tree.query(tiles.dense(tile), wanted + 1, p=tiles.power)
        index, places = np.arange(tile.start, tile.stop), np.arange(len(found)).repeat(wanted)
        own = found[:, :-1].ravel()
        distances[tile], indices[tile] = _sorted(tiles, index, centers, places, own, wanted, None)
        return index[~(lengths[:, -1] > lengths[:, -2] * (1 + NEAR_TIE))]

    return np.concatenate(map_tiles(ask, tiles.n, 2**17 // wanted))


def _ranked(
    tiles: DenseTiles,
    index: np.ndarray,
    centers: np.ndarray,
    scorer: Scorer,
    wanted: int,
    offsets: np.ndarray | None,
    is_final: bool,
) -> Found | None:
    """The answer for a tile of rows, or None if a finer scorer should try.

    The centres are split into groups. No neighbour is beyond the `wanted`-th best group's best.
    """
    rows, k, count = scorer.pack(tiles.read(index)), len(centers), len(index)
    groups = min(k, max(4 * wanted, 64))
    step = (centers_per_tile(count) // (FOLD * groups) | 1) * FOLD * groups  # odd, not to alias
    bests: np.ndarray = np.full((count, groups), np.inf, scorer.dtype)
    bound = scorer.bound
    if offsets is not None:
        lowered = (offsets * ((1 - 2.0**-20) / scorer.unit)).astype(scorer.dtype)
        bound = bound + lowered * 2.0**-18
    places = own = np.empty(0, np.intp)
    lows: np.ndarray = np.empty(0, scorer.dtype)
    for start in range(0, k, step):
        part = slice(start, start + step)
        scores = scorer.scores(rows, part)
        if offsets is not None:
            scores += lowered[part]
        _lower_bests(bests, scores, bound[part])
        reach = np.partition(bests, wanted - 1, axis=1)[:, wanted - 1] + rows.bound
        is_out = scores > reach[:, None]
        new_places, new_own = true_places(np.logical_not(is_out, out=is_out))
        kept = ~(lows > reach[places])
        places, own = np.append(places[kept], new_places), np.append(own[kept], new_own + start)
        lows = np.append(lows[kept], scores[new_places, new_own])
        if len(places) > count * (4 * wanted + 16) and not is_final:
            return None
        if len(places) > HELD_CANDIDATES + 2 * count * wanted:  # ties, such as copies of a centre
            own = _sorted(tiles, index, centers, places, own, wanted, offsets)[1].ravel()
            places, lows = np.arange(count).repeat(wanted), np.full(len(own), -np.inf, lows.dtype)
    if tiles.affine is not None and len(flat := np.flatnonzero(tiles.affine[index, 1] == 0)):
        kept = ~np.isin(places, flat)  # a row with no direction ties everywhere
        first = np.arange(wanted) if offsets is None else np.argsort(offsets, stable=True)[:wanted]
        places = np.append(places[kept], flat.repeat(wanted))
        own = np.append(own[kept], np.tile(first, len(flat)))
    return _sorted(tiles, index, centers, places, own, wanted, offsets)


def true_places(mask: np.ndarray) -> Found:
    """As `np.nonzero`, in any order, and several times as fast."""
    if mask.flags.c_contiguous:
        return np.divmod(np.flatnonzero(mask), mask.shape[1])
    columns, lines = np.divmod(np.flatnonzero(mask.T), len(mask))
    return lines, columns


def _lower_bests(bests: np.ndarray, scores: np.ndarray, bound: np.ndarray) -> None:
    """Keep in `bests` an upper bound for each group, less the row's own bound."""
    count, groups = bests.shape
    whole = scores.shape[1] // groups * groups
    if whole > groups and scores.flags.c_contiguous:
        lowest = scores[:, :whole]
        if whole % (FOLD * groups) == 0:
            lowest = lowest.reshape(count, -1, FOLD * groups).min(axis=1)
        lowest = lowest.reshape(count, -1, groups).min(axis=1)
        lowest += bound[:whole].reshape(-1, groups).max(axis=0)
        np.fmin(bests, lowest, out=bests)
    else:
        whole = 0
    for start in range(whole, scores.shape[1], groups):
        highs = scores[:, start : start + groups] + bound[start : start + groups]
        np.fmin(bests[:, : highs.shape[1]], highs, out=bests[:, : highs.shape[1]])


def _sorted(
    tiles: DenseTiles,
    index: np.ndarray,
    centers: np.ndarray,
    places: np.ndarray,
    own: np.ndarray,
    wanted: int,
    offsets: np.ndarray | None,
) -> Found:
    """The best `wanted` of each row's candidates: the centres `own`, for the rows at `places`."""
    places, own = np.divmod(np.sort(places * len(centers) + own), len(centers))
    counts = np.bincount(places, minlength=len(index))
    starts = np.cumsum(counts) - counts
    slots = np.arange(len(places)) - starts[places]
    table = np.full((len(index), max(counts.max(), wanted + 1)), np.inf)

    def rank(chosen: np.ndarray | slice, lines: np.ndarray | slice, exact: bool) -> np.ndarray:
        keys = tiles.pair_distances(index[places[chosen]], centers, own[chosen], exact)
        table[places[chosen], slots[chosen]] = (
            keys if offsets is None else keys + offsets[own[chosen]]
        )
        return table[lines].argsort(axis=1, stable=True)[:, : wanted + 1]

    order = rank(slice(None), slice(None), exact=False)
    keys = np.take_along_axis(table, order, 1)
    is_tied = (keys[:, 1:] <= keys[:, :-1] * (1 + NEAR_TIE)).any(axis=1)
    if is_tied.any():
        order[is_tied] = rank(np.flatnonzero(is_tied[places]), is_tied, exact=True)
        keys = np.take_along_axis(table, order, 1)
    return keys[:, :wanted], own[order[:, :wanted] + starts[:, None]]
