"""Exact nearest centres: filter in float32, then re-check the rows left in doubt."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles, Index
from gpukm.backends.numpy.scoring import Packed, Scorer, two_lowest
from gpukm.backends.numpy.threads import map_tiles

CENTERS_PER_TILE = 2048
# With more candidates than this per doubtful row, a float64 product is the cheaper next step.
MANY_CANDIDATES = 8


class Bounds(NamedTuple):
    """Each row's best-scoring centre, and bounds on distances in the scorer's unit."""

    labels: np.ndarray
    lower: np.ndarray  # to every centre
    upper: np.ndarray  # to the nearest centre
    others: np.ndarray  # a lower bound for every centre but the labelled one


def tile_rows(k: int, width: int) -> int:
    """Rows in a scored tile: enough to keep BLAS and threads at speed, few enough for the cache."""
    return min(32_000, max(16, 2**21 // (min(k, CENTERS_PER_TILE) + width)))


def best_two(
    scores_of: Callable[[slice], np.ndarray], k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `two_lowest`, asking for the scores of one tile of centres at a time."""
    labels, best, second = two_lowest(scores_of(slice(0, CENTERS_PER_TILE)))
    for start in range(CENTERS_PER_TILE, k, CENTERS_PER_TILE):
        scores = scores_of(slice(start, start + CENTERS_PER_TILE))
        part_labels, part_best, part_second = two_lowest(scores)
        second = np.minimum(np.minimum(second, part_second), np.maximum(best, part_best))
        labels = np.where(part_best < best, part_labels + start, labels)
        best = np.minimum(best, part_best)
    return labels, best, second


def bound(scorer: Scorer, rows: Packed) -> Bounds:
    """Score one tile of rows against every centre of `scorer`."""
    labels, best, second = best_two(partial(scorer.scores, rows), len(scorer.slack))
    best += rows.floor
    second += rows.floor
    return Bounds(labels, best, best + rows.slack + scorer.slack.take(labels), second)


class Search:
    """Finds the nearest of `centers`, for any rows of `tiles`."""

    def __init__(self, tiles: DenseTiles, centers: np.ndarray) -> None:
        self.tiles, self.centers = tiles, centers
        self.scorer = tiles.scorer(centers)
        self.tile_rows = tile_rows(len(centers), tiles.width)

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
            found = bound(self.scorer, self.scorer.pack(self.tiles.read(rows)))
            doubtful = np.flatnonzero(~(found.others > found.upper))  # overflow gives NaN: doubt
            labels[rows] = found.labels.astype(np.int32)  # a scatter that converts is slow
            if bounds is not None:
                found.others[doubtful] = found.lower[doubtful]
                bounds[0][rows] = self.length(found.upper)
                bounds[1][rows] = self.length(found.others)
            return doubtful + tile.start if index is None else index[tile][doubtful]

        def recheck_tile(tile: slice) -> None:
            labels[doubtful[tile]] = self.recheck(doubtful[tile])

        count = self.tiles.n if index is None else len(index)
        if count:
            doubtful = np.concatenate(map_tiles(filter_tile, count, self.tile_rows))
            map_tiles(recheck_tile, len(doubtful), 2**18 // (len(self.centers) + self.tiles.width))

    def length(self, squared: np.ndarray) -> np.ndarray:
        """A bound in the scorer's unit as a true distance. NaN, from below zero, settles no row."""
        lengths = np.sqrt(squared).astype(np.float64)
        return lengths if self.scorer.scale == 1 else lengths / self.scorer.scale

    def recheck(self, index: np.ndarray) -> np.ndarray:
        """Labels from direct float64 distances to every centre that could be the nearest."""
        rows = self.tiles.read(index)
        possible = _candidates(self.scorer, rows)
        if np.count_nonzero(possible) > MANY_CANDIDATES * len(index) and not self.tiles.is_sparse:
            possible = _candidates(self.fine_scorer, rows)
        if self.tiles.affine is not None:  # a row with no direction ties everywhere
            possible[self.tiles.affine[index, 1] == 0] = False
        places, centers = np.nonzero(possible)
        distances = np.full(possible.shape, np.inf)
        distances[places, centers] = self.tiles.pair_distances(
            index[places], self.centers, centers, exact=True
        )
        return distances.argmin(axis=1)


def _candidates(scorer: Scorer, rows: np.ndarray) -> np.ndarray:
    packed = scorer.pack(rows)
    scores = scorer.scores(packed)
    upper = (scores + scorer.slack).min(axis=1) + packed.slack
    return ~(scores > upper[:, None])
