"""The state of a Lloyd run on the device. Its launches are bound once, then replayed."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.runtime import run
from gpukm.backends.cuda.status import Fields
from gpukm.backends.cuda.sums import add_partials, label_sums
from gpukm.backends.protocol import LloydStep

if TYPE_CHECKING:
    from gpukm.backends.cuda.rows import CudaRows

FEW_MOVED = 0.75
MEAN_IN_FLOAT32, MEAN_IN_FLOAT64, UNIT_DIRECTION = range(3)  # in move_centers.cu


def center_rule(rows: "CudaRows") -> int:
    if rows.metric.is_unit:
        return UNIT_DIRECTION
    return MEAN_IN_FLOAT32 if rows.center_dtype == np.float32 else MEAN_IN_FLOAT64


class CudaLloyd:
    def __init__(
        self, rows: "CudaRows", centers: np.ndarray, tolerance: float, stride: float
    ) -> None:
        runtime, (k, d) = rows.runtime, centers.shape
        search = rows.search(centers)
        self.labels, self._centers, self._status = search.labels, search.centers, search.status
        self._rows, self._dtype = rows, centers.dtype
        self._fields = Fields()  # as last read
        self._on_host: np.ndarray | None = None  # the centres, if fetched since they last moved
        self._has_moved, moved = runtime.empty(k, np.int32), runtime.empty(k, np.int64)

        self._label = search.launches((moved, self._has_moved) if search.can_prune else None)
        if search.fused:
            self._sums = runtime.empty((k, d + 1))
            partials = runtime.empty((search.fused.blocks, k, d + 1))
            self._assign = [
                search.fused_launch(rows.device_weights, partials),
                add_partials(runtime, partials, None, 0, self._sums, self._status),
            ]
        else:
            self._sums, add = label_sums(
                rows.matrix, rows.device_weights, self.labels, k, self._status
            )
            self._assign = self._label + add
        common = {
            "k": k,
            "changes": runtime.empty((k, 2)),
            "has_moved": self._has_moved,
            "status": self._status.array,
        }
        self._update = [
            runtime.spread_over(
                "move_centers", {}, k * plan.WARP, 128, sums=self._sums, d=d, centers=self._centers,
                rule=center_rule(rows), stride=stride, mean=runtime.upload(rows.spread().mean),
                **common,
            ),
            runtime.bind(
                "conclude_step", {}, 1, 256, tolerance=tolerance, most_moved=int(FEW_MOVED * k),
                moved=moved, log=self._status.log, log_steps=plan.LOOKAHEAD, **common,
            ),
        ]  # fmt: skip

    def assign(self) -> None:
        run(self._assign)

    def update(self) -> None:
        self._on_host = None
        run(self._update)

    def report(self) -> tuple[list[LloydStep], bool]:
        first, (self._fields, log) = self._fields.steps, self._status.read()
        entries = log[np.arange(first, self._fields.steps) % len(log)].tolist()
        return [LloydStep(*entry) for entry in entries], bool(self._fields.found_empty)

    def centers(self) -> np.ndarray:
        if self._on_host is None:
            self._on_host = self._centers.get().astype(self._dtype)
        return self._on_host

    def sums(self) -> np.ndarray:
        return self._sums.get()

    def resume(self, sums: np.ndarray) -> None:
        self._sums.set(sums)
        self._status.write(Fields(steps=self._fields.steps))
        self.update()

    def finish(self, centers: np.ndarray) -> tuple[Any, float]:
        if not self._fields.steps or not np.array_equal(centers, self.centers()):
            self._centers.set(np.ascontiguousarray(centers, np.float64))
            self._status.write(Fields())
            run(self._label)
        elif self._fields.moved_count:
            self._status.write(self._fields._replace(halt=0))
            run(self._label)
        return self.labels, self._rows.total(self._rows.matrix.measure(self._centers, self.labels))
