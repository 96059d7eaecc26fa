"""Stacked problems on the device: a block each if they are small, or else in shared launches."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.runtime import Launch, run
from gpukm.backends.cuda.search import Search
from gpukm.backends.cuda.sums import LabelSums
from gpukm.backends.stack import Descent, Solved

if TYPE_CHECKING:
    from gpukm.backends.cuda.rows import CudaRows

# Iterations between looks at which problems have stopped, unless they stop within a few.
LOOKAHEAD, EARLY_GAIN = 4, 1e-3


class CudaStack:
    """Centres are float64, of shape (problems x k, d)."""

    def __init__(self, rows: "CudaRows", count: int) -> None:
        self._rows, self._runtime, self._count, self._n = rows, rows.runtime, count, rows.n // count
        self._direct = rows.matrix.direct_defines(None)
        self._inputs = {
            "rows": rows.matrix.values,
            "weights": rows.device_weights,
            "n": self._n,
            "d": rows.d,
        }
        self._in_float32 = rows.center_dtype == np.float32

    def place(self, centers: np.ndarray) -> Any:
        self._direct = self._rows.matrix.direct_defines(centers)
        return self._runtime.upload(centers.reshape(-1, self._rows.d), np.float64)

    def _seeding(self, uniforms: np.ndarray) -> dict[str, Any]:
        (count, k, trials), runtime = uniforms.shape, self._runtime
        return {
            "k": k,
            "uniforms": runtime.upload(uniforms),
            "trials": trials,
            "nearest": runtime.empty(self._rows.n),
            "centers": runtime.empty((count * k, self._rows.d)),
        }

    def seed(self, uniforms: np.ndarray) -> Any:
        arguments = self._inputs | self._seeding(uniforms)
        self._runtime.bind("seed_problems", self._direct, self._count, 512, **arguments)()
        return arguments["centers"]

    def step(self, centers: Any) -> Any:
        _, clusters, label = self._labelling(centers)
        sums = LabelSums(self._rows.matrix, self._rows.device_weights, clusters, len(centers))
        run([*label, *sums.launches, self._move(centers, sums=sums.sums)])
        return centers

    def solve(self, uniforms: np.ndarray, descent: Descent) -> Solved:
        if chip := self._chip_plan(uniforms.shape[1]):
            return self._solve_on_chip(chip, self._seeding(uniforms), descent)
        return self.descend(self.seed(uniforms), descent)

    def descend(self, centers: Any, descent: Descent) -> Solved:
        rows, runtime, k = self._rows, self._runtime, len(centers) // self._count
        if chip := self._chip_plan(k):
            start = {"k": k, "uniforms": None, "trials": 0, "nearest": None, "centers": centers}
            return self._solve_on_chip(chip, start, descent)
        labels, clusters, label = self._labelling(centers)
        sums = LabelSums(rows.matrix, rows.device_weights, clusters, len(centers))
        has_stopped = runtime.upload(np.zeros(self._count, np.int32))
        for done in range(1, descent.max_iter + 1):
            run([*label, *sums.launches])
            self._move(
                centers, sums=sums.sums, distances=rows.matrix.measure(centers, clusters),
                gain=descent.gain, stride=descent.stride if done < descent.max_iter else 1,
                has_stopped=has_stopped,
            )()  # fmt: skip
            if (descent.gain > EARLY_GAIN or done % LOOKAHEAD == 0) and has_stopped.get().all():
                break
        run(label)
        inertias = runtime.empty(self._count)
        self._move(centers, distances=rows.matrix.measure(centers, clusters), inertias=inertias)()
        return self._fetched(centers, labels, inertias)

    def _labelling(self, centers: Any) -> tuple[Any, Any, list[Launch]]:
        """Labels, cluster numbers across all problems, and the launches that write both."""
        search, n = Search(self._rows.matrix, centers, self._direct, self._count), self._rows.n
        clusters = self._runtime.empty(n, np.int32)
        number = self._runtime.spread_over(
            "number_clusters", self._direct, n, 256,
            labels=search.labels, count=n, n=self._n, k=search.k, clusters=clusters,
            doubt_count=search.status.doubt_count,
        )  # fmt: skip
        return search.labels, clusters, [*search.launches(), number]

    def _move(self, centers: Any, **given: Any) -> Launch:
        unused = dict.fromkeys(["sums", "distances", "has_stopped", "inertias"])
        return self._runtime.bind(
            "move_problems", self._direct, self._count, 512,
            **self._inputs, k=len(centers) // self._count, centers=centers,
            in_float32=self._in_float32, **unused | {"gain": 0, "stride": 1} | given,
        )  # fmt: skip

    def _chip_plan(self, k: int) -> plan.FusedPlan | None:
        shape = self._n, self._rows.d, k, plan.real_bytes(self._direct)
        return plan.chip_plan(self._count, *shape, self._runtime.limits)

    def _solve_on_chip(
        self, chip: plan.FusedPlan, start: dict[str, Any], descent: Descent
    ) -> Solved:
        runtime = self._runtime
        labels, inertias = runtime.empty(self._rows.n, np.int32), runtime.empty(self._count)
        runtime.bind(
            "solve_problems", {**self._direct, "COLUMNS": chip.columns},
            chip.blocks, plan.FUSED_THREADS, chip.shared_bytes,
            **self._inputs, **start, **descent._asdict(), in_float32=self._in_float32,
            labels=labels, inertias=inertias,
        )()  # fmt: skip
        return self._fetched(start["centers"], labels, inertias)

    def _fetched(self, centers: Any, labels: Any, inertias: Any) -> Solved:
        rows, count = self._rows, self._count
        on_host = centers.get().astype(rows.center_dtype).reshape(count, -1, rows.d)
        return Solved(on_host, labels.get().reshape(count, -1), inertias.get())
