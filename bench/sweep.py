"""Each call at many shapes and types, beside its fastest peer. The worst ratios come first."""

import subprocess
import sys
import tempfile
import timeit
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import cluster, datasets, metrics, neighbors

import gpukm
from bench import data
from bench.measure import Case, Line, change, timed

Call = Callable[[], Any]

FITS = [
    (100, 4, 3), (1000, 2, 8), (2000, 64, 10), (10**4, 1, 2), (10**4, 20, 100), (3000, 768, 5),
    (5000, 4096, 16), (10**5, 8, 2), (10**5, 128, 32), (10**6, 1, 16), (10**6, 16, 8),
]  # fmt: skip
QUERIES = [
    (1, 8, 8), (1, 128, 256), (1, 768, 1024), (1, 64, 65_536), (100, 16, 10), (100, 768, 4096),
    (10**4, 4096, 16), (10**4, 32, 65_536), (10**5, 128, 256), (10**6, 20, 10), (10**7, 1, 2),
    (10**6, 3, 64),
]  # fmt: skip
KINDS: dict[str, Callable[[np.ndarray], Any]] = {
    "float64": lambda X: X.astype(np.float64),
    "float16": lambda X: X.astype(np.float16),
    "uint8": lambda X: (X * 200 + 128).clip(0, 255).astype(np.uint8),
    "a frame": pd.DataFrame,
    "sparse": lambda X: sparse.csr_array(X * (X > 0.2)),
}
PEER_FIT = """
import sys, numpy
from sklearn.cluster import KMeans
numpy.save(sys.argv[2], KMeans(10, random_state=0).fit_predict(numpy.load(sys.argv[1])))
"""


def rows(n: int, d: int) -> np.ndarray:
    if d >= 32:
        return data.like_embeddings(n, d, seed=7)
    rng = np.random.default_rng([n, d])
    means, sizes = rng.standard_normal((40, d), np.float32), rng.lognormal(-1, 0.5, (40, 1))
    groups = (40 * rng.random(n) ** 2).astype(int)
    return means[groups] + sizes.astype(np.float32)[groups] * rng.standard_normal(
        (n, d), np.float32
    )


def seconds(call: Call) -> float:
    sleep(0.1)  # the threads of the call before spin for a while
    time = timed(call, 0.2)[1]
    count = int(0.02 / time)
    return min(timeit.repeat(call, number=count, repeat=3)) / count if count > 2 else time


def race(work: str, ours: Call, peers: dict[str, Call], note: str = "") -> Line:
    fastest = min((seconds(call), name) for name, call in peers.items())
    return Line(work, fastest[1], 1000 * seconds(ours), 1000 * fastest[0], "ms", note)


def fit(work: str, X: Any, kind: str, k: int, **settings: Any) -> Line:
    ours, theirs = (getattr(own, kind)(k, random_state=0, **settings) for own in (gpukm, cluster))
    line = race(work, lambda: ours.fit(X), {"scikit-learn": lambda: theirs.fit(X)})
    exact = -gpukm.KMeans.from_centers(theirs.cluster_centers_).score(X)
    return line._replace(note=f"inertia {change(ours.inertia_, exact)}")


def fits(n: int, d: int, k: int) -> Iterator[Line]:
    X, shape = rows(n, d), f"{n:,} x {d:,}, k = {k:,}"
    yield fit(f"KMeans.fit: {shape}", X, "KMeans", k)
    yield fit(f"20 Lloyd iterations: {shape}", X, "KMeans", k, init=X[:k], max_iter=20, tol=0)
    if n <= 10**5:  # each of scikit-learn's steps takes time in proportion to n
        yield fit(f"MiniBatchKMeans.fit: {shape}", X, "MiniBatchKMeans", k)
    ours, theirs = (partial(own.kmeans_plusplus, X, k, random_state=0) for own in (gpukm, cluster))
    yield race(f"kmeans_plusplus: {shape}", ours, {"scikit-learn": theirs})


def other_fits() -> Iterator[Line]:
    yield fit("KMeans.fit: digits, k = 10", datasets.load_digits().data, "KMeans", 10)
    X = rows(1024, 64)
    ours, theirs = (
        own.MiniBatchKMeans(64, random_state=0).partial_fit(X) for own in (gpukm, cluster)
    )
    yield race(
        "partial_fit: 1,024 x 64, k = 64",
        lambda: ours.partial_fit(X),
        {"scikit-learn": lambda: theirs.partial_fit(X)},
    )


def queries(X: Any, centers: np.ndarray, shape: str, only_predict: bool = False) -> Iterator[Line]:
    ours, theirs = gpukm.KMeans.from_centers(centers), cluster.KMeans(1).fit(centers[:1])
    theirs.cluster_centers_, theirs.n_clusters = centers, len(centers)
    for method in ["predict"] if only_predict else ["predict", "score", "transform"]:
        if method != "transform" or X.shape[0] * len(centers) <= 2**25:
            own, other = (
                lambda model=model, method=method: getattr(model, method)(X)
                for model in (ours, theirs)
            )
            yield race(f"{method}: {shape}", own, {"scikit-learn": other})
    if not only_predict and len(centers) >= 256:
        index = neighbors.NearestNeighbors(n_neighbors=8, algorithm="brute").fit(centers)
        peers = {"scikit-learn": lambda: index.kneighbors(X)}
        if find_spec("faiss"):
            peers["faiss"] = lambda: __import__("faiss").knn(X, centers, 8)
        yield race(f"nearest_centers, 8: {shape}", lambda: ours.nearest_centers(X, 8), peers)


def queries_at(n: int, d: int, k: int) -> Iterator[Line]:
    X, centers = np.split(rows(n + k, d), [n])
    yield from queries(X, centers, f"{n:,} x {d:,}, k = {k:,}")


def input_kind(name: str) -> Iterator[Line]:
    X, shape = KINDS[name](rows(50_000, 64)), f"50,000 x 64, k = 64, {name}"
    yield fit(f"KMeans.fit: {shape}", X, "KMeans", 64)
    centers = cluster.KMeans(64, init="random", n_init=1, max_iter=2).fit(X).cluster_centers_
    yield from queries(X, centers, shape, only_predict=True)


def judging() -> Iterator[Line]:
    for name, n, d, k in [
        ("silhouette_score", 1000, 2, 5), ("silhouette_score", 10**4, 768, 1000),
        ("calinski_harabasz_score", 10**6, 20, 10), ("calinski_harabasz_score", 10**4, 768, 1000),
        ("davies_bouldin_score", 10**6, 2, 10), ("davies_bouldin_score", 10**4, 768, 1000),
    ]:  # fmt: skip
        given = rows(n, d), np.random.default_rng(0).integers(k, size=n)
        ours, theirs = (
            lambda own=own, name=name, given=given: getattr(own, name)(*given)
            for own in (gpukm.metrics, metrics)
        )
        yield race(f"{name}: {n:,} x {d:,}, k = {k:,}", ours, {"scikit-learn": theirs})
    for n, d, eps in [(1000, 2, 0.1), (10**5, 3, 0.05), (30_000, 6, 0.4), (20_000, 16, 1.2)]:
        ours, theirs = (partial(own.DBSCAN(eps).fit, rows(n, d)) for own in (gpukm, cluster))
        yield race(f"DBSCAN: {n:,} x {d}", ours, {"scikit-learn": theirs})
    for n, d in [(500, 2), (5000, 10)]:
        ours, theirs = (
            own.SpectralClustering(20, affinity="nearest_neighbors") for own in (gpukm, cluster)
        )
        X = rows(n, d)
        peers = {"scikit-learn": lambda model=theirs, X=X: model.fit(X)}
        yield race(
            f"SpectralClustering: {n:,} x {d}, k = 20", lambda model=ours, X=X: model.fit(X), peers
        )


def commands() -> Iterator[Line]:
    def python(*arguments: object) -> Call:
        return lambda: subprocess.run(
            [sys.executable, *map(str, arguments)], check=True, capture_output=True
        )

    yield Line("gpukm --help", "", 1000 * seconds(python("-m", "gpukm", "--help")), np.nan, "ms")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for n in (100, 10**6):
            np.save(source := folder / "X.npy", rows(n, 20))
            output = folder / str(n)
            peers = {"a scikit-learn script": python("-c", PEER_FIT, source, folder / "labels.npy")}
            yield race(
                f"gpukm fit: {n:,} x 20, k = 10",
                python("-m", "gpukm", "fit", source, "-k", 10, "-o", output),
                peers,
            )
            for command, *rest in (
                ("predict", output / "model.npz", source, "-o", folder / f"predicted_{n}"),
                ("report", output / "model.npz", source, "-o", folder / "report.html"),
                ("choose-k", source),
            ):
                time = seconds(python("-m", "gpukm", command, *rest))
                yield Line(f"gpukm {command}: {n:,} x 20", "", 1000 * time, np.nan, "ms")


def order(record: dict[str, Any]) -> float:
    return (record["theirs"] or np.inf) / record["ours"]


def run(options: Namespace) -> Iterator[Case]:
    with warnings.catch_warnings(action="ignore"):
        yield from (Case(f"fits {shape}", partial(fits, *shape)) for shape in FITS)
        yield from (Case(f"queries {shape}", partial(queries_at, *shape)) for shape in QUERIES)
        yield from (Case(name, partial(input_kind, name)) for name in KINDS)
        yield from (Case(lines.__name__, lines) for lines in (other_fits, judging, commands))
