"""A CSR matrix on the device, in the layout that rows.cuh describes."""

from functools import cached_property
from typing import Any

import numpy as np

from gpukm.backends.arrays import element_of
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.plan import WARP, ceil_div
from gpukm.backends.cuda.runtime import UPLOAD_BYTES, Launch, Runtime
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.metric import Metric
from gpukm.backends.numpy.rows import NumpyBackend
from gpukm.backends.state import Moments


class SparseMatrix(DeviceMatrix):
    """SciPy's matrix stays on the host as well, where the checks and row lengths are worked out."""

    is_sparse = True

    def __init__(self, runtime: Runtime, matrix: Any, metric: Metric) -> None:
        self.runtime, self.metric, self.element = runtime, metric, element_of(matrix)
        with NumpyBackend().active():
            self._host = NumpyBackend().load(matrix, None, metric, check=True)
        self.n, self.d, self.width = self._host.n, self._host.d, self._host.width
        affine = self._host.tiles.affine
        self.affine = None if affine is None else runtime.upload(affine)
        self.defines = {"ROW": "sparse", "UNIT": int(affine is not None)}
        self._own_defines = {**self.defines, "OUT": "float64"}

        first = self.n + 1
        self.values = runtime.empty(first + 2 * matrix.nnz, np.int64)
        self.values[:first].set(first + 2 * matrix.indptr.astype(np.int64))
        for start in range(0, matrix.nnz, UPLOAD_BYTES // 16):
            stop = min(start + UPLOAD_BYTES // 16, matrix.nnz)
            bits = matrix.data[start:stop].astype(np.float64).view(np.int64)
            entries = np.column_stack([matrix.indices[start:stop], bits])
            self.values[first + 2 * start : first + 2 * stop].set(entries.ravel())

    @cached_property
    def _measured(self) -> tuple[Moments, bool]:
        with NumpyBackend().active():
            return self._host.moments(), len(self._host.zero_norm()) > 0

    def direct_defines(self, centers: np.ndarray | None) -> dict[str, str | int]:
        return {**self.defines, "REAL": "double"}

    def _summarized(
        self, kernel: str, defines: Defines, threads: int, arguments: dict[str, Any]
    ) -> list[Launch]:
        """`kernel`, after the one that works out the centres' summaries for it."""
        runtime, centers = self.runtime, arguments["centers"]
        summaries = runtime.empty((len(centers), 2))
        summarize = runtime.spread_over(
            "summarize_centers", self._own_defines, len(centers), WARP,
            centers=centers, k=len(centers), d=self.d, summaries=summaries,
            halt=arguments.get("halt"),
        )  # fmt: skip
        return [
            summarize,
            runtime.spread_over(kernel, defines, threads, 128, summaries=summaries, **arguments),
        ]

    def _measuring(self, **arguments: Any) -> list[Launch]:
        if arguments["labels"] is None:  # sparse rows are never stacked
            arguments["labels"] = self.runtime.zeros(self.n, np.int32)
        return self._summarized("sparse_residuals", self._own_defines, self.n, arguments)

    def _tabulating(self, defines: Defines, problems: int, **arguments: Any) -> list[Launch]:
        own = {**self.defines, "OUT": defines["OUT"]}
        arguments["as_reported"] = defines["REPORTED"]
        return self._summarized("sparse_table", own, arguments["count"] * arguments["k"], arguments)

    def sum_spans(self, n: int, k: int, peaks: Any, **arguments: Any) -> Launch:
        spans = ceil_div(n, arguments["span_rows"])
        return self.runtime.bind(
            "sum_sparse_spans", self._own_defines, spans, 128, n=n, **self.arguments, **arguments
        )

    def score_batch(self, direct: Defines, problems: int = 1, **arguments: Any) -> list[Launch]:
        arguments = {"halt": None, **self.arguments, **arguments}
        return self._summarized(
            "nearest_sparse", self._own_defines, arguments["count"] * WARP, arguments
        )

    def mean_distances_on_host(self, order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """For a report's sample. The silhouette's kernel would walk every column."""
        with NumpyBackend().active():
            return self._host.mean_distances(order, sizes)

    def subset(self, listed: Any) -> "SparseMatrix":
        return SparseMatrix(self.runtime, self._host.tiles.stored(listed.get()), self.metric)
