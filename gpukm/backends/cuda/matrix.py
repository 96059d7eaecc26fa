"""A dense matrix on the device, and the kernels that read it directly."""

from functools import cached_property
from typing import Any

import numpy as np

from gpukm.backends.arrays import center_dtype_for, element_of
from gpukm.backends.cuda import moments, plan
from gpukm.backends.cuda.plan import DIRECT_CENTERS, DIRECT_ROWS, ceil_div
from gpukm.backends.cuda.runtime import Launch, Runtime, run
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.metric import EUCLIDEAN, Metric
from gpukm.backends.state import Moments

PLAIN_ROWS: Defines = {"ROW": "float64", "UNIT": 0}


class DeviceMatrix:
    is_sparse = False
    vector = 1  # columns in a load

    def __init__(self, runtime: Runtime, values: Any, element: str, metric: Metric) -> None:
        self.n, self.d = values.shape
        self.vector = plan.vector_columns(self.d, values.dtype.itemsize)
        if values.data.ptr % (self.vector * values.dtype.itemsize):  # a view at an odd offset
            values = values.copy()
        self.runtime, self.values, self.element, self.metric = runtime, values, element, metric
        self.width = self.d
        self.affine = None
        self.defines: dict[str, str | int] = {"ROW": element, "UNIT": int(metric.is_unit)}
        self.defines["VECTOR"] = self.vector
        if metric.power == 1:
            self.defines["MANHATTAN"] = 1
        self.packed: Any = None  # the fp16 copy, once tensor.py has made and kept one
        self.packed_int8: Any = None
        self.origins: Any = None  # what such copies are centred on
        if metric.is_unit:
            self.affine = runtime.empty((self.n, 2))
            runtime.spread_over(
                "unit_affine", {**self.defines, "UNIT": 0}, self.n, 128,
                rows=values, n=self.n, d=self.d, subtracts_mean=metric.subtracts_mean,
                affine=self.affine,
            )()  # fmt: skip

    @property
    def arguments(self) -> dict[str, Any]:
        """What every kernel that builds a `Row` takes."""
        return {"rows": self.values, "affine": self.affine, "d": self.d}

    @property
    def suits_tensor_cores(self) -> bool:
        return not self.is_sparse and self.metric.power == 2

    @property
    def lanes(self) -> int:
        return plan.lanes_per_row(self.d // self.vector)

    @cached_property
    def zero_norm(self) -> np.ndarray:
        if self.affine is None or not self._measured[1]:
            return np.empty(0, np.intp)
        return np.flatnonzero(self.affine.get()[:, 1] == 0)

    @cached_property
    def bounds(self) -> Moments:
        """Of these rows or of more, whichever was known first."""
        return self.moments

    @property
    def moments(self) -> Moments:
        """Raises `BadRow`."""
        return self._measured[0]

    @cached_property
    def _measured(self) -> tuple[Moments, bool]:
        return moments.measure(self.runtime, self.defines, self.arguments)

    def direct_defines(self, centers: np.ndarray | None) -> dict[str, str | int]:
        """Adds the type for direct differences from `centers`, or from other rows if None."""
        fits = self.affine is None and center_dtype_for(self.element) == np.float32
        fits = fits and self.bounds.extent > 2.0**-24 and self.bounds.magnitude < 2.0**40
        if fits and centers is not None:
            fits = max(centers.max(), -centers.min()) < 2.0**40
            fits = fits and (centers.dtype == np.float32 or (centers.astype("f4") == centers).all())
        return {**self.defines, "REAL": "float" if fits else "double"}

    def taking(self, listed: Any = None, dtype: Any = np.float64) -> tuple[Any, Launch]:
        """The listed rows, or all, as the metric sees them; and the launch that copies them."""
        taken = self.runtime.empty((self.n if listed is None else len(listed), self.d), dtype)
        narrow, wide = (taken, None) if taken.dtype == np.float32 else (None, taken)
        return taken, self.runtime.spread_over(
            "take_rows", self.defines, taken.size // self.vector, 256,
            **self.arguments, listed=listed, count=len(taken), narrow=narrow, wide=wide,
        )  # fmt: skip

    def take(self, listed: Any = None, dtype: Any = np.float64) -> Any:
        taken, launch = self.taking(listed, dtype)
        launch()
        return taken

    def measuring(
        self, centers: Any, labels: Any, distances: Any, keeps_lower: bool = False
    ) -> list[Launch]:
        """Launches for each row's distance to its centre.

        With no `labels`, the rows are a stack with one centre a problem.
        """
        return self._measuring(
            **self.arguments, n=self.n, centers=centers, labels=labels, keep_lower=keeps_lower,
            distances=distances,
        )  # fmt: skip

    def measure(self, centers: Any, labels: Any, earlier: Any = None) -> Any:
        """`earlier` distances are lowered in place."""
        distances = self.runtime.empty(self.n) if earlier is None else earlier
        run(self.measuring(centers, labels, distances, earlier is not None))
        return distances

    def _measuring(self, **arguments: Any) -> list[Launch]:
        return [self.runtime.spread_over(
            "residuals", self.defines, self.n * self.lanes, 256,
            lanes=self.lanes, length=max(self.n // len(arguments["centers"]), 1), **arguments,
        )]  # fmt: skip

    def tabulating(
        self,
        centers: Any,
        direct: Defines,
        table: Any,
        listed: Any,
        by_center: bool,
        first: int = 0,
        as_reported: bool = False,
    ) -> list[Launch]:
        """Launches that fill `table` for the `listed` rows or all, squared unless `as_reported`.

        By centre, its shape is (problems, centres, columns), and the rows start at column `first`.
        """
        problems = len(table) if by_center else 1
        k, count = len(centers) // problems, (self.n if listed is None else len(listed)) // problems
        row_stride, center_stride = (1, table.shape[2]) if by_center else (k, 1)
        return self._tabulating(
            {**direct, "OUT": element_of(table), "REPORTED": int(as_reported)},
            **self.arguments, listed=listed, count=count, centers=centers, k=k,
            row_stride=row_stride, center_stride=center_stride, problems=problems,
            table=table.reshape(-1)[first:],
        )  # fmt: skip

    def _tabulating(self, defines: Defines, problems: int, **arguments: Any) -> list[Launch]:
        count, k = arguments["count"], arguments["k"]
        blocks = ceil_div(count, DIRECT_ROWS) * ceil_div(k, DIRECT_CENTERS)
        return [self.runtime.bind(
            "distance_table", defines, (blocks, problems), 256,
            problem_stride=k * arguments["center_stride"], **arguments,
        )]  # fmt: skip

    def sum_spans(self, n: int, k: int, peaks: Any, **arguments: Any) -> Launch:
        """Over up to `n` entries. Changes are mostly few, so they get only a cardful of threads."""
        threads = ceil_div(n, arguments["span_rows"]) * (self.d // self.vector)
        if peaks is not None:
            threads = min(threads, 3 * 256 * self.runtime.limits.processors)
        return self.runtime.spread_over(
            "sum_spans", {**self.defines, "CHANGES": int(peaks is not None)}, threads, 256,
            **self.arguments, clusters=k, peaks=peaks, **arguments,
        )  # fmt: skip

    def score_batch(self, direct: Defines, problems: int = 1, **arguments: Any) -> list[Launch]:
        """Launches that score a training batch by direct differences."""
        blocks = ceil_div(arguments["count"], DIRECT_ROWS)
        return [
            self.runtime.bind(
                "score_batch_direct", direct, (blocks, problems), 256, **self.arguments, **arguments
            )
        ]

    def copy(self, listed: Any, into: Any = None, places: Any = None) -> Any:
        """The listed rows as they are stored, in a new array or at `places` in that given."""
        if into is None:
            into = self.runtime.empty((len(listed), self.d), self.values.dtype)
        self.runtime.spread_over(
            "copy_rows", self.defines, len(listed) * self.d // self.vector, 256,
            rows=self.values, d=self.d, listed=listed, count=len(listed), places=places,
            copied=into,
        )()  # fmt: skip
        return into

    def subset(self, listed: Any) -> "DeviceMatrix":
        part = DeviceMatrix(self.runtime, self.copy(listed), self.element, self.metric)
        part.bounds = self.bounds
        return part


def on_device(runtime: Runtime, array: Any, dtype: Any) -> Any:
    """`array` if it is on the device already, or is None; otherwise a copy there."""
    return runtime.upload(array, dtype) if isinstance(array, np.ndarray) else array


def ramp_labels(
    runtime: Runtime,
    labels: Any,
    length: int,
    step: int,
    first: int | None = None,
    halt: Any = None,
) -> Launch:
    """Adds `step` more to each run of `length` labels. With `first`, they all start from that."""
    return runtime.spread_over(
        "ramp_labels", {}, len(labels), 256, count=len(labels), length=length, first=first or 0,
        step=step, keeps=first is None, labels=labels, halt=halt,
    )  # fmt: skip


def plain_matrix(runtime: Runtime, values: Any) -> DeviceMatrix:
    """A device array of floats as Euclidean rows."""
    return DeviceMatrix(runtime, values.reshape(len(values), -1), element_of(values), EUCLIDEAN)


def wide_copy(runtime: Runtime, centers: Any) -> Any:
    """Centres from anywhere, as a new float64 array on the device."""
    if isinstance(centers, np.ndarray):
        return runtime.upload(centers, np.float64)
    return plain_matrix(runtime, centers).take()
