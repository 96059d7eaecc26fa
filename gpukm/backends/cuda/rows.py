"""The CUDA backend and its rows."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.cuda import cluster_measures, neighbors, plan, seeding
from gpukm.backends.cuda.lloyd import LloydQueue
from gpukm.backends.cuda.matrix import DeviceMatrix, on_device, plain_matrix, wide_copy
from gpukm.backends.cuda.pixels import CudaPixels
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.search import Search
from gpukm.backends.cuda.sources import Defines, storage_dtype
from gpukm.backends.cuda.sparse import SparseMatrix
from gpukm.backends.cuda.sums import LabelSums, label_sums
from gpukm.backends.cuda.training import CudaTable
from gpukm.backends.metric import Metric
from gpukm.backends.protocol import Backend, Block, Rows
from gpukm.backends.ranges import PairTiles, Reaches
from gpukm.backends.state import Controls, Moments, Start


class CudaBackend(Backend):
    lookahead = plan.LOOKAHEAD
    batch_values = 2**27
    stack_values = 2**29
    record_rows = 2**25

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.name = runtime, f"cuda:{runtime.index}"

    def active(self) -> Any:
        return self.runtime.active()

    def load(
        self,
        matrix: Any,
        weights: np.ndarray | None,
        metric: Metric,
        *,
        check: bool = False,
        within: Moments | None = None,
    ) -> "CudaRows":
        if arrays.is_sparse(matrix):
            return CudaRows(self, SparseMatrix(self.runtime, matrix, metric), weights)
        dense = DeviceMatrix(
            self.runtime, self._on_device(matrix), arrays.element_of(matrix), metric
        )
        if check:
            dense.bounds = dense.moments
        elif within and within.extent >= 0:  # the CPU leaves it unmeasured
            dense.bounds = within
        return CudaRows(self, dense, weights)

    def center_table(self, rows: Rows, start: Start) -> CudaTable:
        return CudaTable(self.runtime, rows, start)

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

    def from_host(self, array: np.ndarray, into: Any = None) -> Any:
        if into is not None:
            into.set(np.ascontiguousarray(array, into.dtype))
            return into
        is_fill = array.size > 1 and not any(array.strides) and array.itemsize >= 4
        if not (is_fill and (array.dtype == np.int32 or array.flat[0] == 0)):
            return self.runtime.upload(array)
        full = self.runtime.empty(array.shape, array.dtype)
        words = full.reshape(-1).view(np.int32)
        self.runtime.spread_over(
            "fill_words", {"ROW": "float64", "UNIT": 0, "OUT": "float64"}, len(words), 256,
            word=int(array.flat[0]), count=len(words), words=words,
        )()  # fmt: skip
        return full


class CudaRows(Block):
    pair_tile = 2**15

    def __init__(
        self, backend: Backend, matrix: DeviceMatrix, weights: Any, problems: int = 1
    ) -> None:
        self.backend, self.matrix, self.runtime = backend, matrix, matrix.runtime
        self.n, self.d, self.width, self.problems = matrix.n, matrix.d, matrix.width, problems
        self.metric, self.center_dtype = matrix.metric, arrays.center_dtype_for(matrix.element)
        self.device_weights = on_device(self.runtime, weights, np.float64)
        if weights is None or isinstance(weights, np.ndarray):
            self.weights = weights

    @cached_property
    def weights(self) -> np.ndarray | None:  # type: ignore[override]
        return self.device_weights.get()

    @property
    def is_weighted(self) -> bool:
        return self.device_weights is not None

    def close(self) -> None:
        del self.matrix, self.device_weights

    def zero_norm(self) -> np.ndarray:
        return self.matrix.zero_norm

    def moments(self) -> Moments:
        return self.matrix.moments

    def as_centers(self, indices: Any = None, dtype: Any = None) -> Any:
        return self.matrix.take(on_device(self.runtime, indices, np.int64), dtype or np.float64)

    def take(self, indices: Any) -> np.ndarray:
        return self.as_centers(indices).get()

    def subset(self, indices: Any, weights: Any, problems: int = 1) -> "CudaRows":
        matrix = self.matrix
        if indices is not None:
            matrix = matrix.subset(on_device(self.runtime, indices, np.int64))
        return CudaRows(self.backend, matrix, weights, problems)

    def _with_defines(self, centers: Any) -> tuple[Any, Defines]:
        """`centers` in float64 on the device, and the type for direct differences from them."""
        if isinstance(centers, np.ndarray):
            return wide_copy(self.runtime, centers), self.matrix.direct_defines(centers)
        if centers.dtype == np.float32:  # means of these rows, so within their range
            return wide_copy(self.runtime, centers), self.matrix.direct_defines(None)
        return centers, {**self.matrix.defines, "REAL": "double"}

    def search(self, centers: Any) -> Search:
        return Search(self.matrix, *self._with_defines(centers), self.problems)

    def nearest(self, centers: Any) -> Any:
        return self.search(centers).once()

    def label(self, centers: Any) -> tuple[Any, np.ndarray]:
        search = self.search(centers)
        return search.once(), self.totals(search.centers, search.labels)

    def residuals(self, centers: Any, labels: Any, earlier: Any = None) -> Any:
        if isinstance(centers, np.ndarray) or centers.dtype != np.float64:
            centers = wide_copy(self.runtime, centers)
        return self.matrix.measure(centers, on_device(self.runtime, labels, np.int32), earlier)

    def sums(self, labels: Any, k: int, listed: Any = None, values: Any = None) -> Any:
        matrix = self.matrix if values is None else plain_matrix(self.runtime, values)
        labels = on_device(self.runtime, labels, np.int32)
        if listed is None:
            sums, launches = label_sums(matrix, self.device_weights, labels, k)
        else:
            by_label = LabelSums(matrix, self.device_weights, labels, k, listed=listed)
            sums, launches = by_label.sums, by_label.launches
        run(launches)
        return sums

    def distances(self, centers: np.ndarray, dtype: np.dtype) -> Any:
        direct = self.matrix.direct_defines(centers)
        if dtype == np.float64:
            direct["REAL"] = "double"
        table = self.runtime.empty((self.n, len(centers)), dtype)
        self.matrix.tabulate(
            self.runtime.upload(centers, np.float64), direct, table, None, by_center=False
        )
        return table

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
        return cluster_measures.medians(
            self.matrix, self.device_weights, on_device(self.runtime, labels, np.int32), previous
        )

    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        if isinstance(self.matrix, SparseMatrix):
            return self.matrix.mean_distances_on_host(order, sizes)
        return cluster_measures.mean_distances(self.matrix, order, sizes)

    def draw(self, values: Any, fractions: np.ndarray, mix: Any = None) -> tuple[Any, Any]:
        return seeding.draw(
            self.runtime, values, self.device_weights, self.length, self.problems, fractions, mix
        )

    def choose_seeds(
        self,
        nearest: Any,
        proposals: Any,
        uniforms: np.ndarray,
        wanted: int,
        trials: int,
        sample: Any,
    ) -> np.ndarray:
        return seeding.choose(
            self.matrix, self.device_weights, nearest, proposals, uniforms, wanted, trials, sample
        )

    def lowered(self, nearest: Any, seeds: np.ndarray) -> Any:
        centers, direct = self.as_centers(seeds.ravel()), self.matrix.direct_defines(None)
        labels = Search(self.matrix, centers, direct, self.problems).once()
        return self.matrix.measure(centers, labels, nearest)

    def lloyd_queue(self, centers: Any, controls: Controls) -> LloydQueue:
        if not isinstance(centers, np.ndarray) and centers.dtype == np.float64:
            centers = wide_copy(self.runtime, centers)  # the queue moves them in place
        return LloydQueue(self, self.search(centers), self.device_weights, controls)
