"""Lloyd iterations queued on the device. Their launches are bound once, then replayed."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.runtime import Launch, run
from gpukm.backends.cuda.search import Search
from gpukm.backends.cuda.sums import Queue, RunningSums, add_partials, label_sums
from gpukm.backends.protocol import Block
from gpukm.backends.state import HAS_EMPTY, RUNNING, STOPPED, Controls, Progress

# Pruning pays once no more than this share of the centres has moved.
FEW_MOVED = 0.75
# From this many values, and bytes a row, summing only the changed rows repays its launches and the
# memory of its lists.
RUNNING_SUM_VALUES, RUNNING_SUM_ROW_BYTES = 2**24, 128
# A long run mostly stops early, so it starts with this many iterations between waits.
FIRST_BURST = 8
# From this many iterations, making a graph costs less than the launches that it saves.
GRAPH_ITERATIONS = 8
PROGRESS_FIELDS = 6  # in move_centers.cu
MEAN_IN_FLOAT32, MEAN_IN_FLOAT64, UNIT_DIRECTION = range(3)  # in move_centers.cu


def _suits_running_sums(rows: Block, search: Search) -> bool:
    """Their rounding adds up over iterations, which only float32 centres have the room to hide."""
    matrix = search.matrix
    if matrix.is_sparse or rows.problems > 1 or rows.center_dtype != np.float32:
        return False
    is_long = rows.d * matrix.values.dtype.itemsize >= RUNNING_SUM_ROW_BYTES
    return is_long and rows.n * rows.d >= RUNNING_SUM_VALUES


class LloydQueue:
    """`LloydSteps`, with one wait for any number of iterations."""

    def __init__(self, rows: Block, search: Search, weights: Any, controls: Controls) -> None:
        runtime, count, (clusters, d) = search.runtime, rows.problems, search.centers.shape
        self._rows, self._search, self._controls = rows, search, controls
        self.centers, self._status = search.centers, search.status
        self._states = np.where(controls.iterations > 0, RUNNING, STOPPED)
        fields: tuple[Any, ...] = self._states, 0, controls.inertias, controls.iterations
        fields += controls.tolerances, controls.scatter.totals
        progress = np.zeros(plan.LOOKAHEAD + count * PROGRESS_FIELDS)  # a log first
        for index, values in enumerate(fields, plan.LOOKAHEAD):
            progress[index::PROGRESS_FIELDS] = values
        self._progress = runtime.upload(progress)
        self._logged = 0
        self._burst = plan.LOOKAHEAD if controls.iterations.max() <= plan.LOOKAHEAD else FIRST_BURST
        self._graph: Launch | None = None
        self._running: RunningSums | None = None
        self._status.release(int((self._states == RUNNING).sum()))

        self._queue = Queue(self._status.halt, runtime.zeros(count, np.int64))
        self._has_moved, self._changes = (
            runtime.empty(clusters, np.int32),
            runtime.empty((clusters, 2)),
        )
        self._moved = runtime.empty(clusters, np.int64) if search.can_prune and count == 1 else None
        self._origins = runtime.upload(controls.scatter.means)
        self._label = search.launches(
            None if self._moved is None else (self._moved, self._has_moved)
        )
        assign: list[Launch]
        if search.fused:
            self._sums = runtime.empty((clusters, d + 1))
            partials = runtime.empty((search.fused.blocks * clusters, d + 1))
            assign = [
                search.fused_launch(weights, partials),
                add_partials(runtime, partials, self._sums, self._queue),
            ]
        elif weights is None and _suits_running_sums(rows, search):
            self._running = RunningSums(search.matrix, search.labels, clusters, self._queue)
            self._sums, assign = self._running.sums, self._label + self._running.launches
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
        count, self._burst = min(count, self._burst), min(2 * self._burst, plan.LOOKAHEAD)
        if not self._graph and count >= GRAPH_ITERATIONS:
            run(self._iteration)
            self._graph, count = self._search.runtime.graph(self._iteration), count - 1
        run(([self._graph] if self._graph else self._iteration) * count)
        return self._report()

    def _report(self) -> Progress:
        progress = self._search.runtime.download(self._progress)
        log, fields = progress[: plan.LOOKAHEAD], progress[plan.LOOKAHEAD :]
        states, iterations, inertias = fields.reshape(len(self._states), -1).T[:3]
        self._states, first, self._logged = states, self._logged, int(iterations[0])
        log = log[np.arange(first, self._logged) % plan.LOOKAHEAD]
        return Progress(states, iterations.astype(np.int64), inertias, log.tolist())

    def sums(self) -> np.ndarray:
        if self._running:  # it may have halted because they had drifted
            return self._rows.sums(self._search.labels, len(self._sums)).get()
        return self._sums.get()

    def resume(self, sums: np.ndarray) -> Progress:
        self._sums.set(sums)
        self._status.release(int((self._states != STOPPED).sum()))
        run(self._update(HAS_EMPTY, 1, 0))
        if self._running:
            self._running.forget()
        return self._report()

    def label(self, centers: Any) -> tuple[Any, np.ndarray]:
        if self._rows.metric.is_unit or not self._logged:  # rounding has moved them
            return self._rows.label(centers)
        self._status.release(0)
        run(self._label)
        return self._search.labels, self._rows.totals(self.centers, self._search.labels)
