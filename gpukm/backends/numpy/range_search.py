"""The pairs within reach: by matrix product with an exact re-check, or by k-d tree."""

import threading

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.neighbors import Found, kd_tree, suits_tree, true_places
from gpukm.backends.numpy.scoring import Packed, Scorer
from gpukm.backends.numpy.search import NEAR_TIE
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.ranges import GroupReaches, PairTiles, Reaches

TREE_ROWS = 2**11
PROBED_ROWS = 16, 256
ROUNDING = 2.0**-20  # of a reach, on its way to float32
LISTED_TILE = 1024, 1024  # rows and centres
# A reach under this many times float32's error would send too many pairs to the re-check.
LEAST_REACH = 8


def range_search(
    tiles: DenseTiles, centers: np.ndarray, reaches: Reaches, most: int, only: PairTiles | None
) -> Found | None:
    if only is not None:
        assert isinstance(reaches, float)
        return _pairs_in_tiles(tiles, centers, reaches, most, only)
    if suits_tree(tiles) and isinstance(reaches, float):
        return _pairs_by_tree(tiles, centers, reaches, most)
    scorer = tiles.scorer(centers)
    if not isinstance(reaches, GroupReaches):
        zeros = np.broadcast_to(0, tiles.n)
        is_even = isinstance(reaches, float)
        table = np.zeros(len(centers)) if is_even else np.asarray(reaches)
        offsets = np.broadcast_to(reaches, tiles.n) if is_even else zeros
        reaches = GroupReaches(table[None], zeros, offsets)
    above, is_flat = _rounded_up(reaches.table, scorer), not reaches.table.any()
    counts: list[int] = []

    def find(tile: slice) -> Found | None:
        if sum(counts) > most:
            return None
        rows, groups = scorer.pack(tiles.read(tile)), reaches.groups[tile]
        scores = scorer.scores(rows)
        limits = (_rounded_up(reaches.offsets[tile], scorer) - rows.floor)[:, None]
        if not is_flat:
            limits = limits + (above if len(above) == 1 else above.take(groups, axis=0))
        is_out = scores > limits
        is_near = np.logical_not(is_out, out=is_out)
        counts.append(int(np.count_nonzero(is_near)))
        if sum(counts) > most:
            return None
        places, own = true_places(is_near)
        highs = scores[places, own] + (rows.floor + rows.slack)[places] + scorer.slack[own]
        exact_limits = reaches.offsets[tile][places] + reaches.table[groups[places], own]
        return _within(tiles, centers, scorer, places + tile.start, own, highs, exact_limits)

    parts = map_tiles(find, tiles.n, max(16, 2**21 // (len(centers) + tiles.width)))
    return None if sum(counts) > most else _joined(parts)


def _rounded_up(reaches: np.ndarray, scorer: Scorer) -> np.ndarray:
    return (reaches * ((1 + ROUNDING) / scorer.unit)).astype(scorer.dtype)


def _within(
    tiles: DenseTiles,
    centers: np.ndarray,
    scorer: Scorer,
    index: np.ndarray,
    own: np.ndarray,
    highs: np.ndarray,
    limits: np.ndarray,
) -> Found:
    """Those of the candidate pairs that are within their limits. `highs` are upper bounds."""
    is_within = highs < limits * ((1 - ROUNDING) / scorer.unit)
    if tiles.affine is not None:
        is_within &= tiles.affine[index, 1] > 0
    if len(unsure := np.flatnonzero(~is_within)):
        exact = tiles.pair_distances(index[unsure], centers, own[unsure], exact=True)
        is_within[unsure] = exact <= limits[unsure]
    return index[is_within], own[is_within]


def _joined(parts: list) -> Found:
    nothing = np.empty(0, np.intp), np.empty(0, np.intp)
    places, own = map(np.concatenate, zip(nothing, *filter(None, parts), strict=True))
    return places, own


def _pairs_in_tiles(
    tiles: DenseTiles, centers: np.ndarray, reach: float, most: int, only: PairTiles
) -> Found | None:
    scorer = tiles.scorer(centers)
    if LEAST_REACH * np.median(scorer.slack) * scorer.unit > reach:
        scorer = tiles.scorer(centers, np.float64)
    scorer.by_center = True
    rows = _packed(tiles, scorer)
    limits = _rounded_up(np.array(reach), scorer) - rows.floor
    bounds = only.split(*LISTED_TILE).tolist()
    count, lock = 0, threading.Lock()

    def find(one: slice) -> Found | None:
        nonlocal count
        if count > most:
            return None
        start, stop, first, last = bounds[one.start]
        index = only.listed[start:stop]
        scores = scorer.scores(rows._replace(values=rows.values.take(index, 0)), slice(first, last))
        is_out = scores > limits.take(index)[:, None]
        places, own = true_places(np.logical_not(is_out, out=is_out))
        if not len(own):
            return None
        index, highs = index[places], scores[places, own]
        own += first
        highs += rows.floor[index] + rows.slack[index] + scorer.slack[own]
        found = _within(tiles, centers, scorer, index, own, highs, np.full(len(own), reach))
        with lock:
            count += len(found[0])
        return found

    parts = map_tiles(find, len(bounds), 1)
    return None if count > most else _joined(parts)


def _packed(tiles: DenseTiles, scorer: Scorer) -> Packed:
    """All the rows at once, since each is scored in many tiles."""
    values: np.ndarray = np.empty((tiles.n, tiles.d + scorer.ones_column), scorer.dtype)
    floor, slack = np.empty((2, tiles.n), scorer.dtype)

    def fill(tile: slice) -> None:
        values[tile], floor[tile], slack[tile] = scorer.pack(tiles.read(tile))

    tiles.map(fill)
    return Packed(values, floor, slack)


def _pairs_by_tree(tiles: DenseTiles, centers: np.ndarray, reach: float, most: int) -> Found | None:
    """Probes tell whether there are too many, so a little over `most` may come back."""
    tree, radius, power = kd_tree(centers), reach ** (1 / tiles.power), tiles.power
    for count in PROBED_ROWS if tiles.n * len(centers) > most else ():
        probes = tiles.dense(np.random.default_rng(count).integers(tiles.n, size=count))
        if tree.query_ball_point(probes, radius, power, return_length=True).mean() * tiles.n > most:
            return None

    def find(tile: slice) -> Found:
        pairs = kd_tree(tiles.dense(tile)).sparse_distance_matrix(
            tree, radius * (1 + NEAR_TIE), power, "ndarray"
        )
        places, own = pairs["i"] + tile.start, pairs["j"]
        unsure = np.flatnonzero(pairs["v"] > radius * (1 - NEAR_TIE))
        exact = tiles.pair_distances(places[unsure], centers, own[unsure], exact=True)
        beyond = unsure[exact > reach]
        return (np.delete(places, beyond), np.delete(own, beyond)) if len(beyond) else (places, own)

    return _joined(map_tiles(find, tiles.n, max(TREE_ROWS, tiles.n // 8 + 1)))
