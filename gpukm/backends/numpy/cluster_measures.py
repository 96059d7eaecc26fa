"""What is measured cluster by cluster: medians, and the silhouette's mean distances."""

from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import EUCLIDEAN, RIGHT_ANGLE
from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.distances import distance_tile
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.protocol import Block

MEDIAN_VALUES = 2**20
TILE_SIDE, TILE_VALUES, TILES_PER_WAVE = 768, 2**23, 16
TOLERANCE = 2.0**-24


def medians(
    tiles: DenseTiles, weights: np.ndarray | None, labels: np.ndarray, previous: np.ndarray
) -> np.ndarray:
    centers, k = previous.copy(), len(previous)
    order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
    order = order if weights is None else order[weights[order] > 0]
    clusters = np.split(order, np.cumsum(np.bincount(labels[order], minlength=k))[:-1])

    def find(tile: slice) -> None:
        for cluster in range(tile.start, tile.stop):
            members = clusters[cluster]
            step = max(8, MEDIAN_VALUES // max(len(members), 1))
            for start in range(0, tiles.d if len(members) else 0, step):
                columns = slice(start, start + step)
                values = DenseTiles(tiles.matrix[:, columns], EUCLIDEAN).read(members)
                lines = values.T.astype(centers.dtype, order="C")
                own = None if weights is None else weights[members]
                centers[cluster, columns] = _middles(lines, own).mean(axis=1, dtype=np.float64)

    map_tiles(find, k, max(1, 2**16 * k // (tiles.n * tiles.d)))
    return centers


def _middles(lines: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Each line's lower and upper median. `lines` may be reordered."""
    count = lines.shape[1]
    if weights is None:
        lines.partition(count // 2, axis=1)  # much faster than with two places
        lower = lines[:, : (count + 1) // 2].max(axis=1)
        return np.column_stack([lower, lines[:, count // 2]])
    order = lines.argsort(axis=1)
    passed = weights[order].cumsum(axis=1)
    half = passed[:, -1:] / 2
    places = np.column_stack([(passed < half).sum(axis=1), (passed <= half).sum(axis=1)])
    return np.take_along_axis(lines, np.take_along_axis(order, places, 1), 1)


class _Span(NamedTuple):
    """A run of places in the order by cluster."""

    places: slice
    clusters: np.ndarray  # those that it touches
    cuts: np.ndarray  # where each begins in it
    finished: int  # how many of them end in it


class _Means:
    """Each row must be given the spans in order."""

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes, self.labels = sizes, np.repeat(np.arange(len(sizes)), sizes)
        self.running, self.means = np.zeros(len(self.labels)), np.zeros((len(self.labels), 2))
        self.means[:, 1] = np.inf

    def span(self, places: slice) -> _Span:
        clusters, cuts = np.unique(self.labels[places], return_index=True)
        goes_on = clusters[-1] in self.labels[places.stop : places.stop + 1]
        return _Span(places, clusters, cuts, len(clusters) - goes_on)

    def add(self, places: slice, span: _Span, sums: np.ndarray) -> None:
        """`sums` has each row's total distance to each of the span's clusters."""
        sums[:, 0] += self.running[places]
        self.running[places] = sums[:, span.finished :].sum(axis=1)
        clusters, means = span.clusters[: span.finished], self.means[places]
        is_own = self.labels[places, None] == clusters
        whole = sums[:, : span.finished] / np.maximum(self.sizes[clusters] - is_own, 1)
        means[:, 0] += whole.sum(axis=1, where=is_own)
        np.minimum(means[:, 1], whole.min(axis=1, where=~is_own, initial=np.inf), out=means[:, 1])


def mean_distances(
    rows: Block, tiles: DenseTiles, order: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Each tile of distances serves both its rows and its columns."""
    totals = _Means(sizes)
    side = max(1, min(TILE_SIDE, TILE_VALUES // tiles.d))
    spans = [totals.span(slice(start, start + side)) for start in range(0, tiles.n, side)]

    def take_strip(first: int) -> None:
        strip = spans[first]
        centers = rows.as_centers(order[strip.places])
        scorer = tiles.scorer(centers, np.float64)

        def measure(span: _Span) -> np.ndarray:
            index = order[span.places]
            table = distance_tile(tiles, index, centers, scorer, TOLERANCE)
            if tiles.affine is not None:
                tiles.with_right_angles(table, index)[:, ~centers.any(axis=1)] = RIGHT_ANGLE
            if span is strip:
                np.fill_diagonal(table, 0)
            table = rows.metric.distances(table, scorer.unit)
            if span is not strip:
                totals.add(span.places, strip, np.add.reduceat(table, strip.cuts, axis=1))
            if len(span.cuts) > 32:
                return np.add.reduceat(table, span.cuts, axis=0).T
            return np.column_stack([part.sum(axis=0) for part in np.split(table, span.cuts[1:])])

        for start in range(first, len(spans), TILES_PER_WAVE):
            wave = spans[start : start + TILES_PER_WAVE]
            parts = map_tiles(lambda one, wave=wave: measure(wave[one.start]), len(wave), 1)  # type: ignore[misc]
            for span, sums in zip(wave, parts, strict=True):
                totals.add(strip.places, span, sums)

    for first in range(len(spans)):
        take_strip(first)
    return totals.means
