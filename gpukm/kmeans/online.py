"""Mini-batch k-means under scikit-learn's controls: a batch size, early stopping, reassignment."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukm.backends.protocol import Rows
from gpukm.kmeans import groups, local_search, seeding
from gpukm.kmeans.fit import Settings, starting_centers
from gpukm.kmeans.lloyd import mean_variances, measured
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.relocation import make_moves, plan_moves, shortlist, stakes
from gpukm.kmeans.sampling import coreset
from gpukm.kmeans.training import Trainer, mean_errors, one_batch, partition, start_from
from gpukm.kmeans.tuning import TUNING

# The batch of step t counts in proportion to t to this power, so early mistakes fade.
RECENCY = 2
# Each pass has the same batches, so their error would creep down for ever.
LEAST_IMPROVEMENT = 1e-3
ROWS_PER_CLUSTER_BEFORE_REASSIGNING = 10
# A stream has drifted if a batch's means explain this share of its error, and this many times what
# they would by chance.
DRIFT_SHARE, DRIFT_RATIO = 0.1, 3
DRIFT_ROWS, DRIFT_VALUES, DRIFT_ITERATIONS, DRIFT_PATIENCE = 2048, 2**24, 60, 2


@dataclass(frozen=True)
class Controls:
    batch_size: int
    max_no_improvement: int | None
    reassignment_ratio: float


class State(NamedTuple):
    centers: np.ndarray
    masses: np.ndarray
    steps: int
    squared_total: float = math.nan  # estimated from recent batches


def best_start(rows: Rows, settings: Settings, rng: np.random.Generator, monitor: Monitor) -> State:
    """The best of `n_init` seedings, judged on a sample."""
    k = settings.n_clusters
    trials = seeding.greedy_trials(k)
    starts = [
        starting_centers(rows, settings, trials, rng, monitor) for _ in range(settings.n_init)
    ]
    if len(starts) > 1:
        sample = coreset(rows, settings.init_size or rows.n, k, rng)[0]
        starts.sort(key=lambda centers: measured(sample, centers).squared_total)
    return State(rows.backend.to_host(starts[0]).astype(rows.center_dtype), np.zeros(k), 0)


class _Plateau:
    """Counts the steps since a smoothed batch error last reached a new low."""

    def __init__(self, smoothing: float) -> None:
        self.smoothing, self.level, self.lowest, self.waited = smoothing, math.nan, math.inf, 0

    def add(self, error: float) -> None:
        self.level = (
            error if math.isnan(self.level) else self.level + self.smoothing * (error - self.level)
        )
        self.waited = self.waited + 1
        if self.level < self.lowest * (1 - LEAST_IMPROVEMENT):
            self.lowest, self.waited = self.level, 0


def train(
    rows: Rows, settings: Settings, controls: Controls, rng: np.random.Generator, monitor: Monitor
) -> State:
    """Steps are counted as scikit-learn's are, though a batch may be up to twice as large."""
    k, size, to_host = settings.n_clusters, min(controls.batch_size, rows.n), rows.backend.to_host
    batches = partition(rows, rows.n // size, k, rng)
    count, size = batches.count, min(size, batches.size)
    centers = rows.metric.compared(best_start(rows, settings, rng, monitor).centers)
    # The running means are the result, so float64 rows get float64 sums however loose they are.
    errors = np.zeros(1) if rows.center_dtype == np.float64 else mean_errors(rows, centers, rng)
    trainer = Trainer(rows, start_from(rows, centers, errors, TUNING.hartigan, 0), batches)
    groups.regroup(trainer, rng)
    plateau = _Plateau(min(1, 2 * size / (rows.n + 1)))
    # scikit-learn's tol is for a running mean. Recency makes each step this much longer.
    tolerance = settings.tol and settings.tol * mean_variances(rows)[0] * (RECENCY + 1) ** 2
    lookahead = 1 if tolerance else min(rows.backend.lookahead, count, 8)  # it may stop soon
    done, last = 0, settings.max_iter * rows.n // size
    next_review = math.ceil(ROWS_PER_CLUSTER_BEFORE_REASSIGNING * k / size)
    while done < last:
        if done >= next_review:
            _reassign(trainer, controls.reassignment_ratio, rng)
            groups.regroup(trainer, rng)
            next_review = done + min(count, math.ceil(done / 2))
        first, done = done, min(done + lookahead, last, (done // count + 1) * count)
        for step in range(first, done):
            trainer.step(step, ((step + 1) / (step + 2)) ** RECENCY)
        errors = to_host(trainer.slot(first, done - first).scores)[:, 0].reshape(done - first, -1)
        for error in errors.sum(axis=1).tolist():
            plateau.add(error * count)
            monitor.record("mini-batch", plateau.level, size / rows.n)
        patience = controls.max_no_improvement
        if patience is not None and plateau.waited >= max(1, patience):
            break
        if tolerance:
            earlier, centers = centers, to_host(trainer.table.centers).copy()
            if done > 1 and np.square(centers - earlier, dtype=np.float64).sum() <= tolerance:
                break
    masses = to_host(trainer.table.tallies)[:, 0].copy()
    return State(to_host(trainer.table.centers), masses, done, plateau.level)


def absorb(rows: Rows, state: State, controls: Controls, rng: np.random.Generator) -> State:
    """One step with all of `rows`: each centre becomes the mean of every row it has been given."""
    centers, masses = rows.metric.compared(state.centers), state.masses
    size, to_host = math.ceil(rows.n / rows.batch_count(1)), rows.backend.to_host
    period = math.ceil(ROWS_PER_CLUSTER_BEFORE_REASSIGNING * len(centers) / rows.n)
    ratio = controls.reassignment_ratio
    for first in range(0, rows.n, size):  # a batch too large for memory takes several steps
        indices = np.arange(first, min(first + size, rows.n))
        weights = None if rows.weights is None else rows.weights[indices]
        if weights is not None and not weights.any():
            continue
        piece = rows.whole() if rows.n <= size else rows.subset(indices, weights)
        start = start_from(piece, centers, np.zeros(1), 0, masses)
        trainer = Trainer(piece, start, one_batch(piece))
        trainer.step(0, 1)
        before = State(centers, masses, 0)
        if ratio and _has_drifted(trainer, before):
            centers, masses = _refitted(piece, before, rng)
            continue
        if (state.steps + 1) % period == 0:
            _reassign(trainer, ratio, rng)
        centers, masses = to_host(trainer.table.centers), to_host(trainer.table.tallies)[:, 0]
    return State(centers, masses.copy(), state.steps + 1)


def _has_drifted(trainer: Trainer, before: State) -> bool:
    """Whether the batch sits off its centres by more than chance would put it."""
    rows, (error, _, weight) = trainer.rows, (part[0] for part in trainer.usage())
    if before.centers.size > DRIFT_VALUES // 4:
        return False
    used = np.flatnonzero(weight)
    shifts = rows.backend.to_host(trainer.table.centers)[used] - before.centers[used]
    masses, weight = before.masses[used], weight[used]
    merging_cost = np.vecdot(shifts, shifts) @ (masses * (1 + masses / weight))  # Ward's
    return merging_cost > error.sum() * max(DRIFT_SHARE, DRIFT_RATIO * len(used) / rows.n)


def _refitted(batch: Rows, before: State, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Clusters the batch along with the centres, which stand for all earlier rows.

    Old centres can then merge, and so free one for rows of a new kind.
    """
    k, backend = len(before.centers), batch.backend
    sample = coreset(batch, min(DRIFT_ROWS, DRIFT_VALUES // batch.d), k, rng)[0]
    points = np.vstack([before.centers, sample.take(np.arange(sample.n))])
    weights = np.append(
        before.masses, np.ones(sample.n) if sample.weights is None else sample.weights
    )
    rows = backend.load(points, weights, batch.metric)
    centers = local_search.search(rows, points[:k], DRIFT_ITERATIONS, DRIFT_PATIENCE, rng)
    return centers, rows.label(centers)[1][:, 1]


def _reassign(trainer: Trainer, ratio: float, rng: np.random.Generator) -> None:
    """Centres with under `ratio` of the largest mass move, if they would do more good elsewhere."""
    masses = trainer.backend.to_host(trainer.table.tallies)[None, :, 0]
    is_light = masses < ratio * masses.max()
    if most := min(int(is_light.sum()), masses.size // 2, TUNING.most_moves):
        priced = stakes(np.where(is_light, 1, np.inf), np.ones(masses.shape), np.array([most]))
        if moves := plan_moves(shortlist(trainer, priced, rng), priced):
            make_moves(trainer, moves)
            groups.follow(trainer, moves)
