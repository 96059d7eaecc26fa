"""The CUDA backend and its rows."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.cuda import cluster_measures, neighbors, plan
from gpukm.backends.cuda.lloyd import CudaLloyd
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.pixels import CudaPixels
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.search import Search
from gpukm.backends.cuda.seeding import CudaPotential
from gpukm.backends.cuda.sources import Defines, storage_dtype
from gpukm.backends.cuda.sparse import SparseMatrix
from gpukm.backends.cuda.stack import CudaStack
from gpukm.backends.cuda.sums import chunk_prefix, label_sums
from gpukm.backends.cuda.training import CudaTrainer
from gpukm.backends.metric import EUCLIDEAN, Metric
from gpukm.backends.one_block import OneBlock
from gpukm.backends.protocol import POWER_STEPS, Backend, Spread, Start
from gpukm.backends.ranges import PairTiles, Reaches


class CudaBackend:
    lookahead = plan.LOOKAHEAD
    batch_values = 2**27
    group_size = 96  # most groups then fit one tile of 128

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.name = runtime, f"cuda:{runtime.index}"

    def active(self) -> Any:
        return self.runtime.active()

    def load(self, matrix: Any, weights: np.ndarray | None, metric: Metric) -> "CudaRows":
        if arrays.is_sparse(matrix):
            return CudaRows(self, SparseMatrix(self.runtime, matrix, metric), weights)
        dense = DeviceMatrix(
            self.runtime, self._on_device(matrix), arrays.element_of(matrix), metric
        )
        return CudaRows(self, dense, weights)

    def stage(
        self, shape: tuple[int, int], dtype: np.dtype, fill: Callable[[np.ndarray], Any]
    ) -> Any:
        if dtype != arrays.BFLOAT16:
            return self.runtime.upload_beside(shape, dtype, fill)
        block = np.empty(shape, dtype)  # CuPy could not carry this type's name along
        fill(block)
        return block

    def usable_bytes(self) -> int:
        return self.runtime.free_bytes() * 4 // 5

    def load_pixels(self, images: list[Any], space: Any) -> CudaPixels:
        return CudaPixels(self.runtime, images, space, self._on_device)

    def _on_device(self, array: Any) -> Any:
        """A contiguous CuPy array, which is the caller's own memory if it can be."""
        cupy, element = self.runtime.cupy, arrays.element_of(array)
        if arrays.gpu_of(array) != self.runtime.index:
            host = arrays.as_numpy(array)
            return self.runtime.upload(host["bfloat16"] if element == "bfloat16" else host)
        if arrays.is_torch(array):
            torch = sys.modules["torch"]
            with torch.cuda.device(array.device):  # torch keeps a current device of its own
                bits = arrays.torch_bits(array)
                torch.cuda.current_stream().synchronize()  # a reshape may have queued a copy
                array = cupy.from_dlpack(bits.__dlpack__(stream=-1))
        return cupy.ascontiguousarray(array).view(storage_dtype(element))

    def to_host(self, array: Any) -> np.ndarray:
        return array if isinstance(array, np.ndarray) else array.get()  # streamed results

    def from_host(self, array: np.ndarray) -> Any:
        return self.runtime.upload(array)


class CudaRows(OneBlock):
    pair_tile = 2**15

    def __init__(self, backend: Backend, matrix: DeviceMatrix, weights: np.ndarray | None) -> None:
        self.backend, self.matrix, self.weights = backend, matrix, weights
        self.runtime, self.n, self.d, self.metric = (
            matrix.runtime,
            matrix.n,
            matrix.d,
            matrix.metric,
        )
        self.width = matrix.width
        self.center_dtype = arrays.center_dtype_for(matrix.element)
        self.device_weights = None if weights is None else self.runtime.upload(weights)

    def close(self) -> None:
        del self.matrix, self.device_weights

    def first_bad_row(self) -> int | None:
        return self.matrix.survey.first_bad_row

    def zero_norm(self) -> np.ndarray:
        affine = self.matrix.affine
        return np.empty(0, np.intp) if affine is None else np.flatnonzero(affine.get()[:, 1] == 0)

    def reweighted(self, weights: np.ndarray) -> "CudaRows":
        return CudaRows(self.backend, self.matrix, weights)

    def spread(self) -> Spread:
        return self.matrix.survey.spread

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.as_centers(indices).get()

    def subset(self, indices: np.ndarray, weights: np.ndarray | None) -> "CudaRows":
        return CudaRows(self.backend, self.matrix.subset(indices), weights)

    def wrap(self, values: Any) -> "CudaRows":
        """A device array of float64 as Euclidean rows on the same backend."""
        return CudaRows(
            self.backend, DeviceMatrix(self.runtime, values, "float64", EUCLIDEAN), None
        )

    def search(self, centers: np.ndarray) -> Search:
        return Search(self.matrix, *self._with_defines(centers))

    def nearest(self, centers: np.ndarray) -> Any:
        return self.search(centers).once()

    def residuals(self, centers: np.ndarray, labels: Any) -> Any:
        return self.matrix.measure(self.runtime.upload(centers, np.float64), labels)

    def total(self, values: Any) -> float:
        return float(chunk_prefix(self.runtime, values, self.device_weights, self.n)[-1:].get()[0])

    def sums(self, labels: Any, k: int) -> np.ndarray:
        sums, launches = label_sums(self.matrix, self.device_weights, labels, k)
        run(launches)
        return sums.get()

    def distances(self, centers: np.ndarray, dtype: np.dtype) -> Any:
        direct = self.matrix.direct_defines(centers)
        if dtype == np.float64:
            direct["REAL"] = "double"
        table = self.runtime.empty((self.n, len(centers)), dtype)
        self.matrix.tabulate(
            self.runtime.upload(centers, np.float64), direct, table, None, by_center=False
        )
        return table

    def as_centers(self, indices: np.ndarray) -> Any:
        return self.matrix.take(self.runtime.upload(indices, np.int64))

    def _with_defines(self, centers: Any) -> tuple[Any, Defines]:
        if not isinstance(centers, np.ndarray):  # the values are unknown, so float32 may not do
            return centers, {**self.matrix.defines, "REAL": "double"}
        return self.runtime.upload(centers, np.float64), self.matrix.direct_defines(centers)

    def top_k(
        self, centers: Any, count: int, offsets: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return neighbors.top_k(self.matrix, *self._with_defines(centers), count, offsets)

    def range_search(
        self, centers: Any, reaches: Reaches, most: int, only: PairTiles | None = None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        return neighbors.range_search(
            self.matrix, *self._with_defines(centers), reaches, most, only
        )

    def medians(self, labels: Any, previous: np.ndarray) -> np.ndarray:
        return cluster_measures.medians(self.matrix, self.device_weights, labels, previous)

    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        if isinstance(self.matrix, SparseMatrix):
            return self.matrix.mean_distances_on_host(order, sizes)
        return cluster_measures.mean_distances(self.matrix, order, sizes)

    def project(self, members: np.ndarray, weights: np.ndarray, guess: np.ndarray) -> np.ndarray:
        runtime, (count, size) = self.runtime, members.shape
        places = runtime.upload(guess)
        runtime.bind(
            "project_sets", self.matrix.defines, count, 256,
            **self.matrix.arguments, members=runtime.upload(members), size=size,
            weights=runtime.upload(weights), scale=self.spread().scale, steps=POWER_STEPS,
            axes=runtime.empty((count, self.d)), places=places,
        )()  # fmt: skip
        return places.get()

    def start_lloyd(self, centers: np.ndarray, tolerance: float, stride: float) -> CudaLloyd:
        return CudaLloyd(self, centers, tolerance, stride)

    def start_training(self, start: Start) -> CudaTrainer:
        return CudaTrainer(self, start)

    def start_seeding(self) -> CudaPotential:
        return CudaPotential(self)

    def stacked(self, count: int) -> CudaStack:
        return CudaStack(self, count)
