"""KMedians, KMedoids, KPrototypes, SpectralClustering and DBSCAN."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from sklearn import cluster
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import gpukm
from bench import data
from bench.measure import Line, change, peak_megabytes, timed


def medoids(rows: data.Data, k: int, metric: str) -> Line:
    import kmedoids

    X = rows.X
    runs = (
        timed(lambda: gpukm.KMedoids(k, metric=metric, random_state=0).fit(X).medoid_indices_, 2),
        timed(
            lambda: (
                kmedoids.fasterpam(pairwise_distances(X, metric=metric), k, random_state=0).medoids
            ),
            2,
        ),
    )
    costs = [
        pairwise_distances(X.astype(float), X[found], metric).min(axis=1).sum() for found, _ in runs
    ]
    work = f"KMedoids, {metric}: {rows.work(k)}"
    return Line(
        work, "FasterPAM, with its matrix", runs[0][1], runs[1][1], note=f"cost {change(*costs)}"
    )


def prototypes(numbers: np.ndarray) -> Line:
    from kmodes.kprototypes import KPrototypes

    rng = np.random.default_rng(0)
    hidden = numbers[:, :5] + rng.normal(size=(len(numbers), 5))
    codes = (hidden.argsort(axis=0).argsort(axis=0) / len(hidden)) ** 2 * [2, 3, 5, 8, 20]
    X, places = np.hstack([numbers[:, -5:], codes.astype(int)]), list(range(5, 10))
    ours, seconds = timed(lambda: gpukm.KPrototypes(8, categorical=places, random_state=0).fit(X))
    theirs, their_seconds = timed(
        lambda: KPrototypes(8, n_init=1, random_state=0).fit(X, categorical=places)
    )

    def cost(centers: np.ndarray) -> float:
        gaps = X[:, None] - centers.astype(float)
        return (
            (np.square(gaps[..., :5]).sum(2) + theirs.gamma * (gaps[..., 5:] != 0).sum(2))
            .min(1)
            .sum()
        )

    note = f"cost {change(cost(ours.prototypes_), cost(theirs.cluster_centroids_))}"
    work = f"KPrototypes: {len(X):,} rows, 5 numbers and 5 categories, k = 8"
    return Line(work, "kmodes, n_init=1", seconds, their_seconds, note=note)


def spectral(name: str, X: np.ndarray, truth: np.ndarray, solver: str) -> Line:
    settings = {"n_clusters": truth.max() + 1, "affinity": "nearest_neighbors", "random_state": 0}
    with warnings.catch_warnings(action="ignore"):
        runs = (
            timed(lambda: gpukm.SpectralClustering(**settings).fit_predict(X)),
            timed(
                lambda: cluster.SpectralClustering(
                    **settings, eigen_solver=solver, n_jobs=-1
                ).fit_predict(X)
            ),
        )
    note = "adjusted Rand index {:.3f} against {:.3f}".format(
        *(adjusted_rand_score(truth, own) for own, _ in runs)
    )
    work = f"SpectralClustering: {data.Data(name, X).work(truth.max() + 1)}"
    return Line(work, f"scikit-learn, {solver}", runs[0][1], runs[1][1], note=note)


def dbscan(name: str, X: np.ndarray, eps: float, least: int = 5) -> Line:
    ours, seconds = timed(lambda: gpukm.DBSCAN(eps, min_samples=least).fit_predict(X))
    rivals = [
        timed(
            lambda jobs=jobs: cluster.DBSCAN(eps, min_samples=least, n_jobs=jobs).fit_predict(X), 2
        )
        for jobs in (None, -1)
    ]
    peak = peak_megabytes(lambda: gpukm.DBSCAN(eps, min_samples=least).fit(X))
    differ = np.count_nonzero(ours != rivals[0][0])
    note = f"{ours.max() + 1:,} clusters; {differ} labels differ; {peak:.0f} MB"
    work = f"DBSCAN: {name}, {len(X):,} x {X.shape[1]}, eps = {eps}, min_samples = {least}"
    return Line(work, "scikit-learn", seconds, min(own for _, own in rivals), note=note)


def run(options: Namespace) -> Iterator[Line]:
    table, sentences = data.table(), data.embeddings(options.embeddings, "sentences")
    if find_spec("kmedoids"):
        for rows, k, metric in [
            (table, 10, "euclidean"), (table, 50, "manhattan"), (sentences, 100, "cosine"),
        ]:  # fmt: skip
            yield medoids(rows._replace(X=rows.X[::10][:5000].copy()), k, metric)
    for kind in (gpukm.KMedoids, gpukm.KMedians):
        seconds = timed(lambda kind=kind: kind(10, random_state=0).fit(table.X))[1]
        yield Line(f"{kind.__name__}: {table.work(10)}", "", seconds, np.nan)
    moons, halves = make_moons(200_000, noise=0.06, random_state=0)
    yield spectral("moons", moons[:50_000], halves[:50_000], "arpack")
    yield spectral(
        "blobs", *make_blobs(50_000, 64, centers=10, cluster_std=11, random_state=0), "lobpcg"
    )
    for eps, least in (0.005, 5), (0.015, 5), (0.05, 5), (0.05, 200):
        yield dbscan("moons", moons, eps, least)
    short = sentences.X[:50_000, :128]
    yield dbscan(sentences.name, short / np.linalg.norm(short, axis=1, keepdims=True), 0.7)
    for n in (10**5, 10**6):
        X = make_moons(n, noise=0.06, random_state=0)[0]
        seconds, peak = (
            timed(lambda X=X: gpukm.DBSCAN(0.5).fit(X))[1],
            peak_megabytes(lambda X=X: gpukm.DBSCAN(0.5).fit(X)),
        )
        yield Line(
            f"DBSCAN: moons, {n:,} x 2, eps = 0.5", "", seconds, np.nan, note=f"{peak:.0f} MB"
        )
    if find_spec("kmodes"):
        yield prototypes(table.X[:100_000].astype(float))
