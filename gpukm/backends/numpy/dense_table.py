"""Training centres kept ready for scoring, so that a step touches only those that move."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backends.numpy.dense import STREAMED_VALUES, DenseTiles
from gpukm.backends.numpy.lowest import FEW_CENTERS, Found, joined, two_lowest
from gpukm.backends.numpy.prepared import NEAR_ORIGIN
from gpukm.backends.numpy.products import by_row
from gpukm.backends.numpy.scoring import (
    FEW_COLUMNS,
    pair_scores,
    product,
    shift_and_scale,
    squared_lengths,
)
from gpukm.backends.numpy.search import best_two, tile_rows
from gpukm.backends.numpy.sums import BINCOUNT_COLUMNS, tile_sums
from gpukm.backends.numpy.table import FLOAT32_TIGHTNESS, HostTable
from gpukm.backends.numpy.threads import THREAD_WORK, map_problems, map_tiles
from gpukm.backends.numpy.two_level import TwoLevel
from gpukm.backends.protocol import Rows
from gpukm.backends.state import Groups, Start

# How well a row's columns past the head are taken to line up with a centre's. It is near 0 for most
# centres, but only the nearest few matter. From 0.3 to 0.7 the inertia is about the same.
REST_COSINE = 0.5


def _heads(packed: np.ndarray, head: int, cosine: float = 1) -> np.ndarray:
    """`packed`, with the columns past `head` replaced by `cosine` times their length."""
    rests = cosine * np.sqrt(squared_lengths(packed[:, head:-2]))
    return np.hstack([packed[:, :head], rests[:, None], packed[:, -2:]])


def _two_by_head(rows: np.ndarray, heads: np.ndarray, matrix: np.ndarray) -> Found:
    """Score in full only the two centres that the leading columns favour."""
    estimates = by_row(_heads(rows, heads.shape[1] - 3), heads)
    first = estimates.argmin(axis=1)
    estimates[np.arange(len(first)), first] = np.inf
    two = first, estimates.argmin(axis=1)
    own, other = (pair_scores(rows, None, matrix, centers) for centers in two)
    return np.where(other < own, two[1], two[0]), np.minimum(own, other), np.maximum(own, other)


class DenseTable(HostTable):
    """A row is (x, 1, |x|²) and a centre is factor x (-2c, |c|², 1), after centring and scaling."""

    def __init__(self, rows: Rows, start: Start) -> None:
        lengths, self.d = np.vecdot(start.origins, start.origins), rows.d
        is_sharp = (start.errors > FLOAT32_TIGHTNESS * (start.scatters + lengths)).all()
        is_near = is_sharp and (lengths <= NEAR_ORIGIN * start.scatters).all()
        super().__init__(rows, start, start.scatters + is_near * lengths)
        own = rows.center_dtype if is_sharp and (self.scales == 1).all() else np.dtype(np.float64)
        self.origins = None if is_near else start.origins.astype(rows.center_dtype)
        self.is_scaled = bool((self.scales != 1).any())
        self.centers = np.empty((self.count, rows.d), own)
        self.matrix: np.ndarray = np.empty((self.count, rows.d + 2), self.dtype)
        self.slots = np.arange(self.count)  # where each centre is in `matrix`
        self.batch: np.ndarray = np.empty((0, 0))
        self.head = start.head
        self._arranged: Groups | None = None
        self._two_level: TwoLevel | None = None
        self.place(np.arange(self.count), start.centers)

    def place(self, clusters: np.ndarray, centers: np.ndarray) -> None:
        self.centers[clusters] = centers = centers.astype(self.centers.dtype, copy=False)
        packed = self._packed(centers, clusters // self.k, self.factors(clusters))
        self.matrix[self.slots[clusters]] = packed

    def _packed(self, centers: np.ndarray, problems: Any, factors: np.ndarray) -> np.ndarray:
        problems = problems if self.problems > 1 else slice(1)
        values = centers if self.origins is None else centers - self.origins[problems]
        values = values * self.scales[problems, None] if self.is_scaled else values
        values = values.astype(self.dtype, copy=False)
        matrix: np.ndarray = np.empty((len(values), self.d + 2), self.dtype)
        np.multiply(values, (-2 * factors).astype(self.dtype)[:, None], out=matrix[:, :-2])
        matrix[:, -2], matrix[:, -1] = factors * squared_lengths(values), factors
        return matrix

    def search(self, tiles: DenseTiles, index: np.ndarray, earlier: np.ndarray) -> Found:
        k, d, count = self.k, self.d, len(index)
        if len(self.batch) != count:
            by_column = d <= (FEW_COLUMNS if k <= FEW_CENTERS else BINCOUNT_COLUMNS)
            self.batch = np.ones((count, d + 2), self.dtype, "F" if by_column else "C")
        if self.groups is not self._arranged:
            self._arrange()

        def pack(problems: slice, tile: slice) -> np.ndarray:
            shape = problems.stop - problems.start, -1
            rows, source = self.batch[tile].reshape(*shape, d + 2), tiles.read(index[tile])
            origins = None if self.origins is None else self.origins[problems, None]
            scales = self.scales[problems, None, None] if self.is_scaled else None
            source = source.reshape(*shape, d)
            rows[:, :, -1] = shift_and_scale(source, origins, scales, rows[:, :, :d])
            return rows

        def score(problems: slice, tile: slice) -> Found:
            rows, matrix = pack(problems, tile), self.matrix.reshape(-1, k, d + 2)[problems]
            if heads is not None:
                return _two_by_head(rows[0], heads, self.matrix)
            n = tile.stop - tile.start
            labels, best, second = best_two(
                lambda part: two_lowest(product(rows, matrix[:, part]), n, self.needs_gaps), k
            )
            if problems.stop > 1:
                labels += np.arange(problems.start * k, problems.stop * k, k).repeat(rows.shape[1])
            return labels, best, second

        if two_level := self._two_level:

            def probe(tile: slice) -> np.ndarray:
                return two_level.probes(pack(slice(0, 1), tile)[0], earlier[tile])

            probes = np.concatenate(map_tiles(probe, count, 2**18 // (d + 64)))
            return two_level.search(self.batch, self.matrix, probes, self.needs_gaps)
        heads = _heads(self.matrix, self.head, -REST_COSINE) if self.head else None
        largest = min(tile_rows(k, d), max(count // 2 + 1, THREAD_WORK // (k * (d + 32))))
        return joined(map_problems(score, self.problems, count // self.problems, largest))

    def _arrange(self) -> None:
        """Put each group's centres side by side in `matrix`."""
        groups = self._arranged = self.groups
        order, self._two_level = np.arange(self.count), None
        if groups:
            centroids = self._packed(groups.centroids, 0, np.ones(len(groups.centroids)))
            self._two_level = TwoLevel(centroids, groups.labels)
            order = self._two_level.order
        self.matrix = self.matrix[self.slots[order]]
        self.slots[order] = np.arange(self.count)

    def absorb(
        self, clusters: np.ndarray, kept: np.ndarray, places: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        if not shares.all():  # a row with no weight may have overflowed
            self.batch[shares == 0, : self.d] = 0
        added, lengths = self._batch_sums(places, shares, len(clusters)), np.ones(len(clusters))

        def move(tile: slice) -> None:
            own, sums = clusters[tile], added(tile)[:, : self.d]
            problems = own // self.k if self.problems > 1 else slice(1)
            centers = self.centers.take(own, axis=0)
            if self.origins is not None:
                centers -= self.origins[problems]
            centers *= kept[tile, None].astype(centers.dtype)
            centers += sums / self.scales[problems, None] if self.is_scaled else sums
            if self.origins is not None:
                centers += self.origins[problems]
            lengths[tile] = self.normalized(centers)
            self.place(own, centers)

        map_tiles(move, len(clusters), 2 * STREAMED_VALUES // self.d)
        return lengths

    def _batch_sums(
        self, places: np.ndarray, shares: np.ndarray, count: int
    ) -> Callable[[slice], np.ndarray]:
        """A function that gives the batch's weighted sums for a range of places."""
        if count * self.d <= STREAMED_VALUES // 2:
            rows = self.batch if self.batch.flags.c_contiguous else self.batch[:, : self.d]
            return tile_sums(rows, places, shares.astype(self.dtype)).__getitem__
        from scipy.sparse import csr_array

        order = np.argsort(places.astype(np.min_scalar_type(count)), kind="stable")
        starts = np.searchsorted(places[order], np.arange(count + 1))
        shares, rows = shares[order].astype(self.dtype), np.ascontiguousarray(self.batch)

        def sums(tile: slice) -> np.ndarray:
            bounds = starts[tile.start : tile.stop + 1]
            own = slice(bounds[0], bounds[-1])
            shape = len(bounds) - 1, len(order)
            return csr_array((shares[own], order[own], bounds - bounds[0]), shape=shape) @ rows

        return sums
