"""A whole fit: seeding, training and the choice among several starts."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import RIGHT_ANGLE
from gpukm.backends.protocol import Rows
from gpukm.kmeans import auto, seeding
from gpukm.kmeans.checkpoint import Checkpoint, State, Store
from gpukm.kmeans.lloyd import Clustering, Lloyd, measured
from gpukm.kmeans.monitor import Monitor, Pass, as_history
from gpukm.kmeans.sampling import coreset

Init = str | np.ndarray | Callable[[], np.ndarray]

PARALLEL_ROUNDS, FEW_PARALLEL_ROUNDS = 5, 2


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


def fit(
    rows: Rows,
    settings: Settings,
    rng: np.random.Generator,
    monitor: Monitor,
    store: Store | None = None,
) -> Fitted:
    """The best of `n_init` runs. With a `store`, progress is kept there and resumed from it."""
    training = trainable(rows, settings.n_clusters)
    monitor.checkpoint = checkpoint = Checkpoint(store, rng) if store else None
    saved = (checkpoint and checkpoint.saved) or {}
    best: Fitted | None = None
    if "best_centers" in saved:
        labels = rows.backend.to_host(measured(rows, saved["best_centers"]).labels)
        best = Fitted(
            saved["best_centers"], labels, saved["best_inertia"], as_history(saved["best_history"])
        )
    with closing(monitor):
        for run in range(settings.n_init):
            if run < saved.get("run", 0):
                if callable(settings.init):
                    settings.init()  # it may have state of its own to advance
                continue
            if checkpoint:
                checkpoint.outer = {"run": run} | (_as_state(best) if best else {})
            monitor.begin_run()
            result = _run(training, settings, rng, monitor)
            found = finished(rows, training, result, settings.max_iter, monitor)
            if best is None or found.inertia < best.inertia:
                best = found
            if monitor.stopped:
                break
    assert best is not None
    return best


def _as_state(best: Fitted) -> State:
    return {
        "best_centers": best.centers,
        "best_inertia": best.inertia,
        "best_history": json.dumps(best.history),
    }


def trainable(rows: Rows, k: int = 1) -> Rows:
    """`rows`, with no weight on those that have no direction."""
    if rows.n < k:
        raise ValueError(f"n_samples={rows.n} should be >= n_clusters={k}.")
    flat = rows.zero_norm()
    if not len(flat):
        return rows
    weights = np.ones(rows.n) if rows.weights is None else rows.weights.copy()
    weights[flat] = 0
    if not weights.any():
        kind = "constant" if rows.metric.subtracts_mean else "zero"
        raise ValueError(
            f"metric='{rows.metric.name}' needs a row that has weight and is not {kind}."
        )
    return rows.reweighted(weights)


def _run(rows: Rows, settings: Settings, rng: np.random.Generator, monitor: Monitor) -> Clustering:
    k, max_iter, tol = settings.n_clusters, settings.max_iter, settings.tol
    if settings.algorithm != "auto" or not isinstance(settings.init, str):
        centers = starting_centers(rows, settings, seeding.greedy_trials(k), rng, monitor)
        return Lloyd(rows, monitor).run(centers, max_iter, tol)
    plan, sample = auto.schedule(rows, k, settings.effort), rows
    if rows.sample_limit and not monitor.resuming:
        sample = coreset(rows, plan.sample_rows, k, rng)[0]
    else:
        plan = plan._replace(search_iterations=0)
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
        flat = rows.zero_norm()
        total += RIGHT_ANGLE * (len(flat) if rows.weights is None else rows.weights[flat].sum())
    monitor.end_run("finish", total)
    return Fitted(result.centers, labels, rows.metric.inertia(float(total)), monitor.history)


def starting_centers(
    rows: Rows, settings: Settings, trials: int, rng: np.random.Generator, monitor: Monitor
) -> np.ndarray:
    if not isinstance(settings.init, str):
        return settings.init() if callable(settings.init) else settings.init
    if monitor.checkpoint and monitor.checkpoint.saved:
        return monitor.checkpoint.saved["centers"].astype(rows.center_dtype)
    return seed(rows, settings, trials, rng, monitor)[0]


def seed(
    rows: Rows, settings: Settings, trials: int, rng: np.random.Generator, monitor: Monitor
) -> tuple[np.ndarray, np.ndarray]:
    """Starting centres by a named method, and the rows that they came from."""
    k, sample, numbers = settings.n_clusters, rows, None
    # Rows that must stay where they are get k-means||, in few rounds.
    is_parallel = settings.init == "k-means||" or not rows.sample_limit
    if settings.init_size or (settings.init == "k-means++" and not is_parallel):
        sample, numbers = coreset(rows, settings.init_size or rows.n, k, rng)
    if settings.init == "random":
        seeds = seeding.random_seeds(sample, k, rng)
        centers = sample.take(seeds)
    elif is_parallel:
        rounds = PARALLEL_ROUNDS if settings.init == "k-means||" else FEW_PARALLEL_ROUNDS
        candidates, weights = seeding.parallel_candidates(sample, k, rounds, rng)
        pool = sample.subset(candidates, weights)
        chosen = seeding.d2_seeds(pool, k, trials, rng, monitor)
        start = pool.take(chosen).astype(rows.center_dtype)
        seeds, centers = candidates[chosen], Lloyd(pool, Monitor()).run(start, 10, 1e-4).centers
    else:
        seeds = seeding.d2_seeds(sample.whole(), k, trials, rng, monitor)
        centers = sample.take(seeds)
    centers = centers.astype(rows.center_dtype)
    if settings.recenter_seeds:
        centers = Lloyd(sample, Monitor()).run(centers, 1, 0).centers
    return centers, seeds if numbers is None else numbers[seeds]


def cluster_sizes(labels: np.ndarray, k: int) -> np.ndarray:
    """Less outliers, and in pieces, because bincount widens all that it is given."""
    pieces = (labels[start : start + 2**22] for start in range(0, len(labels), 2**22))
    return sum(
        (np.bincount(piece + 1, minlength=k + 1)[1:] for piece in pieces), np.zeros(k, np.int64)
    )


def shortfall(labels: np.ndarray, k: int) -> str | None:
    """The warning to give when fewer than k clusters have rows."""
    found = np.count_nonzero(cluster_sizes(labels, k))
    if found == k:
        return None
    return (
        f"Number of distinct clusters ({found}) found smaller than n_clusters ({k}). "
        "Possibly due to duplicate points in X."
    )
