"""The pairs within reach: by matrix product with an exact re-check, or by k-d tree."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.neighbors import Found, kd_tree, suits_tree, true_places
from gpukm.backends.numpy.scoring import Packed, Scorer
from gpukm.backends.numpy.search import MANY_CANDIDATES, NEAR_TIE
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.ranges import GroupReaches, PairTiles, Reaches

TREE_ROWS = 2**11
PROBED_ROWS = 16, 256
ROUNDING = 2.0**-20  # of a reach, on its way to float32
LISTED_TILE = 4096, 512  # rows and centres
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
    if isinstance(reaches, GroupReaches):
        return _pairs_by_group(tiles, centers, reaches, most)
    scorer, limits = tiles.scorer(centers), np.broadcast_to(reaches, len(centers))
    above, tally = _rounded_up(limits, scorer), _Tally(most)

    def find(tile: slice) -> Found | None:
        rows = scorer.pack(tiles.read(tile))
        scores = scorer.scores(rows)
        if isinstance(reaches, float):
            is_out = scores > (above[0] - rows.bias)[:, None]
        else:
            is_out = scores + rows.bias[:, None] > above
        is_near = np.logical_not(is_out, out=is_out)
        if not tally.admits(np.count_nonzero(is_near)):
            return None
        places, own = true_places(is_near)
        highs = scores[places, own] + (rows.bias + rows.bound)[places] + scorer.bound[own]
        return _within(tiles, centers, scorer, places + tile.start, own, highs, limits[own])

    return tally.run(find, tiles.n, max(16, 2**21 // (len(centers) + tiles.width)))


class _Tally:
    """Counts the pairs that all threads find, and stops the search once they are too many."""

    def __init__(self, most: int) -> None:
        self.room, self.lock = most, threading.Lock()

    def admits(self, count: Any) -> bool:
        with self.lock:
            self.room -= int(count)
        return self.room >= 0

    def run(self, find: Callable[[slice], Found | None], n: int, largest: int) -> Found | None:
        parts = map_tiles(lambda tile: find(tile) if self.room >= 0 else None, n, largest)
        return _joined(parts) if self.room >= 0 else None


def _pairs_by_group(
    tiles: DenseTiles, centers: np.ndarray, reaches: GroupReaches, most: int
) -> Found | None:
    """A large share of the pairs may be within reach, so the sure ones take few steps."""
    tally = _Tally(most)

    @cache
    def prepared(dtype: type) -> tuple[Scorer, np.ndarray, float]:
        scorer = tiles.scorer(centers, dtype)
        above = _rounded_up(reaches.table, scorer)
        return scorer, above, scorer.bound.max() + 4 * ROUNDING * above.max(initial=0)

    def within(tile: slice, dtype: type) -> Found | None:
        """None if float32 leaves too many pairs to re-check."""
        scorer, above, center_slack = prepared(dtype)
        rows = scorer.pack(tiles.read(tile))
        scores = np.ascontiguousarray(scorer.scores(rows))
        scores -= above.take(reaches.groups[tile], axis=0)
        offsets = _rounded_up(reaches.offsets[tile], scorer)
        scores -= (offsets - rows.bias)[:, None]
        flat = np.flatnonzero(~(scores > 0))
        index = flat // len(centers)
        own = flat - index * len(centers)
        bounds = rows.bound + 4 * ROUNDING * offsets + center_slack
        is_within = scores.take(flat) < -bounds.take(index)
        index += tile.start
        if tiles.affine is not None:
            is_within &= tiles.affine[index, 1] > 0
        unsure = np.flatnonzero(~is_within)
        if dtype is np.float32 and len(unsure) > MANY_CANDIDATES * len(bounds):
            return None
        exact = tiles.pair_distances(index[unsure], centers, own[unsure], exact=True)
        limits = reaches.table[reaches.groups[index[unsure]], own[unsure]]
        is_within[unsure] = exact <= reaches.offsets[index[unsure]] + limits
        if not is_within[unsure].all():
            index, own = index[is_within], own[is_within]
        return index, own

    def find(tile: slice) -> Found | None:
        found = within(tile, np.float32) or within(tile, np.float64)
        return found if found and tally.admits(len(found[0])) else None

    prepared(np.float32)  # once, before the threads start
    return tally.run(find, tiles.n, max(16, 2**19 // (len(centers) + tiles.width)))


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
    if LEAST_REACH * np.median(scorer.bound) * scorer.unit > reach:
        scorer = tiles.scorer(centers, np.float64)
    scorer.by_center = True
    rows = _packed(tiles, scorer)
    limits = _rounded_up(np.array(reach), scorer) - rows.bias
    bounds, tally = only.split(*LISTED_TILE).tolist(), _Tally(most)

    def find(one: slice) -> Found | None:
        start, stop, first, last = bounds[one.start]
        index = only.listed[start:stop]
        scores = scorer.scores(rows._replace(values=rows.values.take(index, 0)), slice(first, last))
        # Most rows have no pair, which their lowest score shows in one pass.
        lines = np.flatnonzero(~(scores.min(axis=1) > limits.take(index)))
        if not len(lines):
            return None
        index, scores = index[lines], scores.T.take(lines, axis=1).T
        places, own = true_places(~(scores > limits[index, None]))
        index, highs = index[places], scores[places, own]
        own += first
        highs += rows.bias[index] + rows.bound[index] + scorer.bound[own]
        found = _within(tiles, centers, scorer, index, own, highs, np.full(len(own), reach))
        return found if tally.admits(len(found[0])) else None

    return tally.run(find, len(bounds), 1)


def _packed(tiles: DenseTiles, scorer: Scorer) -> Packed:
    """All the rows at once, since each is scored in many tiles."""
    values: np.ndarray = np.empty((tiles.n, tiles.d + scorer.ones_column), scorer.dtype)
    bias, bound = np.empty((2, tiles.n), scorer.dtype)

    def fill(tile: slice) -> None:
        values[tile], bias[tile], bound[tile] = scorer.pack(tiles.read(tile))

    tiles.map(fill)
    return Packed(values, bias, bound)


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
