"""Mini-batch k-means under scikit-learn's controls: a batch size, early stopping, reassignment."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukm.backends.protocol import Rows, Trainer
from gpukm.kmeans import minibatch, seeding
from gpukm.kmeans.fit import Settings, starting_centers
from gpukm.kmeans.lloyd import measured
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.relocation import make_moves, plan_moves
from gpukm.kmeans.sampling import coreset

# The batch of step t counts in proportion to t to this power, so early mistakes fade.
RECENCY = 2
# Each pass deals the same batches, so their error would creep down for ever.
LEAST_IMPROVEMENT = 1e-3
ROWS_PER_CLUSTER_BEFORE_REASSIGNING = 10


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
    return State(starts[0], np.zeros(k), 0)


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
    k = settings.n_clusters
    batches = minibatch.deal(rows.n, rows.batch_count(math.ceil(rows.n / controls.batch_size)), rng)
    count, size = batches.count, len(batches.offsets)
    centers = best_start(rows, settings, rng, monitor).centers
    trainer, groups = minibatch.start(rows, centers, batches, rng)
    plateau, tolerance = _Plateau(min(1, 2 / count)), settings.tol * rows.spread().variance
    lookahead = 1 if tolerance else min(rows.backend.lookahead, count)
    done, last = 0, settings.max_iter * count
    next_review = math.ceil(ROWS_PER_CLUSTER_BEFORE_REASSIGNING * k / size)
    while done < last:
        if done >= next_review:
            _reassign(rows, trainer, controls.reassignment_ratio, rng)
            next_review = done + min(count, math.ceil(done / 2))
            if groups:
                groups.refresh()
        first, done = done, min(done + lookahead, last)
        for step in range(first, done):
            trainer.label(step)
            trainer.absorb(((step + 1) / (step + 2)) ** RECENCY)
        for error in trainer.batch_errors(first, done - first):
            plateau.add(float(error) * count)
            monitor.record("mini-batch", plateau.level, 1 / count)
        if controls.max_no_improvement is not None and plateau.waited >= max(
            1, controls.max_no_improvement
        ):
            break
        if tolerance:
            earlier, centers = centers, trainer.centers()
            if done > 1 and np.square(centers - earlier, dtype=np.float64).sum() <= tolerance:
                break
    return State(trainer.centers(), trainer.masses(), done, plateau.level)


def absorb(rows: Rows, state: State, controls: Controls, rng: np.random.Generator) -> State:
    """One step with all of `rows`: each centre becomes the mean of every row it has been given."""
    centers, masses = rows.metric.compared(state.centers), state.masses
    size = math.ceil(rows.n / rows.batch_count(1))
    period = math.ceil(ROWS_PER_CLUSTER_BEFORE_REASSIGNING * len(centers) / rows.n)
    for first in range(0, rows.n, size):  # a batch too large for memory takes several steps
        numbers = np.arange(first, min(first + size, rows.n))
        weights = None if rows.weights is None else rows.weights[numbers]
        piece = rows if rows.n <= size else rows.subset(numbers, weights)
        start = minibatch.fresh(centers, 0, minibatch.deal(piece.n, 1, rng), 0, 0)
        trainer = piece.start_training(start._replace(masses=masses))
        trainer.label(0)
        trainer.absorb(1)
        if (state.steps + 1) % period == 0:
            _reassign(piece, trainer, controls.reassignment_ratio, rng)
        centers, masses = trainer.centers(), trainer.masses()
    return State(centers, masses, state.steps + 1)


def _reassign(rows: Rows, trainer: Trainer, ratio: float, rng: np.random.Generator) -> None:
    """Centres with under `ratio` of the largest mass move, if they would do more good elsewhere."""
    masses = trainer.masses()
    is_light = masses < ratio * masses.max()
    if is_light.any():
        usage = trainer.usage()
        most = min(int(is_light.sum()), len(masses) // 2, minibatch.MOST_MOVES)
        losses = np.where(is_light, usage.utility, np.inf)
        if most and (
            moves := plan_moves(rows, trainer, usage, losses, np.ones(len(masses)), most, rng)
        ):
            make_moves(trainer, moves)
