"""A local search for small problems: move a few centres, run Lloyd, keep what is better."""

import math

import numpy as np

from gpukm.kmeans.lloyd import Clustering, Lloyd
from gpukm.kmeans.minibatch import deal, fresh
from gpukm.kmeans.relocation import make_moves, plan_moves

STRIDE = 1.6
TRIAL_ITERATIONS = 12
# Neighbours close the gap that a removed centre leaves, so a move is tried even if its gain looks
# like only this share of its loss.
OPTIMISM = 0.25


def search(
    lloyd: Lloyd,
    seeds: np.ndarray,
    iterations: int,
    patience: int,
    rng: np.random.Generator,
    gain: float = 2e-3,
) -> Clustering:
    """The best clustering found within `iterations` of Lloyd, or `patience` failures in a row.

    A trial ends once an iteration improves the inertia by less than `gain`.
    """
    rows, monitor, k = lloyd.rows, lloyd.monitor, len(seeds)
    last_pass = monitor.passes + iterations * lloyd.share

    def left() -> int:
        return (
            0 if monitor.stopped else math.floor((last_pass - monitor.passes) / lloyd.share + 1e-6)
        )

    def polish(centers: np.ndarray) -> Clustering:
        return lloyd.run(centers, min(TRIAL_ITERATIONS, left()), 1e-5, STRIDE, gain)

    best = polish(seeds)
    most, failures = math.ceil(k / 5), 0
    removals, splits = np.zeros(k), np.zeros(k)  # how often each has been tried in vain
    while k > 1 and best.squared_total > 0 and failures < patience and left() > 2:
        tightness = best.squared_total / max(lloyd.scatter, 1e-300)
        centers = rows.metric.compared(best.centers)
        trainer = rows.start_training(fresh(centers, 1, deal(rows.n, 1, rng), 0, tightness))
        trainer.label(0)
        monitor.record(lloyd.stage, best.squared_total, lloyd.share)
        usage = trainer.usage()
        losses = OPTIMISM * usage.utility * 1.3**removals
        moves = plan_moves(rows, trainer, usage, losses, 0.8**splits, most, rng)
        if moves is None:
            break
        make_moves(trainer, moves)
        victims, donors = moves.victims, moves.splits.clusters
        trial = polish(trainer.centers().astype(rows.center_dtype))
        if trial.squared_total < best.squared_total * (1 - 1e-4):
            best, failures = trial, 0
            removals[victims] = splits[donors] = 0
        else:
            most, failures = max(1, len(victims) // 2), failures + 1
            if len(victims) == 1:
                removals[victims] += 1
                splits[donors] += 1
    return best
