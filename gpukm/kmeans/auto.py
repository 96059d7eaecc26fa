"""The default fit: which stages a problem gets, and how much of each.

1. A search on a sample improves the seeds, if that is cheap.
2. Mini-batch passes follow, unless the sample was every row.
3. Lloyd finishes, for as long as it pays.

The schedule depends only on the problem's shape and the effort, never on the clock or the device.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukm.backends.protocol import Rows
from gpukm.kmeans import local_search, minibatch
from gpukm.kmeans.lloyd import Clustering, Lloyd, measured
from gpukm.kmeans.monitor import Monitor

SEARCH_ROWS_PER_CLUSTER, FEWEST_SEARCH_ROWS = 128, 8192
# In multiply-adds: the dearest iteration worth searching with, and what goes unnoticed in a fit.
CHEAP_WORK, AFFORDABLE_WORK = 2**27, 2**36
# With k x d up to this and many rows per cluster, bounds make late Lloyd iterations nearly free.
LIGHT_ROW = 2**13


class Schedule(NamedTuple):
    sample_rows: int  # to seed on
    search_iterations: int  # on that sample
    patience: int  # failed moves in a row that end the search
    passes: float  # of mini-batch training; with none, Lloyd runs to a fixed point
    finishing_iterations: int = 0
    finishing_gain: float = 0  # an iteration that improves the inertia by less ends the fit


def work(n: int, k: int, rows: Rows) -> int:
    """The cost of one Lloyd iteration, in multiply-adds, with its overheads."""
    return n * (k + 24) * (rows.width + 24) + 64 * k * rows.d


def schedule(rows: Rows, k: int, effort: float) -> Schedule:
    n, patience = rows.n, math.ceil(8 * effort)
    sample = min(n, max(SEARCH_ROWS_PER_CLUSTER * k, FEWEST_SEARCH_ROWS))
    cost = work(sample, k, rows)
    if cost <= CHEAP_WORK * effort:
        iterations = math.ceil(effort * min(240, 24 * CHEAP_WORK / cost))
        if n <= min(1.5 * sample, rows.sample_limit):
            return Schedule(n, iterations, patience, 0)
    else:
        sample, iterations = min(max(n // 8, 2 * k), 32 * k + 2048), 0
    affordable = AFFORDABLE_WORK / work(n, k, rows)
    # Three passes, or up to eight if they are cheap; fewer once they show each centre 4,000 rows.
    passes = min(max(3, affordable), 8, max(1.25, 4000 * k / n))
    is_light = k * rows.width <= LIGHT_ROW and n > 200 * k
    finishing = 60 if is_light else min(affordable // 4 * 2, 10)
    gain = min(1e-5, 5e-7 * k) / effort
    return Schedule(sample, iterations, patience, effort * passes, int(effort * finishing), gain)


def improve(
    rows: Rows,
    sample: Rows,
    centers: np.ndarray,
    plan: Schedule,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Clustering:
    """Train from `centers`, which were seeded on `sample`, in at most `max_iter` passes."""

    def left() -> int:
        return 0 if monitor.stopped else math.floor(max_iter - monitor.passes + 1e-9)

    share = sample.n / rows.n
    spare = max_iter - min(max_iter, math.ceil(plan.passes)) if plan.passes else 0.8 * max_iter
    if iterations := min(plan.search_iterations, int(spare / share)):
        lloyd = Lloyd(sample, monitor, "search", share)
        centers = local_search.search(lloyd, centers, iterations, plan.patience, rng).centers
    if not plan.passes:
        return Lloyd(rows, monitor).run(centers, left(), 0)
    if left() and monitor.resuming != "lloyd":
        centers = minibatch.train(rows, centers, plan.passes, left(), rng, monitor)
    if iterations := min(plan.finishing_iterations, left()):
        return Lloyd(rows, monitor).run(
            centers, iterations, tol, local_search.STRIDE, plan.finishing_gain
        )
    return measured(rows, centers)
