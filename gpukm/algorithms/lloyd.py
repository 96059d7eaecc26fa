"""Lloyd's algorithm, with scikit-learn's stopping and empty-cluster rules."""

from dataclasses import dataclass

import numpy as np

from gpukm.algorithms.monitor import Monitor
from gpukm.backends.metric import as_compared
from gpukm.backends.protocol import BackendArray, LloydRun, Rows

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
    compared = as_compared(stored, rows.metric)
    labels = run.finish(compared) if run else rows.nearest(compared)
    return Clustering(stored, labels, rows.total(rows.residuals(compared, labels)))


class Lloyd:
    """Lloyd iterations on `rows`, which are `share` of the data that `monitor` follows."""

    def __init__(
        self, rows: Rows, monitor: Monitor, stage: str = "lloyd", share: float = 1
    ) -> None:
        self.rows, self.monitor, self.stage, self.share = rows, monitor, stage, share
        self.scatter = _scatter(rows)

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
        lookahead = 1 if monitor.callback else rows.backend.lookahead
        run = rows.start_lloyd(as_compared(centers, rows.metric), tolerance, stride)
        done, settled, inertia = 0, False, np.inf
        while done < max_iter and not settled and not monitor.stopped:
            for _ in range(min(lookahead, 2 if gain else lookahead, max_iter - done)):
                run.assign()
                run.update()
            steps, met_empty = run.report()
            if met_empty:
                run.resume(_refilled_sums(rows, run))
                steps += run.report()[0]
            done += len(steps)
            for step in steps:
                before, inertia = inertia, self.scatter - step.explained
                is_legible = inertia > ESTIMATE_ROUNDING * self.scatter
                is_slow = gain > 0 and is_legible and before - inertia < gain * inertia
                settled = step.shift <= tolerance or (is_slow and not met_empty)
                monitor.record(self.stage, inertia, self.share)
        return measured(rows, run.centers(), run)


def _scatter(rows: Rows) -> float:
    """The inertia of one centre at the unweighted mean."""
    spread = rows.spread()
    if rows.weights is None:
        return spread.scatter * rows.n
    labels = rows.backend.from_host(np.zeros(rows.n, np.int32))
    return rows.total(rows.residuals(spread.mean[None], labels))


def _refilled_sums(rows: Rows, run: LloydRun) -> np.ndarray:
    """The run's sums, with the rows farthest from their centres handed to the empty clusters."""
    sums, centers = run.sums(), run.centers()
    labels = rows.backend.to_host(run.labels)
    distances = rows.backend.to_host(rows.residuals(centers, run.labels))
    lengths = np.square(centers, dtype=np.float64).sum(axis=1)
    distances[distances <= ROUNDING**2 * lengths[labels]] = 0
    if rows.weights is not None:
        distances[rows.weights == 0] = 0
    empty = np.flatnonzero(sums[:, -1] == 0)
    farthest = np.argpartition(distances, -len(empty))[::-1][: len(empty)]
    farthest = farthest[distances[farthest] > 0]
    if len(farthest):
        handed = np.column_stack([rows.take(farthest), np.ones(len(farthest))])
        if rows.weights is not None:
            handed *= rows.weights[farthest, None]
        before = sums[:, -1].copy()
        np.subtract.at(sums, labels[farthest], handed)
        sums[sums[:, -1] <= ROUNDING * before] = 0
        sums[empty[: len(farthest)]] = handed
    sums[sums[:, -1] == 0] = sums[sums[:, -1].argmax()]
    return sums
