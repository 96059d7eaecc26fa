"""Launches that label rows exactly, by whichever kernel suits the shape and the card."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import Launch, run
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.cuda.status import Status
from gpukm.backends.cuda.tensor import TensorFilter


class Search:
    """Labels `matrix` against `centers`, which are float64 on the device and may change.

    With several `problems`, rows and centres are stacked, in equal numbers for each.
    """

    def __init__(
        self, matrix: DeviceMatrix, centers: Any, direct: Defines, problems: int = 1
    ) -> None:
        self.matrix, self.centers, self.direct, self.problems = matrix, centers, direct, problems
        self.runtime = runtime = matrix.runtime
        self.n, self.k = matrix.n // problems, len(centers) // problems
        self.status = Status(runtime)
        self.labels = runtime.empty(matrix.n, np.int32)
        self.fused: plan.FusedPlan | None = None
        self.tensor: TensorFilter | None = None
        if matrix.is_sparse:
            return
        self.fused = plan.fused_plan(
            self.n, matrix.d, self.k, plan.real_bytes(direct), runtime.limits
        )
        is_tensor = matrix.suits_tensor_cores and not self.fused
        tiles = plan.tensor_plan(matrix.d, runtime.limits) if is_tensor else None
        self.tensor = TensorFilter(matrix, tiles) if tiles else None

    @property
    def can_prune(self) -> bool:
        is_heavy = self.n * self.k * self.matrix.d >= plan.PRUNING_WORK
        return is_heavy and self.tensor is not None and self.matrix.packed is not None

    def once(self) -> Any:
        run(self.launches())
        return self.labels

    def launches(self, moved: tuple[Any, Any] | None = None) -> list[Launch]:
        """To prune, pass `moved`: the list of centres that moved, and a flag for each centre."""
        if self.fused:
            return [self.fused_launch(None, None)]
        runtime, n = self.runtime, self.matrix.n
        if self.matrix.is_sparse:
            return self.matrix.score_batch(
                self.direct, listed=None, count=n, centers=self.centers, factors=None, k=self.k,
                found_labels=self.labels, found_scores=None, halt=self.status.halt,
            )  # fmt: skip
        outputs = {
            "labels": self.labels,
            "doubt_count": self.status.doubt_count,
            "doubt_rows": runtime.empty(n, np.int64),
            "doubt_candidates": runtime.empty((n, plan.CLASSES), np.int32),
        }
        if self.tensor and moved:
            filters = self.tensor.pruned(self.centers, *moved, self.status, outputs)
        elif self.tensor:
            filters = self.tensor.all_rows(self.centers, self.problems, self.status.halt, outputs)
        else:
            grid = plan.ceil_div(self.n, plan.DIRECT_ROWS), self.problems
            filters = [
                runtime.bind("nearest_tiled", self.direct, grid, 256, **self._inputs, **outputs)
            ]
        blocks = min(plan.ceil_div(n, 4), 16 * runtime.limits.processors)
        recheck = runtime.bind(
            "recheck", self.matrix.defines, blocks, 128, **self._inputs, **outputs
        )
        if self.problems == 1:
            return [*filters, recheck]
        return [*filters, recheck, runtime.spread_over(
            "stack_labels", {}, n, 256,
            count=n, n=self.n, k=self.k, labels=self.labels, halt=self.status.halt,
        )]  # fmt: skip

    def fused_launch(self, weights: Any, partials: Any) -> Launch:
        assert self.fused
        return self.runtime.bind(
            "assign_and_sum", {**self.direct, "COLUMNS": self.fused.columns},
            (self.fused.blocks, self.problems), plan.FUSED_THREADS, self.fused.shared_bytes,
            **self._inputs, weights=weights, labels=self.labels, partials=partials,
        )  # fmt: skip

    @property
    def _inputs(self) -> dict[str, Any]:
        shapes = {"n": self.n, "k": self.k, "halt": self.status.halt}
        return {**self.matrix.arguments, "centers": self.centers, **shapes}
