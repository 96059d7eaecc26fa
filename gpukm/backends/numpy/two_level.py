"""The two-level search of training: a row is scored against the centres of a few groups."""

import numpy as np

from gpukm.backends.numpy.dense import shifted
from gpukm.backends.numpy.lowest import FEW_CENTERS, Found, joined, two_lowest
from gpukm.backends.numpy.products import by_center, padded_lines
from gpukm.backends.numpy.scoring import product
from gpukm.backends.numpy.threads import even_tiles, map_tiles
from gpukm.backends.protocol import PROBES

TILE_VALUES = 2**20


class TwoLevel:
    """Rows, centroids and centres are packed alike, and a matrix has the centres in `order`."""

    def __init__(self, centroids: np.ndarray, labels: np.ndarray) -> None:
        # Groups go by size, so that neighbours can share one array of scores with little padding.
        sizes = np.bincount(labels, minlength=len(centroids))
        by_size = (-sizes).argsort(stable=True)
        groups = by_size.argsort()[labels]
        self.order, self._centroids = groups.argsort(stable=True), centroids[by_size]
        self._groups = np.append(groups, -1)  # of each centre, and of none
        self._starts = np.append(0, sizes[by_size].cumsum())

    def probes(self, rows: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """The groups with the nearest centroids, and always the one that the row was last in."""
        scores, last = rows @ self._centroids.T, self._groups.take(earlier)
        # The group takes the place of a score's last bits: `partition` far outruns `argpartition`.
        count, labelled = len(self._centroids), (last >= 0).nonzero()[0]
        keys = scores.astype(np.float32, copy=False).view(np.int32)
        keys &= 2**31 - (span := 2 ** count.bit_length())
        keys[labelled, last[labelled]] = -span
        keys |= np.arange(count, dtype=np.int32)
        keys.partition(PROBES - 1, axis=1)
        return keys[:, :PROBES] & (span - 1)

    def search(
        self, rows: np.ndarray, matrix: np.ndarray, probes: np.ndarray, needs_second: bool
    ) -> Found:
        """As `two_lowest`, among the centres of each row's `probes`."""
        pairs = probes.ravel().astype(np.uint16).argsort(stable=True)
        groups, sources, starts = probes.take(pairs), pairs // PROBES, self._starts.tolist()
        edges = groups.searchsorted(np.arange(len(starts)))

        def scores_of(tile: slice) -> np.ndarray:
            first, last = groups[tile.start], groups[tile.stop - 1]
            own, within = rows.take(sources[tile], axis=0), edges.clip(tile.start, tile.stop)
            if first == last:
                return product(own[None], matrix[None, starts[first] : starts[first + 1]])
            scores = padded_lines(starts[first + 1] - starts[first], len(own), matrix.dtype)
            for group in range(first, last + 1):
                centers = matrix[starts[group] : starts[group + 1]]
                part = slice(*(within[group : group + 2] - tile.start))
                by_center(centers, own[part], scores[: len(centers), part])
                scores[len(centers) :, part] = np.inf
            return scores.T

        def score(job: slice) -> Found:
            tile = tiles[job.start]
            slots, best, second = two_lowest(scores_of(tile), tile.stop - tile.start, needs_second)
            return slots + self._starts.take(groups[tile]), best, second

        tiles = self._tiles(edges.tolist(), rows.shape[1])
        position = np.empty_like(pairs)
        position[pairs] = np.arange(len(pairs))
        by_probe = np.ascontiguousarray(position.reshape(probes.shape).T)
        found = joined(map_tiles(score, len(tiles), 1))
        slots, best, second = (part.take(by_probe) for part in found)
        probe, least, runner_up = two_lowest(best.T)
        # Padding wins only for a row that has overflowed.
        labels = self.order.take(slots[probe, np.arange(len(probe))], mode="clip")
        return labels, least, np.minimum(runner_up, second.min(axis=0))

    def _tiles(self, edges: list[int], width: int) -> list[slice]:
        """Of the pairs, whose groups begin at `edges`. A large group has tiles of its own."""
        sizes = np.diff(self._starts)
        heights = [*sizes[sizes > 2 * FEW_CENTERS].tolist(), FEW_CENTERS]
        stops = [*edges[1 : len(heights)], edges[-1]]
        return [
            shifted(tile, start)
            for start, stop, height in zip(edges, stops, heights, strict=False)
            for tile in even_tiles(stop - start, max(TILE_VALUES // (width + height), 256))
        ]
