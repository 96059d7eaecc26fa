"""The CUDA backend and its rows."""

import sys
from functools import cached_property
from typing import Any

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.cuda import (
    ahead,
    cluster_measures,
    neighbors,
    plan,
    prediction,
    seeding,
    small_problems,
)
from gpukm.backends.cuda.draws import Masses
from gpukm.backends.cuda.lloyd import LloydQueue
from gpukm.backends.cuda.matrix import DeviceMatrix, on_device, plain_matrix, ramp_labels, wide_copy
from gpukm.backends.cuda.pixels import CudaPixels
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.search import Search
from gpukm.backends.cuda.sources import Defines, storage_dtype
from gpukm.backends.cuda.sparse import SparseMatrix
from gpukm.backends.cuda.sums import LabelSums, label_sums
from gpukm.backends.cuda.training import CudaTable
from gpukm.backends.cuda.transfers import Fill
from gpukm.backends.metric import Metric
from gpukm.backends.protocol import Backend, Block, Rows
from gpukm.backends.ranges import PairTiles, Reaches
from gpukm.backends.state import Controls, FittedStack, Moments, SmallFit, Start, Strata


class CudaBackend(Backend):
    lookahead = plan.LOOKAHEAD
    batch_values = 2**27
    stack_values = 2**29
    record_rows = 2**25
    table_entries = 2**26
    parallel_stacks = 1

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
            ahead.for_labelling(dense)
            dense.bounds = dense.moments
        elif within and within.extent >= 0:  # the CPU leaves it unmeasured
            dense.bounds = within
        return CudaRows(self, dense, weights)

    def center_table(self, rows: Rows, start: Start) -> CudaTable:
        return CudaTable(self.runtime, rows, start)

    def stage(self, shape: tuple[int, int], dtype: np.dtype, fill: Fill) -> Any:
        if dtype != arrays.BFLOAT16:
            return self.runtime.upload_beside(shape, dtype, fill)
        return super().stage(shape, dtype, fill)  # CuPy could not carry this type's name along

    def nearest_few(self, matrix: Any, centers: np.ndarray, metric: Metric) -> Any:
        runtime, n, is_on_device = self.runtime, len(matrix), arrays.gpu_of(matrix) is not None
        if n > plan.FEW_ROWS or n * max(centers.shape) > plan.FEW_DISTANCES:
            return None
        with runtime.active(is_on_device):
            rows, kept = self.load(matrix, None, metric), prediction.kept_centers
            labels = prediction.nearest_few(
                rows.matrix, kept(runtime, centers, metric), centers.dtype
            )
            on_host = runtime.download(labels)
        return None if on_host.min() < 0 else labels if is_on_device else on_host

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
                self.runtime.follow_every_stream()  # a reshape may have queued a copy
                array = cupy.from_dlpack(bits.__dlpack__(stream=-1))
        return cupy.ascontiguousarray(array).view(storage_dtype(element))

    def to_host(self, array: Any) -> np.ndarray:
        is_on_host = isinstance(array, np.ndarray)  # as streamed results are
        return array if is_on_host else self.runtime.download(array)

    def fetch(self, *results: Any) -> list[np.ndarray]:
        if any(isinstance(result, np.ndarray) for result in results):
            return super().fetch(*results)
        return self.runtime.download_all(list(results))

    def copy_rows(self, array: Any, rows: np.ndarray, into: Any = None, places: Any = None) -> Any:
        if not len(rows):
            return array[:0] if into is None else into
        listed, places = (on_device(self.runtime, own, np.int64) for own in (rows, places))
        return plain_matrix(self.runtime, array).copy(listed, into, places)

    def from_host(self, array: np.ndarray, into: Any = None) -> Any:
        runtime = self.runtime
        if into is not None:
            return runtime.write(into, array)
        is_fill = array.size > 1 and not any(array.strides)
        if is_fill and array.flat[0] == 0:
            return runtime.zeros(array.shape, array.dtype)
        if not (is_fill and array.dtype == np.int32):
            return runtime.upload(array)
        full = runtime.empty(array.shape, np.int32)
        ramp_labels(runtime, full.reshape(-1), 1, 0, int(array.flat[0]))()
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

    def problem_labels(self) -> Any:
        labels = self.runtime.empty(self.n, np.int32)
        if self.problems == 1:
            return self.runtime.clear(labels)
        ramp_labels(self.runtime, labels, self.length, 1, 0)()
        return labels

    def unstacked(self, labels: Any, k: int) -> Any:
        if self.problems > 1:
            ramp_labels(self.runtime, labels, self.length, -k)()
        return labels.reshape(self.problems, -1)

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
        centers = self.runtime.upload(centers, np.float64)
        run(self.matrix.tabulating(centers, direct, table, None, by_center=False, as_reported=True))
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

    def draw(self, values: Any, fractions: Any, mix: Any = None) -> tuple[Any, Any]:
        shape = self.length, self.problems
        return Masses(self.runtime, values, self.device_weights, *shape, mix).draw(fractions)

    def draw_strata(self, values: Any, strata: Strata, mix: Any = None) -> tuple[Any, Any]:
        return self.draw(values, strata, mix)  # the card works out the fractions

    def choose_seeds(
        self,
        nearest: Any,
        proposals: Any,
        uniforms: np.ndarray,
        wanted: int,
        trials: int,
        sample: Any,
    ) -> np.ndarray:
        uniforms = self.runtime.upload(uniforms)
        choice = seeding.Choice(
            self.matrix, self.device_weights, nearest, proposals, uniforms, wanted, trials, sample
        )
        run(choice.launches)
        return choice.fresh.get()

    def expect_training(self, has_groups: bool) -> None:
        ahead.for_training(self.matrix, has_groups)

    def seed_queue(self, fractions: np.ndarray, k: int) -> seeding.SeedQueue:
        return seeding.SeedQueue(self.matrix, self.device_weights, fractions, k)

    def small_fits(self, fit: SmallFit) -> FittedStack | None:
        return small_problems.solve(self.matrix, self.device_weights, self.problems, fit)

    def lloyd_queue(self, centers: Any, controls: Controls) -> LloydQueue:
        if not isinstance(centers, np.ndarray) and centers.dtype == np.float64:
            centers = wide_copy(self.runtime, centers)  # the queue moves them in place
        return LloydQueue(self, self.search(centers), self.device_weights, controls)
