"""Lloyd's algorithm (1982), with scikit-learn's stopping and empty-cluster rules."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import Block, LloydSteps, LloydSums, Rows
from gpukm.backends.state import HAS_EMPTY, RUNNING, STOPPED, BackendArray, Controls, Progress
from gpukm.datasets.passes import distances_to
from gpukm.kmeans.checkpoint import State
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.sampling import lowest_by_label

# A float64 mean of equal rows can miss them by this much, relatively; that is no distance at all.
ROUNDING = 2.0**-44
# The running inertia is a difference from the total scatter, and means nothing below this share.
# move_centers.cu has the same.
ESTIMATE_ROUNDING = 1e-9


class Clustering(NamedTuple):
    """Stored centres, with the exact labels that belong to them."""

    centers: BackendArray
    labels: BackendArray
    totals: np.ndarray  # shape (problems, k, 2): each cluster's squared error and weight
    iterations: np.ndarray | int = 0

    @property
    def errors(self) -> np.ndarray:
        return self.totals[:, :, 0].sum(axis=1)

    @property
    def squared_total(self) -> float:
        return float(self.totals[:, :, 0].sum())


def rounded(rows: Rows, centers: BackendArray, dtype: Any = None) -> tuple[Any, Any]:
    """`centers` as they will be stored, and those as rows are compared with them."""
    dtype, metric, backend = dtype or rows.center_dtype, rows.metric, rows.backend
    if isinstance(centers, np.ndarray):
        stored = centers.astype(dtype)
        return stored, metric.compared(stored)
    stored = backend.load(centers, None, EUCLIDEAN).as_centers(None, dtype)
    return stored, backend.load(stored, None, metric).as_centers() if metric.is_unit else stored


def measured(
    rows: Rows, centers: BackendArray, steps: LloydSteps | None = None, dtype: Any = None
) -> Clustering:
    """Round `centers` for storing, then label every row exactly."""
    stored, compared = rounded(rows, centers, dtype)
    labels, totals = (steps or rows).label(compared)
    return Clustering(stored, labels, totals.reshape(rows.problems, -1, 2))


def _sums(centers: np.ndarray, block: Block, first: int) -> tuple[np.ndarray]:
    return (block.backend.to_host(block.sums(block.nearest(centers), len(centers))),)


class PlainSums:
    """A whole pass for each iteration."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.label = rows, rows.label

    def sums(self, centers: np.ndarray, is_running: np.ndarray) -> tuple[np.ndarray, Any]:
        return self.rows.map_reduce(partial(_sums, centers))[0], True


class PlainSteps:
    """Lloyd's update and stopping rule, on the host."""

    def __init__(
        self, rows: Rows, centers: np.ndarray, controls: Controls, source: LloydSums
    ) -> None:
        self.rows, self.centers, self.controls = rows, centers, controls
        self.source, self.label = source, source.label
        self._states = np.where(controls.iterations > 0, RUNNING, STOPPED)
        self._iterations = np.zeros(rows.problems, np.int64)
        self._inertias = controls.inertias.copy()
        self._problems = np.arange(rows.problems).repeat(len(centers) // rows.problems)
        self._explained = np.zeros(len(centers))
        self._is_outdated = np.ones(len(centers), bool)  # not known to be at its mean

    def advance(self, count: int) -> Progress:
        log = []
        while count and (is_running := self._states == RUNNING).any():
            self._sums, has_changed = self.source.sums(self.centers, is_running)
            self._is_outdated |= has_changed
            if not self._sums[:, -1].all():
                has_empty = is_running & ~self._sums[:, -1].reshape(len(is_running), -1).all(axis=1)
                self._states[has_empty] = HAS_EMPTY
                is_running &= ~has_empty
            if is_running.any():
                log += self._update(self._sums, is_running, False)
            count -= 1
        return Progress(self._states, self._iterations, self._inertias, log)

    def sums(self) -> np.ndarray:
        return self._sums.copy()

    def resume(self, sums: np.ndarray) -> Progress:
        self._is_outdated[:] = True
        log = self._update(sums, self._states == HAS_EMPTY, True)
        self._is_outdated[:] = True  # these centres do not come from the source's sums
        return Progress(self._states, self._iterations, self._inertias, log)

    def _update(self, sums: np.ndarray, is_due: np.ndarray, was_refilled: bool) -> list[float]:
        controls, rows = self.controls, self.rows
        which = (self._is_outdated & is_due[self._problems]).nonzero()[0]
        if len(which) < len(sums):
            sums = sums[which]
        problems, previous = self._problems[which], self.centers[which]
        moved = rows.metric.means(sums, previous, rows.center_dtype)
        steps = np.subtract(moved, previous, dtype=np.float64)
        shifts = np.bincount(problems, np.vecdot(steps, steps), rows.problems)
        inertias = self.inertias_at(moved, sums, which)
        self._iterations += is_due
        stops = (shifts <= controls.tolerances) | (self._iterations >= controls.iterations)
        if controls.gain and not was_refilled:
            is_legible = inertias > ESTIMATE_ROUNDING * controls.scatter.totals
            stops |= is_legible & (self._inertias - inertias < controls.gain * inertias)
        np.copyto(self._inertias, inertias, where=is_due)
        np.copyto(self._states, stops, where=is_due)
        if controls.relaxation == 1 or was_refilled:
            self._is_outdated[which] = False
        else:
            steps *= controls.relaxation
            steps += previous
            np.copyto(moved, rows.metric.compared(steps), "same_kind", ~stops[problems, None])
        self.centers = self.centers.astype(moved.dtype)
        self.centers[which] = moved
        return [float(inertias[0])] * bool(is_due[0])

    def inertias_at(self, moved: np.ndarray, sums: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The total scatter, less what each centre explains."""
        scatter = self.controls.scatter
        means = scatter.means if len(scatter.means) == 1 else scatter.means[self._problems[which]]
        pulls = 2 * sums[:, :-1] - sums[:, -1:] * (moved + means)
        self._explained[which] = np.vecdot(moved - means, pulls)
        return scatter.totals - self._explained.reshape(len(scatter.totals), -1).sum(axis=1)


class Lloyd:
    """Lloyd iterations on `rows`, which are `share` of the data that `monitor` follows."""

    def __init__(
        self, rows: Rows, monitor: Monitor | None = None, stage: str = "lloyd", share: float = 1
    ) -> None:
        self.rows, self.stage, self.share = rows, stage, share
        self.monitor = monitor or Monitor()

    def run(
        self, centers: Any, max_iter: Any, tol: float = 0, relaxation: float = 1, gain: float = 0
    ) -> Clustering:
        """Iterate until the centres shift by no more than `tol` times the mean column variance.

        Unchanged labels need no test of their own: they give a shift of exactly zero. A
        `relaxation` between 1 and 2 overshoots each mean, which still lowers the inertia and gets
        there sooner. A `gain` also stops it, once an iteration saves less than that share of the
        inertia. Each problem stops by itself, and may have its own `max_iter`.
        """
        rows, monitor = self.rows, self.monitor
        left, inertias = np.full(rows.problems, max_iter), np.full(rows.problems, np.inf)
        if saved := monitor.resumed(self.stage):
            centers, left[:], inertias[:] = saved["centers"], saved["left"], saved["inertia"]
        elif isinstance(centers, np.ndarray):
            centers = rows.metric.compared(centers)
        tolerances = tol * mean_variances(rows) if tol else np.zeros(rows.problems)
        controls = Controls(left, tolerances, gain, relaxation, rows.scatter, inertias)
        steps = self.steps(centers, controls)
        lookahead = 1 if monitor.callback or monitor.checkpoint else rows.backend.lookahead
        progress = Progress(np.where(left > 0, RUNNING, STOPPED), left * 0, inertias, [])

        def state() -> State:
            done, inertia = progress.iterations[0], progress.inertias[0]
            centers = rows.backend.to_host(steps.centers)
            return {"centers": centers, "left": left[0] - done, "inertia": inertia}

        while RUNNING in progress.states and not monitor.stopped:
            if self.stage == "lloyd":
                monitor.offer(self.stage, state)
            count = lookahead if lookahead == 1 else int((left - progress.iterations).max())
            progress = steps.advance(min(count, lookahead))
            log = progress.log
            if HAS_EMPTY in progress.states:
                progress = steps.resume(self.refilled(steps, progress.states == HAS_EMPTY))
            for inertia in log if log is progress.log else log + progress.log:
                monitor.record(self.stage, inertia, self.share)
        return measured(rows, steps.centers, steps)._replace(iterations=progress.iterations)

    def steps(self, centers: BackendArray, controls: Controls) -> LloydSteps:
        rows, source = self.rows, None
        if isinstance(rows, Block) and (queue := rows.lloyd_queue(centers, controls)):
            return queue
        centers = rows.backend.to_host(centers)
        if isinstance(rows, Block):
            source = rows.lloyd_sums(centers)
        return PlainSteps(rows, centers, controls, source or PlainSums(rows))

    def refilled(self, steps: LloydSteps, has_empty: np.ndarray) -> np.ndarray:
        """The sums, with the rows farthest from their centres handed to the empty clusters."""
        rows, sums = self.rows, steps.sums()
        by_problem = sums.reshape(rows.problems, -1, rows.d + 1)
        is_empty = (by_problem[:, :, -1] == 0) & has_empty[:, None]
        if not is_empty.any():  # a fast path only wanted its sums made afresh
            return sums
        centers = rows.backend.to_host(steps.centers)
        farthest, labels, filled = _farthest_rows(rows, centers, is_empty)
        if len(farthest):
            handed = np.column_stack([rows.take(farthest), np.ones(len(farthest))])
            if rows.weights is not None:
                handed *= rows.weights[farthest, None]
            self.give_up(sums, labels, handed)
            sums[filled] = handed
        problems, clusters = np.nonzero(by_problem[:, :, -1] == 0)
        heaviest = by_problem[:, :, -1].argmax(axis=1)
        by_problem[problems, clusters] = by_problem[problems, heaviest[problems]]
        return sums

    def give_up(self, sums: np.ndarray, labels: np.ndarray, handed: np.ndarray) -> None:
        """Take the rows in `handed` out of their clusters' sums."""
        before = sums[:, -1].copy()
        np.subtract.at(sums, labels, handed)
        sums[sums[:, -1] <= ROUNDING * before] = 0


def mean_variances(rows: Rows) -> np.ndarray:
    """What `tol` is relative to. It is unweighted, as in scikit-learn, unless some weight is 0."""
    if rows.problems == 1 and (rows.weights is None or rows.weights.all()):
        return np.array([rows.moments().variance])
    return rows.scatter.totals / rows.scatter.weights / rows.d


def _farthest(
    centers: np.ndarray, known: np.ndarray | None, most: int, block: Block, first: int
) -> tuple[list, ...]:
    own = None if known is None else known[first : first + block.n]
    labels, distances = distances_to(block, centers, own)
    lengths = np.square(centers, dtype=np.float64).sum(axis=1)
    distances[distances <= ROUNDING**2 * lengths[labels]] = 0
    if block.weights is not None:
        distances[block.weights == 0] = 0
    most, n = min(most, block.length), block.length
    found = np.argpartition(distances.reshape(-1, n), -most, axis=1)[:, -most:]
    found = (found + np.arange(0, block.n, n)[:, None]).ravel()
    found = np.sort(found[distances[found] > 0])
    return [found + first], [labels[found]], [distances[found]]


def _farthest_rows(
    rows: Rows, centers: np.ndarray, is_empty: np.ndarray, labels: np.ndarray | None = None
) -> tuple[np.ndarray, ...]:
    """The rows farthest from their centres, their labels, and an empty cluster for each.

    `is_empty` has a row for each problem. Known `labels` save a search.
    """
    counts = is_empty.sum(axis=1)
    task = partial(_farthest, centers, labels, int(counts.max()))
    indices, labels, distances = map(np.concatenate, rows.map_reduce(task))
    kept = lowest_by_label(indices // rows.length, -distances, counts)
    counts = np.bincount(indices[kept] // rows.length, minlength=rows.problems)
    filled = np.flatnonzero(is_empty & (is_empty.cumsum(axis=1) <= counts[:, None]))
    return indices[kept], labels[kept], filled


def with_empty_refilled(rows: Rows, result: Clustering) -> np.ndarray | None:
    """The centres, with unused ones put on the farthest rows; or None if every row is a centre."""
    centers, labels = rows.backend.fetch(result.centers, result.labels)
    is_empty = result.totals[:, :, 1] == 0
    farthest, _, filled = _farthest_rows(rows, rows.metric.compared(centers), is_empty, labels)
    if not len(farthest):
        return None
    centers = centers.copy()
    centers[filled] = rows.take(farthest)
    return centers
