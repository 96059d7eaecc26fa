"""Exact nearest centres: filter in float32, then re-check the rows left ambiguous."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import ordered_sum
from gpukm.backends.numpy import screen
from gpukm.backends.numpy.dense import DenseTiles, Index, is_plain
from gpukm.backends.numpy.intervals import label_by_interval
from gpukm.backends.numpy.lowest import Found
from gpukm.backends.numpy.prepared import PreparedRows, packed, scorer_for_one_use
from gpukm.backends.numpy.scoring import FEW_COLUMNS, Packed, Scorer
from gpukm.backends.numpy.threads import map_tiles, shared_out

CENTERS_PER_TILE = 2048
# With more candidates than this per ambiguous row, a float64 product is the cheaper next step.
MANY_CANDIDATES = 8
# Distances closer than this, relatively, could be ordered otherwise by another order of adding.
NEAR_TIE = 2.0**-30
FEW_DIFFERENCES = 2**13  # are quicker to take than to filter


class Bounds(NamedTuple):
    """Each row's best-scoring centre, and bounds on distances in the scorer's unit."""

    labels: np.ndarray
    lower: np.ndarray  # to every centre
    upper: np.ndarray  # to the nearest centre
    others: np.ndarray  # a lower bound for every centre but the labelled one


def tile_rows(k: int, width: int) -> int:
    """Rows in a scored tile: enough to keep BLAS and threads at speed, few enough for the cache."""
    return min(
        max(32_000, 2**19 // (k + width)), max(16, 2**21 // (min(k, CENTERS_PER_TILE) + width))
    )


def centers_per_tile(rows: int) -> int:
    return max(CENTERS_PER_TILE, 2**19 // rows)


def is_one_column(tiles: DenseTiles) -> bool:
    return tiles.d == 1 and is_plain(tiles) and tiles.affine is None


def nearest(tiles: DenseTiles, centers: np.ndarray) -> np.ndarray:
    if tiles.n * centers.size <= FEW_DIFFERENCES and is_plain(tiles) and tiles.affine is None:
        gaps = np.subtract(tiles.read(slice(None))[:, None], centers, dtype=np.float64)
        squared = ordered_sum(np.square(gaps, out=gaps).reshape(-1, tiles.d))
        return squared.reshape(tiles.n, -1).argmin(axis=1).astype(np.int32)
    labels, left = np.empty(tiles.n, np.int32), None
    if is_one_column(tiles):
        left = label_by_interval(tiles, centers[:, 0], labels)
    search = Search(tiles, centers)
    if is_plain(tiles) and screen.may_pay(tiles.n, *centers.shape):
        left = _label_by_screen(search, labels)
    search.label(left, labels)
    return labels


def _label_by_screen(search: "Search", labels: np.ndarray) -> np.ndarray | None:
    """Returns the rows that are left, or None for all."""
    n = len(labels)
    probes = search.packed(np.arange(0, n, max(n // screen.PROBE_ROWS, 1)))
    if search.scorer.dtype is not np.float32 or not (
        own := screen.screen_for(search.scorer, probes)
    ):
        return None

    def label(tile: slice) -> None:
        labels[tile] = own.labels(search.packed(tile))

    map_tiles(label, n, own.tile_rows)
    return np.flatnonzero(labels < 0)


def copies(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first index of each distinct row, and which of those each row is."""
    keys = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def best_two(found_in: Callable[[slice], Found], k: int, step: int = CENTERS_PER_TILE) -> Found:
    """As `two_lowest`, asking for that of one tile of centres at a time."""
    labels, best, second = found_in(slice(0, step))
    for start in range(step, k, step):
        part_labels, part_best, part_second = found_in(slice(start, start + step))
        second = np.minimum(np.minimum(second, part_second), np.maximum(best, part_best))
        labels = np.where(part_best < best, part_labels + start, labels)
        best = np.minimum(best, part_best)
    return labels, best, second


def score_tile(scorer: Scorer, rows: Packed) -> Bounds:
    """Score one tile of rows against every centre of `scorer`."""
    labels, best, second = best_two(
        partial(scorer.two_lowest, rows), len(scorer.bound), centers_per_tile(len(rows.bias))
    )
    best += rows.bias
    second += rows.bias
    return Bounds(labels, best, best + rows.bound + scorer.bound.take(labels), second)


class Search:
    """Finds the nearest of `centers`, for any rows of `tiles`."""

    def __init__(
        self, tiles: DenseTiles, centers: np.ndarray, prepared: PreparedRows | None = None
    ) -> None:
        self.tiles, self.centers, self.prepared = tiles, centers, prepared
        self.scorer = prepared.scorer(centers) if prepared else scorer_for_one_use(tiles, centers)
        self.tile_rows = tile_rows(len(centers), tiles.width)

    def packed(self, index: Index) -> Packed:
        if self.prepared:
            return self.prepared.packed(index)
        return packed(self.scorer, self.tiles, index)

    @cached_property
    def fine_scorer(self) -> Scorer:
        return self.tiles.scorer(self.centers, np.float64)

    def label(
        self,
        index: np.ndarray | None,
        labels: np.ndarray,
        bounds: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """Write the exact labels of all rows, or those in `index`, into `labels`.

        `bounds` receives an upper bound on the distance (not squared) to that centre, and a lower
        bound on the distance to any other.
        """

        def filter_tile(tile: slice) -> np.ndarray:
            rows: Index = tile if index is None else index[tile]
            found = score_tile(self.scorer, self.packed(rows))
            ambiguous = np.flatnonzero(~(found.others > found.upper))  # overflow gives NaN
            labels[rows] = found.labels.astype(np.int32)  # a scatter that converts is slow
            if bounds is not None:
                found.others[ambiguous] = found.lower[ambiguous]
                bounds[0][rows] = self.length(found.upper)
                bounds[1][rows] = self.length(found.others)
            return ambiguous + tile.start if index is None else index[tile][ambiguous]

        def recheck_tile(tile: slice) -> None:
            labels[ambiguous[tile]] = self.recheck(ambiguous[tile])

        count = self.tiles.n if index is None else len(index)
        if count:
            k, width = len(self.centers), self.tiles.width
            size = min(self.tile_rows, shared_out(count, (k + 16) * (width + 24)))
            ambiguous = np.concatenate(map_tiles(filter_tile, count, size))
            if len(ambiguous) > max(k, count // 8) and len(firsts := copies(self.centers)[0]) < k:
                firsts.sort()  # ties go to the lowest index, so later copies need no measuring
                Search(self.tiles, self.centers[firsts], self.prepared).label(ambiguous, labels)
                labels[ambiguous] = firsts[labels[ambiguous]]
            elif len(ambiguous):
                map_tiles(recheck_tile, len(ambiguous), 2**18 // (k + width))

    def length(self, squared: np.ndarray) -> np.ndarray:
        """A bound in the scorer's unit as a true distance. NaN, from below zero, settles no row."""
        lengths = np.sqrt(squared).astype(np.float64)
        return lengths if self.scorer.scale == 1 else lengths / self.scorer.scale

    def recheck(self, index: np.ndarray) -> np.ndarray:
        """Labels from direct float64 distances to every centre that could be the nearest."""
        rows = self.tiles.read(index)
        possible = np.ones((len(index), len(self.centers)), bool)
        if possible.size * self.tiles.d > FEW_DIFFERENCES:
            possible = _candidates(self.scorer, rows)
        count = np.count_nonzero(possible)
        is_dear = count > MANY_CANDIDATES * len(index) and count * self.tiles.d > FEW_DIFFERENCES
        if is_dear and not self.tiles.is_sparse:
            possible = _candidates(self.fine_scorer, rows)
        if self.tiles.affine is not None:  # a row with no direction ties everywhere
            possible[self.tiles.affine[index, 1] == 0] = False
        places, centers = np.nonzero(possible)
        distances = np.full(possible.shape, np.inf)
        is_long = self.tiles.d > FEW_COLUMNS and not self.tiles.is_sparse
        distances[places, centers] = self.tiles.pair_distances(
            index[places], self.centers, centers, exact=not is_long
        )
        if is_long:  # adding in order is slow, and only matters in a near tie
            is_near = distances <= distances.min(axis=1, keepdims=True) * (1 + NEAR_TIE)
            places, centers = np.nonzero(is_near & (is_near.sum(axis=1, keepdims=True) > 1))
            distances[places, centers] = self.tiles.pair_distances(
                index[places], self.centers, centers, exact=True
            )
        return distances.argmin(axis=1)


def _candidates(scorer: Scorer, rows: np.ndarray) -> np.ndarray:
    own = scorer.pack(rows)
    scores = scorer.scores(own)
    upper = (scores + scorer.bound).min(axis=1) + own.bound
    return ~(scores > upper[:, None])
