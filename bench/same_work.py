"""Seeding and Lloyd's algorithm on the CPU, beside scikit-learn doing the same work."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
from sklearn import cluster

import gpukm
from bench import data
from bench.measure import Line, change, checked_inertia, inertia, peak_megabytes, timed


def lloyd(X: np.ndarray, start: np.ndarray) -> gpukm.KMeans:
    return gpukm.KMeans(len(start), init=start, algorithm="lloyd", device="cpu").fit(X)


def seeds(X: np.ndarray, k: int, seed: int = 0, trials: int | None = None) -> np.ndarray:
    return gpukm.kmeans_plusplus(X, k, random_state=seed, n_local_trials=trials, device="cpu")[0]


def compare_lloyd(rows: data.Data, k: int) -> Iterator[Line]:
    X, start = rows.X, seeds(rows.X, k)
    ours, our_time = timed(lambda: lloyd(X, start))
    theirs, their_time = timed(lambda: cluster.KMeans(k, init=start).fit(X))
    quality = change(checked_inertia(X, ours), inertia(X, theirs.cluster_centers_))
    note = f"inertia {quality}; {ours.n_iter_} and {theirs.n_iter_} iterations"
    yield Line(f"Lloyd: {rows.work(k)}", "scikit-learn", our_time, their_time, note=note)
    for algorithm in ("lloyd", "auto"):
        model = gpukm.KMeans(k, algorithm=algorithm, max_iter=5, random_state=0, device="cpu")
        peak = peak_megabytes(lambda model=model: model.fit(X))
        work = f"memory, {algorithm}: {rows.work(k)}"
        yield Line(work, "256 MB + 64 B a row", peak, 256 + 64e-6 * len(X), "MB")


def compare_seeding(rows: data.Data, k: int, repeats: int) -> Iterator[Line]:
    X = rows.X
    start, plain_time = timed(lambda: seeds(X, k, trials=1))
    model = gpukm.KMeans(k, init=start, max_iter=1, device="cpu").fit(X)
    pass_time = timed(lambda: model.predict(X))[1]
    yield Line(f"plain D²: {rows.work(k)}", "one labelling pass", plain_time, pass_time)

    ours = [timed(lambda s=s: seeds(X, k, s), 0.1) for s in range(repeats)]
    theirs = [
        timed(lambda s=s: cluster.kmeans_plusplus(X, k, random_state=s)[0], 0.1)
        for s in range(repeats)
    ]
    finals = [np.mean([lloyd(X, start).inertia_ for start, _ in runs]) for runs in (ours, theirs)]
    times = [np.mean([seconds for _, seconds in runs]) for runs in (ours, theirs)]
    note = f"inertia after Lloyd {change(*finals)}, mean of {repeats}"
    yield Line(f"greedy seeding: {rows.work(k)}", "scikit-learn", *times, note=note)


def run(options: Namespace) -> Iterator[Line]:
    for name, repeats in zip(data.EMBEDDINGS, (3, 1), strict=True):
        rows = data.embeddings(options.embeddings, name)
        yield from compare_seeding(rows, 1024, repeats)
        yield from compare_lloyd(rows, 1024)
    yield from compare_lloyd(data.pixels(), 64)
    yield from compare_lloyd(data.table(), 10)
