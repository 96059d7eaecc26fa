"""Public sets that are small enough to search hard. They need `--public FOLDER`."""

import zipfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import cluster

import gpukm
from bench.measure import Case, Line, change, inertia, nearest, timed
from bench.seeded import median_line

LABELLED = ("a1", "a3", "s1", "s3", "unbalance", "birch1")


def fits(make: Callable[..., Any], X: np.ndarray, count: int) -> tuple[list[Any], list[float]]:
    """Centres and times for `count` seeds."""
    make(random_state=0).fit(X[:500])  # imports and thread pools
    models = [make(random_state=seed) for seed in range(count)]
    times = [timed(partial(model.fit, X), 1e-9)[1] for model in models]
    return [model.cluster_centers_ for model in models], times


def finds_every_cluster(centers: np.ndarray, means: np.ndarray) -> bool:
    matches = nearest(centers, means)[0], nearest(means, centers)[0]
    return all(len(set(match)) == len(means) for match in matches)


def true_clusters(folder: Path, name: str) -> Iterator[Line]:
    X = np.loadtxt(folder / f"{name}.data.gz")
    labels = np.loadtxt(folder / f"{name}.labels0.gz")
    means = np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)])
    k = len(means)
    ours, our_times = fits(partial(gpukm.KMeans, k), X, 20)
    theirs, their_times = fits(partial(cluster.KMeans, k, n_init=10), X, 20 if k < 100 else 3)
    found = (
        f"{sum(finds_every_cluster(centers, means) for centers in own)}/{len(own)}"
        for own in (ours, theirs)
    )
    note = f"every cluster found: {' against '.join(found)}"
    yield median_line(f"{name}, k = {k}", "scikit-learn, n_init=10", our_times, their_times, note)


def breathing(folder: Path, name: str) -> Iterator[Line]:
    from bkmeans import BKMeans

    with zipfile.ZipFile(folder / f"{name}.zip") as archive:
        X = np.loadtxt(archive.open(archive.namelist()[0]), delimiter=",")
    for k in (10, 25, 50):
        ours, our_times = fits(partial(gpukm.KMeans, k), X, 10)
        theirs, their_times = fits(partial(BKMeans, n_clusters=k), X, 10)
        totals = (sum(inertia(X, centers) for centers in own) for own in (ours, theirs))
        note = f"inertia {change(*totals)} over 10 seeds"
        yield median_line(f"{name}, k = {k}", "breathing k-means", our_times, their_times, note)


def run(options: Namespace) -> Iterator[Case]:
    if not options.public:
        return
    for name in LABELLED:
        yield Case(name, partial(true_clusters, options.public, name))
    for name in ("Cloud", "Spam") if find_spec("bkmeans") else ():
        yield Case(name, partial(breathing, options.public, name))
