"""SpectralClustering and DBSCAN."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn import cluster
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import gpukm
from bench import data
from bench.measure import Line, peak_megabytes
from bench.seeded import SEEDS, median_line, over_seeds

Labelled = tuple[np.ndarray, np.ndarray]


def moons(n: int, noise: float) -> list[Labelled]:
    return [make_moons(n, noise=noise, random_state=seed) for seed in SEEDS]


def bridged_moons(n: int) -> list[Labelled]:
    """A thin trail of rows joins the two, so that their graph is in one piece."""
    found = moons(n, 0.06)
    for X, _ in found:
        X[:200] = np.linspace([0, 0.5], [0, 1], 200)
    return found


def places(n: int, seed: int) -> np.ndarray:
    """Latitudes and longitudes in radians, around towns of very uneven size."""
    rng = np.random.default_rng(seed)
    towns = rng.uniform([-1, -3], [1, 3], (2000, 2))
    return towns[(2000 * rng.random(n) ** 4).astype(int)] + rng.laplace(0, 1e-3, (n, 2))


def spectral(name: str, inputs: list[Labelled], solver: str | None) -> Line:
    k = inputs[0][1].max() + 1
    settings = {"n_clusters": k, "affinity": "nearest_neighbors", "random_state": 0}
    ours, seconds = over_seeds(lambda own: gpukm.SpectralClustering(**settings).fit(own[0]), inputs)
    if any(connected_components(model.affinity_matrix_)[0] >= k for model in ours):
        raise ValueError(f"The graph of {name} falls apart, so no eigenvector would be timed.")
    sides, their_seconds = [ours], []
    if solver:
        settings |= {"eigen_solver": solver, "n_jobs": -1}
        with warnings.catch_warnings(action="ignore"):
            theirs, their_seconds = over_seeds(
                lambda own: cluster.SpectralClustering(**settings).fit(own[0]), inputs
            )
        sides.append(theirs)
    truths = [truth for _, truth in inputs]
    scores = [list(map(adjusted_rand_score, truths, (m.labels_ for m in own))) for own in sides]
    note = "adjusted Rand index " + " against ".join(f"{np.median(own):.3f}" for own in scores)
    work = f"SpectralClustering: {data.Data(name, inputs[0][0]).work(k)}"
    return median_line(
        work, f"scikit-learn, {solver}" if solver else "", seconds, their_seconds, note
    )


def dbscan(
    name: str, inputs: list[np.ndarray], eps: float, least: int = 5, metric: str = "euclidean"
) -> Iterator[Line]:
    settings, (n, d) = {"min_samples": least, "metric": metric}, inputs[0].shape
    ours, seconds = over_seeds(lambda X: gpukm.DBSCAN(eps, **settings).fit_predict(X), inputs)
    work = f"DBSCAN: {name}, {n:,} x {d}, eps = {eps}, min_samples = {least}"
    theirs, their_seconds = over_seeds(
        lambda X: cluster.DBSCAN(eps, **settings, n_jobs=-1).fit_predict(X), inputs
    )
    peak = peak_megabytes(lambda: gpukm.DBSCAN(eps, **settings).fit(inputs[0]))
    note = f"{np.count_nonzero(np.not_equal(ours, theirs))} labels differ; {peak:.0f} MB"
    yield median_line(work, "scikit-learn", seconds, their_seconds, note)
    if d <= 3 and metric == "euclidean" and find_spec("dbscan"):
        from dbscan import DBSCAN

        theirs, their_seconds = over_seeds(lambda X: DBSCAN(X, eps, least)[0], inputs)
        note = f"{np.count_nonzero(np.less(ours, 0) != np.less(theirs, 0))} rows differ as noise"
        yield median_line(work, "dbscan", seconds, their_seconds, note)


def spectral_lines() -> Iterator[Line]:
    yield spectral("bridged moons", bridged_moons(50_000), "arpack")
    blobs = [make_blobs(20_000, 64, centers=10, cluster_std=11, random_state=s) for s in SEEDS]
    yield spectral("blobs", blobs, "lobpcg")
    for n in 10**5, 10**6:
        index = np.append(np.arange(n // 10), np.full(n - n // 10, n // 10 - 1))
        copied = [(X[index], truth[index]) for X, truth in bridged_moons(n // 10)]
        yield spectral("bridged moons, 90% copies of one row", copied, None)


def dbscan_lines() -> Iterator[Line]:
    flat = [X for X, _ in moons(150_000, 0.06)]
    for eps, least in (0.005, 5), (0.015, 5), (0.05, 200):
        yield from dbscan("moons", flat, eps, least)
    solid = [make_blobs(150_000, 3, centers=20, random_state=seed)[0] for seed in SEEDS]
    for eps, least in (0.12, 5), (0.4, 20):
        yield from dbscan("blobs", solid, eps, least)
    yield from dbscan("haversine", [places(50_000, seed) for seed in SEEDS], 2e-4, 5, "haversine")
    yield from dbscan("generated", [data.like_embeddings(20_000, 128, s) for s in SEEDS], 1.1)
    for n in 10**5, 10**6:
        inputs = [X for X, _ in moons(n, 0.06)]
        seconds = over_seeds(lambda X: gpukm.DBSCAN(0.5).fit(X), inputs)[1]
        peak = peak_megabytes(lambda X=inputs[0]: gpukm.DBSCAN(0.5).fit(X))
        yield median_line(f"DBSCAN: moons, {n:,} x 2, eps = 0.5", "", seconds, [], f"{peak:.0f} MB")


def run(options: Namespace) -> Iterator[Line]:
    yield from spectral_lines()
    yield from dbscan_lines()
