"""The NumPy backend and its rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from gpukm.backends import host_memory
from gpukm.backends.arrays import as_dense, as_numpy, center_dtype_for, element_of, is_sparse
from gpukm.backends.metric import Metric
from gpukm.backends.numpy import cluster_measures, neighbors, seeding
from gpukm.backends.numpy.dense import DenseTiles, widened
from gpukm.backends.numpy.dense_table import DenseTable
from gpukm.backends.numpy.distances import distance_tile
from gpukm.backends.numpy.lloyd import PrunedSums, StackSums
from gpukm.backends.numpy.manhattan import ManhattanTiles
from gpukm.backends.numpy.pixels import NumpyPixels
from gpukm.backends.numpy.prepared import PreparedRows, scorer_for_one_use
from gpukm.backends.numpy.projected import CompactTiles, ProjectedTiles
from gpukm.backends.numpy.pruning import Labelling
from gpukm.backends.numpy.range_search import range_search
from gpukm.backends.numpy.search import nearest
from gpukm.backends.numpy.sparse import SparseTiles
from gpukm.backends.numpy.sparse_table import SparseTable
from gpukm.backends.numpy.stack import PackedStack
from gpukm.backends.numpy.sums import sums_by_label, totals_by_label
from gpukm.backends.numpy.threads import CORES, map_tiles
from gpukm.backends.protocol import Backend, Block, CenterTable, LloydSums, Rows
from gpukm.backends.ranges import PairTiles, Reaches
from gpukm.backends.state import Moments, Projection, Start
from gpukm.errors import BadRow

# Up to this width, storing every residual before adding them up is a good part of the work.
STRIPED_COLUMNS = 16


class NumpyBackend(Backend):
    name = "cpu"
    lookahead = 1
    batch_values = 2**23
    stack_values = 2**22
    record_rows = 2**20

    @contextmanager
    def active(self) -> Iterator[None]:
        # The filter overflows on purpose: a NaN or infinite bound sends a row to the re-check.
        with CORES.borrow(), np.errstate(all="ignore"):
            yield

    def load(
        self,
        matrix: Any,
        weights: np.ndarray | None,
        metric: Metric,
        *,
        check: bool = False,
        within: Moments | None = None,
    ) -> "NumpyRows":
        kind = (
            SparseTiles
            if is_sparse(matrix)
            else ManhattanTiles
            if metric.power == 1
            else DenseTiles
        )
        tiles = kind(matrix if kind.is_sparse else as_numpy(matrix), metric)
        if check and (row := tiles.checked()) is not None:
            raise BadRow(row, as_dense(matrix[row : row + 1])[0])
        return NumpyRows(self, tiles, weights, metric)

    def center_table(self, rows: Rows, start: Start) -> CenterTable:
        is_sparse = isinstance(rows, NumpyRows) and rows.tiles.is_sparse
        return SparseTable(rows, start) if is_sparse else DenseTable(rows, start)

    def each(self, work: Callable[[int], Any], count: int) -> None:
        map_tiles(lambda job: work(job.start), count, 1)

    def stage(
        self, shape: tuple[int, int], dtype: np.dtype, fill: Callable[[np.ndarray, int], Any]
    ) -> Any:
        block = super().stage(shape, dtype, fill)
        return widened(block) if dtype == np.float16 else block  # slow, so done only once

    def usable_bytes(self) -> int:
        return host_memory.available_bytes() // 2

    def load_pixels(self, images: list[Any], space: Any) -> NumpyPixels:
        return NumpyPixels([as_numpy(frames) for frames in images], space)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def from_host(self, array: np.ndarray, into: Any = None) -> np.ndarray:
        if into is None:
            return array if array.flags.writeable else array.copy()
        into[...] = array
        return into


class NumpyRows(Block):
    def __init__(
        self, backend: Backend, tiles: DenseTiles, weights: Any, metric: Metric, problems: int = 1
    ) -> None:
        self.backend, self.tiles, self.weights, self.metric = backend, tiles, weights, metric
        self.n, self.d, self.width, self.problems = tiles.n, tiles.d, tiles.width, problems
        self.center_dtype = center_dtype_for(element_of(tiles.matrix))
        self.pair_tile = 2**16 if neighbors.suits_tree(tiles) else 2**12

    def zero_norm(self) -> np.ndarray:
        affine = self.tiles.affine
        return np.empty(0, np.intp) if affine is None else np.flatnonzero(affine[:, 1] == 0)

    def moments(self) -> Moments:
        return self.tiles.moments

    @cached_property
    def _prepared(self) -> PreparedRows | None:
        return PreparedRows.of(self.tiles, self.moments())

    @cached_property
    def _stack(self) -> PackedStack:
        rows = self.tiles.read(slice(0, self.n)).reshape(self.problems, -1, self.d)
        return PackedStack(rows, self.center_dtype)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.tiles.dense(indices)

    def as_centers(self, indices: Any = None, dtype: Any = None) -> np.ndarray:
        index = slice(0, self.n) if indices is None else indices
        if self.tiles.is_sparse or self.metric.is_unit:
            return self.tiles.dense(index).astype(dtype or np.float64, copy=False)
        rows = self.tiles.read(index)
        return rows.astype(dtype or self.center_dtype, order="C", copy=indices is None)

    def subset(self, indices: Any, weights: Any, problems: int = 1) -> "NumpyRows":
        tiles = self.tiles if indices is None else self.tiles.subset(indices)
        return NumpyRows(self.backend, tiles, weights, self.metric, problems)

    def projected(self, projection: Projection, is_kept: bool = False) -> "NumpyRows":
        if is_kept:
            return compact_copy(self, projection)
        tiles = ProjectedTiles(self.tiles, projection)
        return NumpyRows(self.backend, tiles, self.weights, self.metric)

    def nearest(self, centers: np.ndarray) -> np.ndarray:
        return self._stack.nearest(centers) if self.problems > 1 else nearest(self.tiles, centers)

    def residuals(self, centers: np.ndarray, labels: np.ndarray, earlier: Any = None) -> np.ndarray:
        distances = self.tiles.pair_distances(None, centers, labels)
        return distances if earlier is None else np.minimum(earlier, distances, out=earlier)

    def sums(
        self, labels: np.ndarray, k: int, listed: Any = None, values: Any = None
    ) -> np.ndarray:
        weights = self.weights
        if values is None:
            weights = weights if weights is None or listed is None else weights[listed]
            return sums_by_label(self.tiles, listed, labels, weights, k)
        return totals_by_label(values.__getitem__, labels, weights, k)

    def totals(self, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if self.tiles.is_sparse or self.d > STRIPED_COLUMNS:
            return super().totals(centers, labels)

        def residuals(stripe: slice) -> np.ndarray:
            return self.tiles.pair_distances(stripe, centers, labels[stripe])

        return totals_by_label(residuals, labels, self.weights, len(centers))

    def distances(self, centers: np.ndarray, dtype: np.dtype) -> np.ndarray:
        scorer = scorer_for_one_use(self.tiles, centers, np.float64)
        tolerance = 2.0**-24 if dtype == np.float32 else 2.0**-32
        result = np.empty((self.n, len(centers)), dtype)

        def fill(tile: slice) -> None:
            squared = distance_tile(self.tiles, tile, centers, scorer, tolerance)
            self.tiles.with_right_angles(squared, tile)
            result[tile] = self.metric.distances(squared, scorer.unit)

        map_tiles(fill, self.n, max(128, 2**19 // (len(centers) + self.tiles.width)))
        return result

    def top_k(
        self, centers: np.ndarray, count: int, offsets: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return neighbors.top_k(self.tiles, centers, count, offsets)

    def range_search(
        self, centers: np.ndarray, reaches: Reaches, most: int, only: PairTiles | None = None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        return range_search(self.tiles, centers, reaches, most, only)

    def medians(self, labels: np.ndarray, previous: np.ndarray) -> np.ndarray:
        return cluster_measures.medians(self.tiles, self.weights, labels, previous)

    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return cluster_measures.mean_distances(self, self.tiles, order, sizes)

    def draw(self, values: Any, fractions: np.ndarray, mix: Any = None) -> tuple[Any, Any]:
        values = np.ones(self.n) if values is None else values
        return seeding.draw(values.reshape(self.problems, -1), self.weights, fractions, mix)

    def choose_seeds(
        self,
        nearest: np.ndarray,
        proposals: np.ndarray,
        uniforms: np.ndarray,
        wanted: int,
        trials: int,
        sample: tuple[np.ndarray, np.ndarray] | None,
    ) -> np.ndarray:
        count = self.problems
        own = np.ones(len(proposals)) if self.weights is None else self.weights[proposals]
        uniforms = np.where(own.reshape(count, -1) > 0, uniforms, 2)  # drawn from no mass at all
        judges, weights = sample or (np.arange(self.n * (trials > 1)), self.weights)
        weights = np.ones(len(judges)) if weights is None else weights[: len(judges)]
        if sample:
            first, last = (judges.searchsorted(proposals, side) for side in ("left", "right"))
            own -= (last - first) * weights.take(first, mode="clip")
        targets, weights = (
            np.hstack([part.reshape(count, -1) for part in parts])
            for parts in ((proposals, judges), (own * bool(sample), weights))
        )
        pending = nearest.take(targets)
        units: Any
        if count == 1:
            centers = self.as_centers(proposals)
            table, units = seeding.distance_table(self.tiles, centers, targets[0], pending[0])
        else:
            local, units = targets % self.length, self._stack.scales[:, 0] ** -2
            table = self._stack.distances(local[:, : uniforms.shape[1]], local, seeding.TOLERANCE)
        weights /= np.abs(weights).max(axis=1, keepdims=True, initial=1e-300)
        pending, weights = (pending / units).astype(table.dtype), weights.astype(table.dtype)
        chosen = seeding.choose(table, pending, uniforms, weights, wanted, trials)
        return np.where(chosen < 0, -1, proposals[chosen])

    def lowered(self, nearest: Any, seeds: np.ndarray) -> np.ndarray:
        nearest = np.full(self.n, np.inf) if nearest is None else nearest
        if self.problems == 1:
            seeding.lower(self.tiles, nearest, self.as_centers(seeds[0]))
            return nearest
        table = self._stack.distances(seeds % self.length, None, seeding.TOLERANCE)
        return np.minimum(nearest, (table.min(axis=1) / self._stack.scales[:, 0] ** 2).ravel())

    def lloyd_sums(self, centers: np.ndarray) -> LloydSums:
        if self.problems > 1:
            return StackSums(self, self._stack)
        is_rounded = centers.dtype == np.float32 or self.tiles.affine is not None
        prepared = self._prepared if is_rounded or self.center_dtype == np.float64 else None
        return PrunedSums(self, Labelling(self.tiles, centers, prepared))


def compact_copy(rows: Rows, projection: Projection) -> NumpyRows:
    """`Rows.projected`, for rows whose blocks are all in this process."""
    kept = CompactTiles(rows.n, projection.axes.shape[1])

    def fill(block: Any, first: int) -> tuple[()]:
        kept.fill(ProjectedTiles(block.tiles, projection), first)
        return ()

    rows.map_reduce(fill)
    return NumpyRows(rows.backend, kept, rows.weights, rows.metric)
