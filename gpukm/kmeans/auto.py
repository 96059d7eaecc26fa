"""The default fit: which stages a problem gets, and how much of each.

1. A search on a sample improves the seeds, if that is cheap.
2. Mini-batch passes follow, unless the sample was every row.
3. Lloyd finishes, for as long as it pays.

The schedule depends only on the problem's shape and the effort, never on the clock or the device.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukm.backends.protocol import Block, Rows
from gpukm.backends.state import BackendArray, Projection, SmallFit
from gpukm.kmeans import local_search, minibatch
from gpukm.kmeans.lloyd import Clustering, Lloyd, measured
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.seeding import greedy_trials
from gpukm.kmeans.tuning import TUNING

SEARCH_SHARE = 0.8  # of max_iter, when only Lloyd follows the search


class Schedule(NamedTuple):
    sample_rows: int  # to seed on
    search_iterations: int  # on that sample
    patience: int  # failed moves in a row that end the search
    search_charge: float  # what a pass of the search counts for, against max_iter
    passes: float  # of mini-batch training; with none, Lloyd runs to a fixed point
    finishing_iterations: int = 0
    finishing_gain: float = 0  # an iteration that improves the inertia by less ends the fit


def work(n: int, k: int, rows: Rows) -> int:
    """The cost of one Lloyd iteration, in multiply-adds, with its overheads."""
    return n * (k + 24) * (rows.width + 24) + 64 * k * rows.d


def schedule(rows: Rows, k: int, effort: float, is_batch: bool = False) -> Schedule:
    """A batch of problems gets no spare work, since its caller waits for all of them."""
    n = rows.length
    patience = math.ceil(min(TUNING.patience, k / 3) * effort)  # few centres allow few moves
    charge = 1 / max(effort, 1)  # or max_iter would cancel any extra effort
    sample = min(n, max(TUNING.search_rows_per_cluster * k, TUNING.fewest_search_rows))
    cost, cheap = work(sample, k, rows), TUNING.cheap_batch_work if is_batch else TUNING.cheap_work
    if cost <= cheap * effort:
        most = min(TUNING.most_search_iterations, TUNING.search_work / cost)
        iterations = math.ceil(effort * most)
        if n <= min(1.5 * sample, rows.sample_limit):
            return Schedule(n, iterations, patience, charge, 0)
    else:
        wanted = int(min(effort, 1) * TUNING.seeding_rows_per_cluster * k) + TUNING.axis_rows
        sample, iterations = min(n // 8, wanted), 0
    spare = TUNING.affordable_work / work(n, k, rows)
    usual = max(TUNING.usual_passes, spare)
    if is_batch:
        spare, usual = 0, max(TUNING.fewest_batch_passes, TUNING.batch_rows * k / n)
        usual = min(usual, TUNING.most_batch_passes)
    enough = max(TUNING.fewest_passes, TUNING.settling_rows * k / n)
    passes = min(usual, TUNING.most_passes, enough)
    is_light = k * rows.width <= TUNING.light_row and n > 200 * k and not is_batch
    finishing = 60 if is_light else min(spare // 8 * 2, 10)
    gain = min(1e-5, 5e-7 * k) / effort
    return Schedule(
        sample, iterations, patience, charge, effort * passes, int(effort * finishing), gain
    )


def small_fit(plan: Schedule, k: int, max_iter: int, rng: np.random.Generator) -> SmallFit:
    """For a backend, all that `improve` would do with a `plan` that has no mini-batch passes."""
    max_iter = min(max_iter, 2**30)  # kernels count in 32 bits
    return SmallFit(
        k=k,
        seed=int(rng.spawn(1)[0].integers(2**63)),  # a backend that declines uses up no draws
        trials=greedy_trials(k),
        iterations=min(plan.search_iterations, int(SEARCH_SHARE * max_iter / plan.search_charge)),
        patience=min(plan.patience, 2**30),
        trial_iterations=TUNING.trial_iterations,
        trial_gain=TUNING.trial_gain,
        relaxation=TUNING.relaxation,
        optimism=local_search.optimism_at(plan.patience),
        neighbourly=TUNING.neighbourly,
        charge=plan.search_charge,
        max_iter=max_iter,
    )


def improve(
    rows: Rows,
    sample: Block | None,
    centers: BackendArray,
    projection: Projection | None,
    plan: Schedule,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Clustering:
    """Train from `centers`, which were seeded on `sample`, in at most `max_iter` passes."""

    def left() -> int:
        return 0 if monitor.stopped else math.floor(max_iter - monitor.passes + 1e-9)

    share = plan.search_charge * (sample.n / rows.n if sample else 1)
    spare = (
        max_iter - min(max_iter, math.ceil(plan.passes)) if plan.passes else SEARCH_SHARE * max_iter
    )
    if sample and (iterations := min(plan.search_iterations, int(spare / share))):
        centers = local_search.search(
            sample, centers, iterations, plan.patience, rng, monitor=monitor, share=share
        )
    if not plan.passes:
        return Lloyd(rows, monitor).run(centers, left())
    if left() and monitor.resuming != "lloyd":
        centers = minibatch.train(rows, centers, plan.passes, left(), rng, monitor, projection)
    if iterations := min(plan.finishing_iterations, left()):
        lloyd = Lloyd(rows, monitor)
        return lloyd.run(centers, iterations, tol, TUNING.relaxation, plan.finishing_gain)
    return measured(rows, centers)
