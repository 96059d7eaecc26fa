"""Launches that label rows exactly, by whichever kernel suits the shape and the card."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.audit import audit_launches
from gpukm.backends.cuda.check import tensor_filter
from gpukm.backends.cuda.labelling import Job, TensorLabelling, direct_launches
from gpukm.backends.cuda.matrix import DeviceMatrix, ramp_labels
from gpukm.backends.cuda.runtime import Launch, run
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.cuda.status import Status
from gpukm.backends.cuda.tensor import TensorFilter
from gpukm.backends.cuda.tuned import Filters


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
        self.tensor = None if self.fused else tensor_filter(matrix)

    @property
    def can_prune(self) -> bool:
        is_heavy = self.n * self.k * self.matrix.d >= plan.PRUNING_WORK
        return is_heavy and self.tensor is not None and self.matrix.packed is not None

    def once(self) -> Any:
        run(self.launches())
        return self.labels

    def roughly(self) -> Any:
        """Labels of one problem that may be wrong at near-ties, but never depend on tuning."""
        if not self.tensor:
            return self.once()
        job = Job.of(self.matrix, self.centers, 1, self.labels, self.status)
        run(TensorLabelling(job, self.tensor, Filters(self.tensor.tiles)).half_pass())
        return self.labels

    def launches(self, moved: tuple[Any, Any] | None = None) -> list[Launch]:
        """To prune, pass `moved`: the list of centres that moved, and a flag for each centre."""
        if self.fused:
            return [self.fused_launch(None, None)]
        n = self.matrix.n
        if self.matrix.is_sparse:
            return self.matrix.score_batch(
                self.direct, listed=None, count=n, centers=self.centers, factors=None, k=self.k,
                found_labels=self.labels, found_scores=None, halt=self.status.halt,
            )  # fmt: skip
        job = Job.of(self.matrix, self.centers, self.problems, self.labels, self.status)
        if self.tensor:
            labelling = TensorLabelling(job, self.tensor)
            launches = labelling.pruned(*moved, self.status) if moved else labelling.launches()
            launches += audit_launches(job, self.direct)
        else:
            launches = direct_launches(job, self.direct)
        if self.problems == 1:
            return launches
        stack = ramp_labels(self.runtime, self.labels, self.n, self.k, halt=self.status.halt)
        return [*launches, stack]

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
