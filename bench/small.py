"""Public sets that are small enough to search hard. They need `--public FOLDER`."""

import zipfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import cluster

import gpukm
from bench.measure import Line, change, inertia, nearest, timed

LABELLED = ("a1", "a3", "s1", "s3", "unbalance", "birch1")


def fits(make: Callable[[int], Any], X: np.ndarray, count: int) -> tuple[list[np.ndarray], float]:
    """Centres for `count` seeds, and the mean time."""

    def fit(seed: int) -> np.ndarray:
        model = make(seed)
        model.fit(X)
        return model.cluster_centers_

    runs = [timed(lambda seed=seed: fit(seed), 1e-9) for seed in range(count)]
    return [centers for centers, _ in runs], float(np.mean([seconds for _, seconds in runs]))


def finds_every_cluster(centers: np.ndarray, means: np.ndarray) -> bool:
    matches = nearest(centers, means)[0], nearest(means, centers)[0]
    return all(len(set(match)) == len(means) for match in matches)


def ours(k: int) -> Callable[[int], Any]:
    return lambda seed: gpukm.KMeans(k, random_state=seed, device="cpu")


def run(options: Namespace) -> Iterator[Line]:
    if not options.public:
        return
    for name in LABELLED:
        X = np.loadtxt(options.public / f"{name}.data.gz")
        labels = np.loadtxt(options.public / f"{name}.labels0.gz")
        means = np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)])
        k, count = len(means), 20 if len(X) < 10**4 else 5
        rival = fits(lambda seed, k=k: cluster.KMeans(k, n_init=10, random_state=seed), X, count)
        runs = fits(ours(k), X, 20), rival
        found = [
            f"{sum(finds_every_cluster(c, means) for c in all_)}/{len(all_)}" for all_, _ in runs
        ]
        note = f"every cluster found: {found[0]} against {found[1]}"
        yield Line(f"{name}, k = {k}", "scikit-learn, n_init=10", runs[0][1], runs[1][1], note=note)
    if not find_spec("bkmeans"):
        return
    from bkmeans import BKMeans

    for name in ("Cloud", "Spam"):
        with zipfile.ZipFile(options.public / f"{name}.zip") as archive:
            X = np.loadtxt(archive.open(archive.namelist()[0]), delimiter=",")
        for k in (10, 25, 50):
            rival = fits(lambda seed, k=k: BKMeans(n_clusters=k, random_state=seed), X, 10)
            runs = fits(ours(k), X, 10), rival
            means = [np.mean([inertia(X, centers) for centers in all_]) for all_, _ in runs]
            note = f"mean inertia {change(*means)}"
            yield Line(f"{name}, k = {k}", "breathing k-means", runs[0][1], runs[1][1], note=note)
