"""A local search for small problems: move a few centres, run Lloyd, keep what is better."""

import math
from typing import Any

import numpy as np

from gpukm.backends.protocol import Block
from gpukm.backends.state import BackendArray
from gpukm.kmeans.lloyd import Lloyd, rounded
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.relocation import make_moves, plan_moves, shortlist, stakes
from gpukm.kmeans.training import Trainer, one_batch, start_from
from gpukm.kmeans.tuning import TUNING

# Finished problems leave the stack once they are this share of it.
FINISHED_SHARE = 0.25
# A smaller improvement may be only rounding, or a trial that stopped a little later.
LEAST_IMPROVEMENT = 1e-4
# Each time a move fails by itself, its victim seems this much dearer and its split less good.
DEARER, POORER = 1.3, 0.8


def optimism_at(patience: int) -> float:
    """More patience takes longer odds."""
    return TUNING.optimism * min(1, TUNING.patience / patience)


def search(
    rows: Block,
    seeds: np.ndarray,
    iterations: int,
    patience: int,
    rng: np.random.Generator,
    gain: float = TUNING.trial_gain,
    monitor: Monitor | None = None,
    share: float = 1,
) -> np.ndarray:
    """Each problem's best centres within `iterations` of Lloyd, or `patience` failures in a row.

    A trial ends once an iteration improves the inertia by less than `gain`. The rows are `share`
    of those that `monitor` follows.
    """
    count, backend, monitor = rows.problems, rows.backend, monitor or Monitor()
    k, left = len(seeds) // count, np.full(count, iterations)
    watcher = monitor if count == 1 else Monitor()

    def polished(rows: Block, centers: BackendArray, budgets: np.ndarray) -> tuple[Any, ...]:
        """Each problem's centres, as one row on the device; its error; and its iterations."""
        found = Lloyd(rows, watcher, "search", share).run(
            centers, np.minimum(budgets, TUNING.trial_iterations), 1e-5, TUNING.relaxation, gain
        )
        return found.centers.reshape(rows.problems, -1), found.errors, np.asarray(found.iterations)

    best, errors, used = polished(rows, seeds, left)
    left -= used
    most, failures = np.full(count, math.ceil(k / 5)), np.zeros(count, np.int64)
    optimism = optimism_at(patience)
    dearness, promise = np.full((count, k), optimism), np.ones((count, k))
    own = np.arange(count)  # the problems that are still in `rows`
    while k > 1 and not monitor.stopped:
        is_open = ((errors > 0) & (failures < patience) & (left > 2))[own]
        if not (remaining := np.count_nonzero(is_open)):
            break
        if remaining <= (1 - FINISHED_SHARE) * len(own):
            rows, own, is_open = _only(rows, is_open), own[is_open], is_open[is_open]
        centers = backend.copy_rows(best, own).reshape(-1, rows.d)
        if rows.metric.is_unit:
            centers = rounded(rows, centers)[1]
        start = start_from(rows, centers, errors[own] / rows.scatter.weights, 0)
        trainer = Trainer(rows, start, one_batch(rows))
        trainer.step(0, None)
        watcher.record("search", errors[0], share)
        left[own] -= is_open
        priced = stakes(dearness[own], promise[own], most[own] * is_open)
        moves = plan_moves(shortlist(trainer, priced, rng), priced)
        if moves is None:
            break
        make_moves(trainer, moves)
        is_tried = moves.counts > 0
        trial, trial_errors, used = polished(
            rows, rounded(rows, trainer.table.centers)[1], left[own] * is_tried
        )
        left[own] -= used
        is_better = is_tried & (trial_errors < errors[own] * (1 - LEAST_IMPROVEMENT))
        better = is_better.nonzero()[0]
        backend.copy_rows(trial, better, best, own[better])
        errors[own[better]] = trial_errors[better]
        failures[own] = np.where(is_better, 0, np.where(is_tried, failures[own] + 1, patience))
        most[own] = np.where(is_better, most[own], np.maximum(moves.counts // 2, 1))
        problems = moves.victims // k
        victims, donors = (own[problems] * k + part % k for part in (moves.victims, moves.donors))
        has_won, has_failed = is_better[problems], moves.counts[problems] == 1
        dearer = dearness.take(victims) * DEARER**has_failed
        dearness.put(victims, np.where(has_won, optimism, dearer))
        promise.put(donors, np.where(has_won, 1, promise.take(donors) * POORER**has_failed))
    if count > 1:
        monitor.record("search", errors.sum(), share * (iterations - left.min()))
    return backend.to_host(best).reshape(-1, rows.d)


def _only(rows: Block, is_kept: np.ndarray) -> Block:
    indices = np.flatnonzero(is_kept.repeat(rows.length))
    weights = None if rows.weights is None else rows.weights[indices]
    return rows.subset(indices, weights, len(indices) // rows.length)
