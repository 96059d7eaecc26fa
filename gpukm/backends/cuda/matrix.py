"""A dense matrix on the device, and the kernels that read it directly."""

from functools import cached_property
from typing import Any

import numpy as np

from gpukm.backends.arrays import BFLOAT16, as_dense, center_dtype_for
from gpukm.backends.cuda.plan import DIRECT_CENTERS, DIRECT_ROWS, WARP, ceil_div, lanes_per_row
from gpukm.backends.cuda.runtime import Launch, Runtime
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.metric import EUCLIDEAN, Metric
from gpukm.backends.protocol import LARGEST_VALUE
from gpukm.backends.state import Moments
from gpukm.errors import BadRow


class DeviceMatrix:
    is_sparse = False

    def __init__(self, runtime: Runtime, values: Any, element: str, metric: Metric) -> None:
        self.runtime, self.values, self.element, self.metric = runtime, values, element, metric
        self.n, self.d = values.shape
        self.width = self.d
        self.affine = None
        self.defines: dict[str, str | int] = {"ROW": element, "UNIT": int(metric.is_unit)}
        if metric.power == 1:
            self.defines["MANHATTAN"] = 1
        self.packed: Any = None  # the fp16 copy, once tensor.py has made and kept one
        self.packed_int8: Any = None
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

    @cached_property
    def zero_norm(self) -> np.ndarray:
        affine = self.affine
        return np.empty(0, np.intp) if affine is None else np.flatnonzero(affine.get()[:, 1] == 0)

    @cached_property
    def bounds(self) -> Moments:
        """Of these rows or of more, whichever was known first."""
        return self.moments

    @cached_property
    def moments(self) -> Moments:
        """Raises `BadRow`."""
        runtime, n, d = self.runtime, self.n, self.d
        block_columns = min(WARP, 1 << (d - 1).bit_length())
        groups = ceil_div(d, block_columns)
        most_bands = ceil_div(n, 8 * 256 // block_columns)
        bands = min(most_bands, ceil_div(8 * runtime.limits.processors, groups))
        partials = runtime.empty((bands, d, 6))
        runtime.bind(
            "survey_columns", self.defines, (groups, bands), 256,
            **self.arguments, n=n, block_columns=block_columns, largest_value=LARGEST_VALUE,
            partials=partials,
        )()  # fmt: skip
        sums, squares, lowest, highest, bad_rows, anchors = np.moveaxis(partials.get(), 2, 0)
        if (first_bad := int(bad_rows.min())) < n:
            row = self.values[first_bad].get()
            raise BadRow(
                first_bad, as_dense(row.view(BFLOAT16) if self.element == "bfloat16" else row)
            )
        offsets, lowest, highest = sums.sum(axis=0) / n, lowest.min(axis=0), highest.max(axis=0)
        mean = anchors[0] + offsets
        variance = max(0.0, float((squares.sum(axis=0) / n - offsets**2).mean()))
        extent = float(np.maximum(highest - mean, mean - lowest).max())
        return Moments(n, mean, variance, extent, float(max(highest.max(), -lowest.min())))

    def direct_defines(self, centers: np.ndarray | None) -> dict[str, str | int]:
        """Adds the type for direct differences from `centers`, or from other rows if None."""
        fits = self.affine is None and center_dtype_for(self.element) == np.float32
        fits = fits and self.bounds.extent > 2.0**-24 and self.bounds.magnitude < 2.0**40
        if fits and centers is not None:
            fits = np.abs(centers).max() < 2.0**40 and (centers.astype(np.float32) == centers).all()
        return {**self.defines, "REAL": "float" if fits else "double"}

    def _copy_defines(self, dtype: Any) -> Defines:
        return {**self.defines, "OUT": np.dtype(dtype).name}

    def take(self, listed: Any = None, dtype: Any = np.float64) -> Any:
        """The listed rows, or all, as the metric sees them."""
        taken = self.runtime.empty((self.n if listed is None else len(listed), self.d), dtype)
        self.runtime.spread_over(
            "take_rows", self._copy_defines(dtype), taken.size, 256,
            **self.arguments, listed=listed, count=len(taken), taken=taken,
        )()  # fmt: skip
        return taken

    def measure(self, centers: Any, labels: Any, earlier: Any = None) -> Any:
        """Each row's distance to its labelled centre. `earlier` ones are lowered in place."""
        distances = self.runtime.empty(self.n) if earlier is None else earlier
        self._measure(
            **self.arguments, n=self.n, centers=centers, labels=labels,
            keep_lower=earlier is not None, distances=distances,
        )  # fmt: skip
        return distances

    def _measure(self, **arguments: Any) -> None:
        lanes = lanes_per_row(self.d)
        defines = {**self.defines, "LANES": lanes}
        self.runtime.spread_over("residuals", defines, self.n * lanes, 256, **arguments)()

    def tabulate(
        self,
        centers: Any,
        direct: Defines,
        table: Any,
        listed: Any,
        by_center: bool,
        first: int = 0,
    ) -> None:
        """Fill `table` for the `listed` rows or all. It is squared, unless for all rows by row.

        By centre, its shape is (problems, centres, columns), and the rows start at column `first`.
        """
        problems = len(table) if by_center else 1
        k, count = len(centers) // problems, (self.n if listed is None else len(listed)) // problems
        row_stride, center_stride = (1, table.shape[2]) if by_center else (k, 1)
        self._tabulate(
            {**direct, "OUT": table.dtype.name}, **self.arguments, listed=listed, count=count,
            centers=centers, k=k, as_reported=listed is None and not by_center,
            row_stride=row_stride, center_stride=center_stride, problems=problems,
            table=table.reshape(-1)[first:],
        )  # fmt: skip

    def _tabulate(self, defines: Defines, problems: int, **arguments: Any) -> None:
        blocks = ceil_div(arguments["count"], DIRECT_ROWS) * ceil_div(
            arguments["k"], DIRECT_CENTERS
        )
        self.runtime.bind(
            "distance_table",
            defines,
            (blocks, problems),
            256,
            problem_stride=arguments["k"] * arguments["center_stride"],
            **arguments,
        )()

    def sum_spans(self, spans: int, **arguments: Any) -> Launch:
        return self.runtime.spread_over(
            "sum_spans", self.defines, spans * (self.d + 1), 256, **self.arguments, **arguments
        )

    def score_batch(self, direct: Defines, problems: int = 1, **arguments: Any) -> list[Launch]:
        """Launches that score a training batch by direct differences."""
        blocks = ceil_div(arguments["count"], DIRECT_ROWS)
        return [
            self.runtime.bind(
                "score_batch_direct", direct, (blocks, problems), 256, **self.arguments, **arguments
            )
        ]

    def subset(self, listed: Any) -> "DeviceMatrix":
        copied = self.runtime.empty((len(listed), self.d), self.values.dtype)
        self.runtime.spread_over(
            "copy_rows", self._copy_defines(np.float64), copied.size, 256,
            rows=self.values, d=self.d, listed=listed, count=len(listed), copied=copied,
        )()  # fmt: skip
        part = DeviceMatrix(self.runtime, copied, self.element, self.metric)
        part.bounds = self.bounds
        return part


def on_device(runtime: Runtime, array: Any, dtype: Any) -> Any:
    """`array` if it is on the device already, or is None; otherwise a copy there."""
    return runtime.upload(array, dtype) if isinstance(array, np.ndarray) else array


def plain_matrix(runtime: Runtime, values: Any) -> DeviceMatrix:
    """A device array of floats as Euclidean rows."""
    return DeviceMatrix(runtime, values.reshape(len(values), -1), values.dtype.name, EUCLIDEAN)


def wide_copy(runtime: Runtime, centers: Any) -> Any:
    """Centres from anywhere, as a new float64 array on the device."""
    if isinstance(centers, np.ndarray):
        return runtime.upload(centers, np.float64)
    return plain_matrix(runtime, centers).take()
