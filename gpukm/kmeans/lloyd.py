"""Lloyd's algorithm, with scikit-learn's stopping and empty-cluster rules."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpukm.backends.protocol import BackendArray, Block, LloydRun, Rows
from gpukm.datasets.passes import distances_to, total_scatter
from gpukm.kmeans.checkpoint import State
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.sampling import Lowest

# A float64 mean of equal rows can miss them by this much, relatively; that is no distance at all.
ROUNDING = 2.0**-44
# The running inertia is a difference from the total scatter, and means nothing below this share.
ESTIMATE_ROUNDING = 1e-9


@dataclass(frozen=True)
class Clustering:
    """Stored centres, with exact labels and the squared error that belong to them."""

    centers: np.ndarray
    labels: BackendArray
    squared_total: float


def measured(
    rows: Rows, centers: np.ndarray, run: LloydRun | None = None, dtype: np.dtype | None = None
) -> Clustering:
    """Round `centers` as they will be stored, then label every row exactly."""
    stored = centers.astype(dtype or rows.center_dtype)
    compared = rows.metric.compared(stored)
    return Clustering(stored, *(run.finish(compared) if run else rows.label(compared)))


class Lloyd:
    """Lloyd iterations on `rows`, which are `share` of the data that `monitor` follows."""

    def __init__(
        self, rows: Rows, monitor: Monitor, stage: str = "lloyd", share: float = 1
    ) -> None:
        self.rows, self.monitor, self.stage, self.share = rows, monitor, stage, share
        self.scatter = total_scatter(rows)

    def run(
        self, centers: np.ndarray, max_iter: int, tol: float, stride: float = 1, gain: float = 0
    ) -> Clustering:
        """Iterate until the centres shift by no more than `tol` times the mean column variance.

        Unchanged labels need no test of their own: they give a shift of exactly zero. A `stride`
        between 1 and 2 overshoots each mean, which still lowers the inertia and gets there sooner.
        A `gain` also stops it, once an iteration improves the inertia by less than that share.
        """
        rows, monitor = self.rows, self.monitor
        tolerance = tol * rows.spread().variance
        lookahead = 1 if monitor.callback or monitor.checkpoint else rows.backend.lookahead
        centers, left, inertia, settled = rows.metric.compared(centers), max_iter, np.inf, False
        if saved := monitor.resumed(self.stage):
            centers, left, inertia = saved["centers"], saved["left"], saved["inertia"]
        run = rows.start_lloyd(centers, tolerance, stride)

        def state() -> State:
            return {"centers": run.centers(), "left": left, "inertia": inertia}

        while left and not settled and not monitor.stopped:
            if self.stage == "lloyd":
                monitor.offer(self.stage, state)
            for _ in range(min(lookahead, 2 if gain else lookahead, left)):
                run.assign()
                run.update()
            steps, met_empty = run.report()
            if met_empty:
                run.resume(_refilled_sums(rows, run))
                steps += run.report()[0]
            left -= len(steps)
            for step in steps:
                before, inertia = inertia, self.scatter - step.explained
                is_legible = inertia > ESTIMATE_ROUNDING * self.scatter
                is_slow = gain > 0 and is_legible and before - inertia < gain * inertia
                settled = step.shift <= tolerance or (is_slow and not met_empty)
                monitor.record(self.stage, inertia, self.share)
        return measured(rows, run.centers(), run)


def _farthest(centers: np.ndarray, count: int, block: Block, first: int) -> tuple[Lowest]:
    labels, distances = distances_to(block, centers)
    lengths = np.square(centers, dtype=np.float64).sum(axis=1)
    distances[distances <= ROUNDING**2 * lengths[labels]] = 0
    if block.weights is not None:
        distances[block.weights == 0] = 0
    farthest = np.argpartition(distances, -min(count, block.n))[::-1][:count]
    farthest = farthest[distances[farthest] > 0]
    return (Lowest(count, -distances[farthest], (farthest + first, labels[farthest])),)


def _refilled_sums(rows: Rows, run: LloydRun) -> np.ndarray:
    """The run's sums, with the rows farthest from their centres handed to the empty clusters."""
    sums = run.sums()
    empty = np.flatnonzero(sums[:, -1] == 0)
    farthest, labels = rows.map_reduce(partial(_farthest, run.centers(), len(empty)))[0].columns
    if len(farthest):
        handed = np.column_stack([rows.take(farthest), np.ones(len(farthest))])
        if rows.weights is not None:
            handed *= rows.weights[farthest, None]
        before = sums[:, -1].copy()
        np.subtract.at(sums, labels, handed)
        sums[sums[:, -1] <= ROUNDING * before] = 0
        sums[empty[: len(farthest)]] = handed
    sums[sums[:, -1] == 0] = sums[sums[:, -1].argmax()]
    return sums
