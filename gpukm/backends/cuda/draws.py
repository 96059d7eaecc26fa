"""Launches for weighted draws."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import on_device
from gpukm.backends.cuda.runtime import Launch, Runtime, run
from gpukm.backends.cuda.sums import prefix_sum
from gpukm.backends.state import Strata


class Masses:
    """What `Block.draw` draws by. `adding_up` must run first, and whenever `values` change."""

    def __init__(
        self, runtime: Runtime, values: Any, weights: Any, n: int, problems: int, mix: Any = None
    ) -> None:
        self._runtime, self._problems = runtime, problems
        totals = runtime.empty((problems, plan.ceil_div(n, plan.CHUNK_ROWS)))
        masses = {"values": values, "weights": weights, "n": n}
        masses["mix"] = on_device(runtime, mix, float)
        self.prefix, scan = prefix_sum(runtime, totals)
        grid = plan.ceil_div(totals.shape[1] * plan.WARP, 256), problems
        self.adding_up: list[Launch] = [
            runtime.bind("sum_chunks", {}, grid, 256, **masses, chunk_totals=totals),
            scan,
        ]
        self._inputs = masses | {"prefix": self.prefix}

    def drawing(self, fractions: Any, strata: int = 0) -> tuple[tuple[Any, Any], Launch]:
        """The results of `Block.draw`, and their launch. With `strata`, `fractions` are jitters."""
        runtime, (lines, given) = self._runtime, fractions.shape
        count = strata or given
        drawn = runtime.empty(self._problems * count, np.int64)
        stands_for = runtime.empty(len(drawn))
        return (drawn, stands_for), runtime.bind(
            "draw_rows", {}, (plan.ceil_div(count, 64), self._problems), 64,
            **self._inputs, fractions=fractions, draws=count, period=given if strata else 0,
            fraction_stride=count * (lines > 1), drawn=drawn, stands_for=stands_for,
        )  # fmt: skip

    def draw(self, points: np.ndarray | Strata) -> tuple[Any, Any]:
        """Add up, and draw once."""
        if isinstance(points, Strata):
            results, draw = self.drawing(self._runtime.upload(points.jitters[None]), points.count)
        else:
            results, draw = self.drawing(self._runtime.upload(points))
        run([*self.adding_up, draw])
        return results
