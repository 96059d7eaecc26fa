"""A dense matrix on the device, and the kernels that read it directly."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.arrays import center_dtype_for
from gpukm.backends.cuda.plan import DIRECT_CENTERS, DIRECT_ROWS, WARP, ceil_div, lanes_per_row
from gpukm.backends.cuda.runtime import Launch, Runtime
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.metric import Metric
from gpukm.backends.protocol import LARGEST_VALUE, Spread


class Survey(NamedTuple):
    first_bad_row: int | None
    spread: Spread
    extent: float  # the farthest that any value is from its column's mean
    magnitude: float  # the farthest that any value is from zero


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
    def survey(self) -> Survey:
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
            return Survey(first_bad, Spread(np.full(d, np.nan), math.nan), math.nan, math.nan)
        offsets, lowest, highest = sums.sum(axis=0) / n, lowest.min(axis=0), highest.max(axis=0)
        mean = anchors[0] + offsets
        variance = max(0.0, float((squares.sum(axis=0) / n - offsets**2).mean()))
        extent = float(np.maximum(highest - mean, mean - lowest).max())
        return Survey(
            None, Spread(mean, variance), extent, float(max(highest.max(), -lowest.min()))
        )

    def direct_defines(self, centers: np.ndarray | None) -> dict[str, str | int]:
        """Adds the type for direct differences from `centers`, or from other rows if None."""
        fits = self.affine is None and center_dtype_for(self.element) == np.float32
        fits = fits and self.survey.extent > 2.0**-24 and self.survey.magnitude < 2.0**40
        if fits and centers is not None:
            fits = np.abs(centers).max() < 2.0**40 and (centers.astype(np.float32) == centers).all()
        return {**self.defines, "REAL": "float" if fits else "double"}

    def take(self, listed: Any) -> Any:
        """The listed rows as the metric sees them, in float64."""
        taken = self.runtime.empty((len(listed), self.d))
        self.runtime.spread_over(
            "take_rows", self.defines, taken.size, 256,
            **self.arguments, listed=listed, count=len(listed), taken=taken,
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
        self, centers: Any, direct: Defines, table: Any, listed: Any, by_center: bool
    ) -> None:
        """Fill `table`: for all rows as users see it, or for `listed` rows squared."""
        k, count = len(centers), self.n if listed is None else len(listed)
        row_stride, center_stride = (1, count) if by_center else (k, 1)
        self._tabulate(
            {**direct, "OUT": table.dtype.name}, **self.arguments, listed=listed, count=count,
            centers=centers, k=k, as_reported=listed is None, row_stride=row_stride,
            center_stride=center_stride, table=table,
        )  # fmt: skip

    def _tabulate(self, defines: Defines, **arguments: Any) -> None:
        blocks = ceil_div(arguments["count"], DIRECT_ROWS) * ceil_div(
            arguments["k"], DIRECT_CENTERS
        )
        self.runtime.bind("distance_table", defines, blocks, 256, **arguments)()

    def sum_spans(self, spans: int, **arguments: Any) -> Launch:
        return self.runtime.spread_over(
            "sum_spans", self.defines, spans * (self.d + 1), 256, **self.arguments, **arguments
        )

    def score_batch(self, direct: Defines, **arguments: Any) -> list[Launch]:
        """Launches that score a training batch by direct differences."""
        blocks = ceil_div(arguments["count"], DIRECT_ROWS)
        return [
            self.runtime.bind(
                "score_batch_direct", direct, blocks, 256, **self.arguments, **arguments
            )
        ]

    def subset(self, indices: np.ndarray) -> "DeviceMatrix":
        listed = self.runtime.upload(indices, np.int64)
        copied = self.runtime.empty((len(listed), self.d), self.values.dtype)
        self.runtime.spread_over(
            "copy_rows", self.defines, copied.size, 256,
            rows=self.values, d=self.d, listed=listed, count=len(listed), copied=copied,
        )()  # fmt: skip
        return DeviceMatrix(self.runtime, copied, self.element, self.metric)
