"""KMedians, KMedoids and KPrototypes."""

from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from sklearn.metrics import pairwise_distances

import gpukm
from bench import data
from bench.measure import Line, change, timed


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
    if find_spec("kmodes"):
        yield prototypes(table.X[:100_000].astype(float))
