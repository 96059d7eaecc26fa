"""A whole fit: seeding, training and the choice among several starts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukm.algorithms import auto, seeding
from gpukm.algorithms.lloyd import Clustering, Lloyd
from gpukm.algorithms.monitor import Monitor, Pass
from gpukm.algorithms.sampling import coreset
from gpukm.backends.metric import RIGHT_ANGLE, reported_inertia
from gpukm.backends.protocol import Rows

Init = str | np.ndarray | Callable[[], np.ndarray]


@dataclass(frozen=True)
class Settings:
    n_clusters: int
    init: Init = "k-means++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    algorithm: str = "auto"
    effort: float = 1.0
    init_size: int | None = None
    recenter_seeds: bool = False


class Fitted(NamedTuple):
    """A finished fit, all on the host."""

    centers: np.ndarray
    labels: np.ndarray
    inertia: float
    history: list[Pass]


def fit(rows: Rows, settings: Settings, rng: np.random.Generator, monitor: Monitor) -> Fitted:
    """The best of `n_init` runs."""
    training = trainable(rows, settings.n_clusters)
    best: Fitted | None = None
    try:
        for _ in range(settings.n_init):
            monitor.begin_run()
            found = finished(
                rows, training, _run(training, settings, rng, monitor), settings.max_iter, monitor
            )
            if best is None or found.inertia < best.inertia:
                best = found
            if monitor.stopped:
                break
    finally:
        monitor.close()
    assert best is not None
    return best


def trainable(rows: Rows, k: int = 1) -> Rows:
    """`rows`, with no weight on those that have no direction."""
    if rows.n < k:
        raise ValueError(f"n_samples={rows.n} should be >= n_clusters={k}.")
    flat = rows.directionless()
    if not len(flat):
        return rows
    weights = np.ones(rows.n) if rows.weights is None else rows.weights.copy()
    weights[flat] = 0
    if not weights.any():
        kind = "zero" if rows.metric == "cosine" else "constant"
        raise ValueError(f"metric='{rows.metric}' needs a row that has weight and is not {kind}.")
    return rows.reweighted(weights)


def _run(rows: Rows, settings: Settings, rng: np.random.Generator, monitor: Monitor) -> Clustering:
    k, max_iter, tol = settings.n_clusters, settings.max_iter, settings.tol
    if settings.algorithm != "auto" or not isinstance(settings.init, str):
        centers = starting_centers(rows, settings, seeding.greedy_trials(k), rng, monitor)
        return Lloyd(rows, monitor).run(centers, max_iter, tol)
    plan = auto.schedule(rows, k, settings.effort)
    sample = coreset(rows, plan.sample_rows, k, rng)[0]
    trials = seeding.greedy_trials(k) if plan.search_iterations else 1
    source = rows if settings.init_size or settings.init != "k-means++" else sample
    centers = starting_centers(source, settings, trials, rng, monitor)
    return auto.improve(rows, sample, centers, plan, max_iter, tol, rng, monitor)


def finished(
    rows: Rows, training: Rows, result: Clustering, max_iter: int, monitor: Monitor
) -> Fitted:
    """Give any unused centre some rows if passes are left, and bring the result to the host."""
    labels = rows.backend.to_host(result.labels)
    ended_in_lloyd = bool(monitor.history) and monitor.history[-1].stage == "lloyd"
    while not ended_in_lloyd and shortfall(labels, len(result.centers)) and not monitor.stopped:
        if monitor.passes + 1 > max_iter:
            break
        earlier, result = result, Lloyd(training, monitor, "refill").run(result.centers, 1, 0)
        labels = rows.backend.to_host(result.labels)
        if result.squared_total >= earlier.squared_total * (1 - 1e-9):
            break
    total = result.squared_total
    if training is not rows:
        flat = rows.directionless()
        total += RIGHT_ANGLE * (len(flat) if rows.weights is None else rows.weights[flat].sum())
    monitor.end_run("finish", total)
    return Fitted(
        result.centers, labels, reported_inertia(float(total), rows.metric), monitor.history
    )


def starting_centers(
    rows: Rows, settings: Settings, trials: int, rng: np.random.Generator, monitor: Monitor
) -> np.ndarray:
    if not isinstance(settings.init, str):
        return settings.init() if callable(settings.init) else settings.init
    return seed(rows, settings, trials, rng, monitor)[0]


def seed(
    rows: Rows, settings: Settings, trials: int, rng: np.random.Generator, monitor: Monitor
) -> tuple[np.ndarray, np.ndarray]:
    """Starting centres by a named method, and the rows that they came from."""
    k = settings.n_clusters
    pool, numbers = coreset(rows, settings.init_size or rows.n, k, rng)
    sample, refinements = pool, 0
    if settings.init == "random":
        seeds = seeding.random_seeds(pool, k, rng)
    else:
        if settings.init == "k-means||":
            candidates, weights = seeding.parallel_candidates(pool, k, rng)
            pool, numbers, refinements = pool.subset(candidates, weights), numbers[candidates], 10
        seeds = seeding.d2_seeds(pool, k, trials, rng, monitor)
    centers = pool.take(seeds).astype(rows.center_dtype)
    if refinements:
        centers = Lloyd(pool, Monitor()).run(centers, refinements, 1e-4).centers
    if settings.recenter_seeds:
        centers = Lloyd(sample, Monitor()).run(centers, 1, 0).centers
    return centers, numbers[seeds]


def shortfall(labels: np.ndarray, k: int) -> str | None:
    """The warning to give when fewer than k clusters have rows."""
    found = np.count_nonzero(np.bincount(labels))
    if found == k:
        return None
    return (
        f"Number of distinct clusters ({found}) found smaller than n_clusters ({k}). "
        "Possibly due to duplicate points in X."
    )
