"""A whole fit: seeding, training and the choice among several starts."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import EUCLIDEAN, RIGHT_ANGLE
from gpukm.backends.protocol import Block, Rows
from gpukm.backends.state import BackendArray, FittedStack, Projection
from gpukm.kmeans import auto, seeding
from gpukm.kmeans.checkpoint import Checkpoint, State, Store
from gpukm.kmeans.lloyd import Clustering, Lloyd, measured, rounded, with_empty_refilled
from gpukm.kmeans.monitor import Monitor, Pass, as_history
from gpukm.kmeans.one_column import optimal_centers_of
from gpukm.kmeans.projection import is_faithful, projected, projection_for
from gpukm.kmeans.sampling import coreset
from gpukm.kmeans.tuning import TUNING

Init = str | np.ndarray | Callable[[], np.ndarray]


@dataclass(frozen=True)
class Settings:
    """A checkpoint's identity covers these fields: see io/checkpoint.py before adding one."""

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
    found: int | None = None  # how many clusters have rows, if that is known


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
            result = one_run(training, settings, rng, monitor)
            found = finished(rows, training, result, settings.max_iter, monitor)
            if best is None or found.inertia < best.inertia:
                best = found
            if monitor.stopped or _is_solvable(rows, settings):
                break
    assert best is not None
    return best


def fit_stack(
    rows: Rows, settings: Settings, rng: np.random.Generator, sharers: int
) -> FittedStack:
    """As `fit_stack_in_place`, all on the host."""
    found = fit_stack_in_place(rows.whole(), settings, rng, sharers)
    centers, labels = rows.backend.fetch(found.centers, found.labels)
    return found._replace(centers=centers, labels=labels)


def fit_stack_in_place(
    rows: Block, settings: Settings, rng: np.random.Generator, sharers: int
) -> FittedStack:
    """One run for each stacked problem. `sharers` is how many the caller is waiting for in all."""
    monitor, k = Monitor(), settings.n_clusters
    is_default = isinstance(settings.init, str) and settings.init == "k-means++"
    if is_default and settings.algorithm == "auto" and not _is_solvable(rows, settings):
        plan = auto.schedule(rows, k, settings.effort, sharers > 1)
        small = None if plan.passes else auto.small_fit(plan, k, settings.max_iter, rng)
        if small and (solved := rows.small_fits(small)):
            return solved
    found = one_run(rows, settings, rng, monitor, sharers)
    found = refilled(rows, found, settings.max_iter, monitor)
    centers, labels = found.centers.reshape(rows.problems, k, -1), rows.unstacked(found.labels, k)
    return FittedStack(centers, labels, found.errors, found.totals[:, :, 1].min(axis=1) > 0)


def _as_state(best: Fitted) -> State:
    return {
        "best_centers": best.centers,
        "best_inertia": best.inertia,
        "best_history": json.dumps(best.history),
    }


def trainable(rows: Rows, k: int = 1) -> Rows:
    """`rows`, with no weight on those that have no direction."""
    if rows.length < k:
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


def _is_solvable(rows: Rows, settings: Settings) -> bool:
    """Whether the optimum can be found directly, with no seeding and no second run."""
    is_default = settings.algorithm == "auto" and isinstance(settings.init, str)
    return is_default and rows.d == 1 and rows.metric == EUCLIDEAN


def one_run(
    rows: Rows, settings: Settings, rng: np.random.Generator, monitor: Monitor, sharers: int = 1
) -> Clustering:
    """Seeding and training. `sharers` is as for `auto.schedule`."""
    k, max_iter, tol = settings.n_clusters, settings.max_iter, settings.tol
    if _is_solvable(rows, settings):
        result = measured(rows, rounded(rows, optimal_centers_of(rows, k))[1])
        monitor.record("one column", result.squared_total)
        return result
    if settings.algorithm != "auto" or not isinstance(settings.init, str):
        centers = starting_centers(rows, settings, seeding.greedy_trials(k), rng, monitor)
        return Lloyd(rows, monitor).run(centers, max_iter, tol)
    plan = auto.schedule(rows, k, settings.effort, sharers > 1)
    if plan.passes and isinstance(rows, Block):
        rows.expect_training(k >= TUNING.two_level_clusters)
    if monitor.checkpoint and (saved := monitor.checkpoint.saved):
        fields = [saved[name] for name in Projection._fields if name in saved]
        projection = Projection(*fields) if fields else None
        sample, centers = None, saved["centers"]
    else:
        sample, centers, projection = _auto_start(rows, settings, plan, rng, monitor)
    if monitor.checkpoint and projection:
        monitor.checkpoint.outer |= projection._asdict()
    return auto.improve(rows, sample, centers, projection, plan, max_iter, tol, rng, monitor)


def _auto_start(
    rows: Rows, settings: Settings, plan: auto.Schedule, rng: np.random.Generator, monitor: Monitor
) -> tuple[Block | None, BackendArray, Projection | None]:
    """The sample to search on, if any; the seeds; and the projection that they are in, if any."""
    k = settings.n_clusters
    sample = coreset(rows, plan.sample_rows, k, rng)[0]
    source = rows if settings.init_size or settings.init != "k-means++" else sample
    if plan.search_iterations:
        return (
            sample,
            starting_centers(source, settings, seeding.greedy_trials(k), rng, monitor),
            None,
        )
    projection = projection_for(
        rows, sample, k, min(plan.passes, settings.max_iter), settings.effort, rng
    )
    if projection and source is sample:
        seeds = starting_centers(projected(sample, projection), settings, 1, rng, monitor)
        if is_faithful(rows, projection, seeds, rng):
            return None, seeds, projection
    centers = starting_centers(source, settings, 1, rng, monitor)
    if projection and source is not sample:
        seeds = ((centers - projection.origin) @ projection.axes).astype(np.float32)
        if is_faithful(rows, projection, seeds, rng):
            return None, seeds, projection
    return None, centers, None


def refilled(rows: Rows, result: Clustering, max_iter: int, monitor: Monitor) -> Clustering:
    """Give any unused centre some rows, if passes are left."""
    ended_in_lloyd = bool(monitor.history) and monitor.history[-1].stage == "lloyd"
    while not (ended_in_lloyd or result.totals[:, :, 1].all() or monitor.stopped):
        if monitor.passes + 1 > max_iter or not result.errors.any():
            break
        if (centers := with_empty_refilled(rows, result)) is None:
            break
        earlier, result = result, measured(rows, centers)
        monitor.record("refill", result.squared_total)
        if (result.errors >= earlier.errors * (1 - 1e-9)).all():
            break
    return result


def finished(
    rows: Rows, training: Rows, result: Clustering, max_iter: int, monitor: Monitor
) -> Fitted:
    """`result`, refilled and on the host."""
    result = refilled(training, result, max_iter, monitor)
    total, weights = result.squared_total, result.totals[0, :, 1]
    if training is not rows:
        flat = rows.zero_norm()
        total += RIGHT_ANGLE * (len(flat) if rows.weights is None else rows.weights[flat].sum())
    monitor.end_run("finish", total)
    inertia, found = rows.metric.inertia(float(total)), len(weights) if weights.all() else None
    centers, labels = rows.backend.fetch(result.centers, result.labels)
    return Fitted(centers, labels, inertia, monitor.history, found)


def starting_centers(
    rows: Rows, settings: Settings, trials: int, rng: np.random.Generator, monitor: Monitor
) -> BackendArray:
    if not isinstance(settings.init, str):
        return settings.init() if callable(settings.init) else settings.init
    if monitor.checkpoint and monitor.checkpoint.saved:
        return monitor.checkpoint.saved["centers"]
    return rounded(rows, seed(rows, settings, trials, rng, monitor)[0])[1]


def seed(
    rows: Rows, settings: Settings, trials: int, rng: np.random.Generator, monitor: Monitor
) -> tuple[BackendArray, np.ndarray]:
    """Starting centres by a named method, and the rows that they came from."""
    k, sample, indices = settings.n_clusters, rows, None
    if settings.init_size or settings.init == "k-means++":
        sample, indices = coreset(rows, settings.init_size or rows.n, k, rng)
    if settings.init == "k-means||":
        candidates, weights = seeding.parallel_candidates(sample, k, rng)
        pool = sample.subset(candidates, weights)
        chosen = seeding.d2_seeds(pool, k, trials, rng, monitor)
        start = rounded(pool, pool.as_centers(chosen))[1]
        seeds, centers = candidates[chosen], Lloyd(pool).run(start, 10, 1e-4).centers
    else:
        if settings.init == "random":
            seeds = seeding.random_seeds(sample, k, rng)
        else:
            seeds = seeding.d2_seeds(sample.whole(), k, trials, rng, monitor)
        centers = sample.subset(seeds, None).as_centers(None, rows.center_dtype)
    if settings.recenter_seeds:
        centers = Lloyd(sample).run(rounded(rows, centers)[1], 1).centers
    return centers, seeds if indices is None else rows.backend.to_host(indices)[seeds]


def cluster_sizes(labels: np.ndarray, k: int) -> np.ndarray:
    """Less outliers, and in pieces, because bincount widens all that it is given."""
    pieces = (labels[start : start + 2**18] for start in range(0, len(labels), 2**18))
    return sum(
        (np.bincount(piece + 1, minlength=k + 1)[1:] for piece in pieces), np.zeros(k, np.int64)
    )


def shortfall(labels: np.ndarray, k: int, found: int | None = None) -> str | None:
    """The warning to give when fewer than k clusters have rows. `found` saves counting."""
    found = found or int(np.count_nonzero(cluster_sizes(labels, k)))
    if found == k:
        return None
    return (
        f"Number of distinct clusters ({found}) found smaller than n_clusters ({k}). "
        "Possibly due to duplicate points in X."
    )
