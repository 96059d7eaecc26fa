"""A whole fit: seeding, training and the choice among several starts."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpukm.algorithms import seeding
from gpukm.algorithms.lloyd import Clustering, lloyd
from gpukm.algorithms.monitor import Monitor
from gpukm.backends.protocol import Rows


@dataclass(frozen=True)
class Settings:
    n_clusters: int
    init: str | Callable[[], np.ndarray] = "k-means++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    algorithm: str = "auto"


def fit(rows: Rows, settings: Settings, rng: np.random.Generator, monitor: Monitor) -> Clustering:
    """The best of `n_init` runs, with its labels on the host."""
    check_enough_rows(rows, settings.n_clusters)
    best: Clustering | None = None
    try:
        for _ in range(settings.n_init):
            centers = starting_centers(rows, settings, rng, monitor)
            result = lloyd(rows, centers, settings.max_iter, settings.tol, monitor)
            if best is None or result.squared_total < best.squared_total:
                best = result
            if monitor.stopped:
                break
    finally:
        monitor.close()
    assert best is not None
    return replace(best, labels=rows.backend.to_host(best.labels))


def check_enough_rows(rows: Rows, k: int) -> None:
    if rows.n < k:
        raise ValueError(f"n_samples={rows.n} should be >= n_clusters={k}.")


def starting_centers(
    rows: Rows, settings: Settings, rng: np.random.Generator, monitor: Monitor
) -> np.ndarray:
    k = settings.n_clusters
    if callable(settings.init):
        return settings.init()
    if settings.init == "random":
        seeds = seeding.random_seeds(rows, k, rng)
    else:
        seeds = seeding.d2_seeds(rows, k, seeding.greedy_trials(k), rng, monitor)
    return rows.take(seeds).astype(rows.center_dtype)


def shortfall(labels: np.ndarray, k: int) -> str | None:
    """The warning to give when fewer than k clusters have rows."""
    found = np.count_nonzero(np.bincount(labels))
    if found == k:
        return None
    return (
        f"Number of distinct clusters ({found}) found smaller than n_clusters ({k}). "
        "Possibly due to duplicate points in X."
    )
