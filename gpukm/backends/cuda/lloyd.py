"""Lloyd iterations queued on the device. Their launches are bound once, then replayed."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.runtime import Launch, run
from gpukm.backends.cuda.search import Search
from gpukm.backends.cuda.sums import Queue, add_partials, label_sums
from gpukm.backends.protocol import Block
from gpukm.backends.state import HAS_EMPTY, RUNNING, STOPPED, Controls, Progress

# Pruning pays once no more than this share of the centres has moved.
FEW_MOVED = 0.75
MEAN_IN_FLOAT32, MEAN_IN_FLOAT64, UNIT_DIRECTION = range(3)  # in move_centers.cu


class LloydQueue:
    """`LloydSteps`, with one wait for any number of iterations."""

    def __init__(self, rows: Block, search: Search, weights: Any, controls: Controls) -> None:
        runtime, count, (clusters, d) = search.runtime, rows.problems, search.centers.shape
        self._rows, self._search, self._controls = rows, search, controls
        self.centers, self._status = search.centers, search.status
        self._states = np.where(controls.iterations > 0, RUNNING, STOPPED)
        columns = self._states, 0, controls.inertias, controls.iterations, controls.tolerances
        fields = np.column_stack(np.broadcast_arrays(*columns, controls.scatter.totals))
        self._progress = runtime.upload(np.append(np.zeros(plan.LOOKAHEAD), fields))  # a log first
        self._logged = 0
        self._status.release(int((self._states == RUNNING).sum()))

        self._queue = Queue(self._status.halt, runtime.upload(np.zeros(count, np.int64)))
        self._has_moved, self._changes = (
            runtime.empty(clusters, np.int32),
            runtime.empty((clusters, 2)),
        )
        self._moved = runtime.empty(clusters, np.int64) if search.can_prune and count == 1 else None
        self._origins = runtime.upload(controls.scatter.means)
        self._label = search.launches(
            None if self._moved is None else (self._moved, self._has_moved)
        )
        if search.fused:
            self._sums = runtime.empty((clusters, d + 1))
            partials = runtime.empty((search.fused.blocks * clusters, d + 1))
            assign = [
                search.fused_launch(weights, partials),
                add_partials(runtime, partials, None, 0, self._sums, self._queue),
            ]
        else:
            self._sums, add = label_sums(
                search.matrix, weights, search.labels, clusters, self._queue
            )
            assign = self._label + add
        self._iteration = assign + self._update(RUNNING, controls.relaxation, controls.gain)

    def _update(self, due: int, relaxation: float, gain: float) -> list[Launch]:
        rows, runtime, status, clusters = (
            self._rows,
            self._search.runtime,
            self._status,
            len(self._sums),
        )
        rule = MEAN_IN_FLOAT32 if rows.center_dtype == np.float32 else MEAN_IN_FLOAT64
        common = {
            "sums": self._sums,
            "k": self._search.k,
            "d": rows.d,
            "rule": UNIT_DIRECTION if rows.metric.is_unit else rule,
            "relaxation": relaxation,
            "centers": self.centers,
            "changes": self._changes,
            "has_moved": self._has_moved,
            "due": due,
            "progress": self._progress[plan.LOOKAHEAD :],
            "found_empty": self._queue.found_empty,
        }
        return [
            runtime.spread_over(
                "move_centers", {}, clusters * plan.WARP, 128,
                clusters=clusters, origins=self._origins, **common,
            ),
            runtime.bind(
                "conclude_step", {}, rows.problems, 256, gain=gain, log=self._progress,
                log_steps=plan.LOOKAHEAD, most_moved=int(FEW_MOVED * clusters), moved=self._moved,
                moved_count=status.moved_count, unsettled_count=status.unsettled_count,
                ambiguous_count=status.ambiguous_count, running=status.running, halt=status.halt,
                **common,
            ),
        ]  # fmt: skip

    def advance(self, count: int) -> Progress:
        run(self._iteration * count)
        return self._report()

    def _report(self) -> Progress:
        log, fields = np.split(self._progress.get(), [plan.LOOKAHEAD])
        states, iterations, inertias = fields.reshape(len(self._states), -1).T[:3]
        self._states, first, self._logged = states, self._logged, int(iterations[0])
        log = log.take(range(first, self._logged), mode="wrap") if self._logged > first else log[:0]
        return Progress(states, iterations.astype(np.int64), inertias, log.tolist())

    def sums(self) -> np.ndarray:
        return self._sums.get()

    def resume(self, sums: np.ndarray) -> Progress:
        self._sums.set(sums)
        self._status.release(int((self._states != STOPPED).sum()))
        run(self._update(HAS_EMPTY, 1, 0))
        return self._report()

    def label(self, centers: Any) -> tuple[Any, np.ndarray]:
        if self._rows.metric.is_unit or not self._logged:  # rounding has moved them
            return self._rows.label(centers)
        self._status.release(0)
        run(self._label)
        return self._search.labels, self._rows.totals(self.centers, self._search.labels)
