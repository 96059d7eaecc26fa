"""Seeding and Lloyd's algorithm on the CPU, beside scikit-learn doing the same work."""

import math
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn import cluster

import gpukm
from bench import data
from bench.measure import Case, Line, change, labelled_inertia, peak_megabytes, timed
from bench.seeded import SEEDS, median_line, over_seeds


def lloyd(X: np.ndarray, start: np.ndarray) -> gpukm.KMeans:
    return gpukm.KMeans(len(start), init=start, algorithm="lloyd", device="cpu").fit(X)


def seeds(X: np.ndarray, k: int, seed: int, trials: int | None = None) -> np.ndarray:
    return gpukm.kmeans_plusplus(X, k, random_state=seed, n_local_trials=trials, device="cpu")[0]


def compare_lloyd(load: Callable[[], data.Data], k: int) -> Iterator[Line]:
    rows = load()
    X, starts = rows.X, [seeds(rows.X, k, seed) for seed in SEEDS]
    ours, our_times = over_seeds(partial(lloyd, X), starts)
    theirs, their_times = over_seeds(lambda start: cluster.KMeans(k, init=start).fit(X), starts)
    inertias = (
        sum(labelled_inertia(X, model.cluster_centers_, model.labels_, rtol) for model in models)
        for models, rtol in ((ours, 1e-9), (theirs, 1e-3))
    )
    counts = [np.mean([model.n_iter_ for model in models]) for models in (ours, theirs)]
    note = f"inertia {change(*inertias)}; {counts[0]:.0f} and {counts[1]:.0f} iterations"
    yield median_line(f"Lloyd: {rows.work(k)}", "scikit-learn", our_times, their_times, note)
    for algorithm in ("lloyd", "auto"):
        model = gpukm.KMeans(k, algorithm=algorithm, max_iter=5, random_state=0, device="cpu")
        peak = peak_megabytes(partial(model.fit, X))
        note = f"beyond the input's {X.nbytes / 1e6:.0f} MB"
        yield Line(f"memory, {algorithm}: {rows.work(k)}", "", peak, math.nan, "MB", note)


def compare_seeding(load: Callable[[], data.Data], k: int) -> Iterator[Line]:
    rows = load()
    X = rows.X
    plain_times = over_seeds(partial(seeds, X, k, trials=1), SEEDS)[1]
    yield median_line(f"plain D²: {rows.work(k)}", "", plain_times, [], "")

    ours, our_times = over_seeds(partial(seeds, X, k), SEEDS)
    theirs, seconds = timed(lambda: cluster.kmeans_plusplus(X, k, random_state=0)[0], 0.5)
    finals = np.mean([lloyd(X, start).inertia_ for start in ours]), lloyd(X, theirs).inertia_
    note = f"inertia after Lloyd {change(*finals)}"
    yield median_line(f"greedy seeding: {rows.work(k)}", "scikit-learn", our_times, [seconds], note)


def run(options: Namespace) -> Iterator[Case]:
    resnet = partial(data.embeddings, options.embeddings, "resnet")
    yield Case("seeding", partial(compare_seeding, resnet, 256))
    yield Case("resnet", partial(compare_lloyd, resnet, 256))
    yield Case("pixels", partial(compare_lloyd, data.pixels, 64))
    yield Case("table", partial(compare_lloyd, data.table, 10))
