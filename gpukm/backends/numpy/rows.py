"""The NumPy backend and its rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpukm.backends import host_memory
from gpukm.backends.arrays import as_numpy, center_dtype_for, element_of, is_sparse
from gpukm.backends.metric import Metric
from gpukm.backends.numpy import cluster_measures, neighbors
from gpukm.backends.numpy.axes import project
from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.distances import distance_tile
from gpukm.backends.numpy.lloyd import NumpyLloyd
from gpukm.backends.numpy.manhattan import ManhattanTiles
from gpukm.backends.numpy.pixels import NumpyPixels
from gpukm.backends.numpy.prepared import PreparedRows, scorer_for_one_use
from gpukm.backends.numpy.range_search import range_search
from gpukm.backends.numpy.search import nearest
from gpukm.backends.numpy.seeding import NumpyPotential
from gpukm.backends.numpy.sparse import SparseTiles
from gpukm.backends.numpy.stack import NumpyStack
from gpukm.backends.numpy.sums import sums_by_label
from gpukm.backends.numpy.threads import CORES, map_tiles
from gpukm.backends.numpy.training import NumpyTrainer
from gpukm.backends.one_block import OneBlock
from gpukm.backends.protocol import Backend, Spread, Start
from gpukm.backends.ranges import PairTiles, Reaches


class NumpyBackend:
    name = "cpu"
    lookahead = 1
    batch_values = 2**23
    group_size = 64

    @contextmanager
    def active(self) -> Iterator[None]:
        # The filter overflows on purpose: a NaN or infinite bound sends a row to the re-check.
        with CORES.borrow(), np.errstate(all="ignore"):
            yield

    def load(self, matrix: Any, weights: np.ndarray | None, metric: Metric) -> "NumpyRows":
        if is_sparse(matrix):
            return NumpyRows(self, SparseTiles(matrix, metric), weights, metric)
        kind = ManhattanTiles if metric.power == 1 else DenseTiles
        return NumpyRows(self, kind(as_numpy(matrix), metric), weights, metric)

    def stage(
        self, shape: tuple[int, int], dtype: np.dtype, fill: Callable[[np.ndarray], Any]
    ) -> Any:
        block = np.empty(shape, dtype)
        fill(block)
        return block.astype(np.float32) if dtype == np.float16 else block  # slow, so done only once

    def usable_bytes(self) -> int:
        return host_memory.available_bytes() // 2

    def load_pixels(self, images: list[Any], space: Any) -> NumpyPixels:
        return NumpyPixels([as_numpy(frames) for frames in images], space)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def from_host(self, array: np.ndarray) -> np.ndarray:
        return array


class NumpyRows(OneBlock):
    def __init__(
        self, backend: Backend, tiles: DenseTiles, weights: np.ndarray | None, metric: Metric
    ) -> None:
        self.backend, self.tiles, self.weights, self.metric = backend, tiles, weights, metric
        self.n, self.d, self.width = tiles.n, tiles.d, tiles.width
        self.center_dtype = center_dtype_for(element_of(tiles.matrix))
        self._spread: Spread | None = None
        self._prepared: list[PreparedRows | None] = []

    def close(self) -> None:
        del self.tiles, self._prepared

    def first_bad_row(self) -> int | None:
        found = map_tiles(self.tiles.first_bad_row, self.n, 2**19 // self.tiles.width)
        return next((row for row in found if row is not None), None)

    def zero_norm(self) -> np.ndarray:
        affine = self.tiles.affine
        return np.empty(0, np.intp) if affine is None else np.flatnonzero(affine[:, 1] == 0)

    def reweighted(self, weights: np.ndarray) -> "NumpyRows":
        return NumpyRows(self.backend, self.tiles, weights, self.metric)

    def spread(self) -> Spread:
        if self._spread is None:
            mean, scatter = self.tiles.moments()
            self._spread = Spread(mean, max(scatter, 0.0) / self.d)
        return self._spread

    def prepared(self, centers: np.ndarray) -> PreparedRows | None:
        """For Lloyd, which scores the rows many times."""
        if not self._prepared:
            self._prepared.append(PreparedRows.of(self.tiles, self.spread()))
        is_rounded = centers.dtype == np.float32 or self.tiles.affine is not None
        return self._prepared[0] if is_rounded or self.center_dtype == np.float64 else None

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.tiles.dense(indices)

    def as_centers(self, indices: np.ndarray) -> np.ndarray:
        """These rows, in the narrowest float type that holds them exactly."""
        if self.tiles.is_sparse or self.metric.is_unit:
            return self.take(indices)
        return self.tiles.read(indices).astype(self.center_dtype, order="C", copy=False)

    def subset(self, indices: np.ndarray, weights: np.ndarray | None) -> "NumpyRows":
        tiles = type(self.tiles)(self.tiles.stored(indices), self.metric)
        return NumpyRows(self.backend, tiles, weights, self.metric)

    def nearest(self, centers: np.ndarray) -> np.ndarray:
        return nearest(self.tiles, centers)

    def residuals(self, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.tiles.pair_distances(None, centers, labels)

    def total(self, values: np.ndarray) -> float:
        return float((values if self.weights is None else values * self.weights).sum())

    def sums(self, labels: np.ndarray, k: int) -> np.ndarray:
        return sums_by_label(self.tiles, None, labels, self.weights, k)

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

    @property
    def pair_tile(self) -> int:
        return 2**16 if neighbors.suits_tree(self.tiles) else 2**12

    def range_search(
        self, centers: np.ndarray, reaches: Reaches, most: int, only: PairTiles | None = None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        return range_search(self.tiles, centers, reaches, most, only)

    def medians(self, labels: np.ndarray, previous: np.ndarray) -> np.ndarray:
        return cluster_measures.medians(self.tiles, self.weights, labels, previous)

    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return cluster_measures.mean_distances(self, order, sizes)

    def project(self, members: np.ndarray, weights: np.ndarray, guess: np.ndarray) -> np.ndarray:
        return project(self.tiles, self.spread().scale, members, weights, guess)

    def start_lloyd(self, centers: np.ndarray, tolerance: float, stride: float) -> NumpyLloyd:
        return NumpyLloyd(self, centers, stride)  # nothing is queued, so nothing needs halting

    def start_training(self, start: Start) -> NumpyTrainer:
        return NumpyTrainer(self, start)

    def start_seeding(self) -> NumpyPotential:
        return NumpyPotential(self)

    def stacked(self, count: int) -> NumpyStack:
        return NumpyStack(self, count)
