"""The silhouette, and `choose_k`."""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import cluster, metrics

import gpukm
from bench import data
from bench.measure import Case, Line, change, peak_megabytes, timed
from bench.seeded import SEEDS, median_line, over_seeds

KS = range(2, 21)
SAMPLE = 5000
REFERENCES = 5
REPEATS = 4


def silhouette(folder: Path | None) -> Iterator[Line]:
    X = data.embeddings(folder, "descriptors").X[::4][:30_000].copy()
    labels = [gpukm.KMeans(50, random_state=seed).fit_predict(X) for seed in SEEDS]
    ours, times = over_seeds(partial(gpukm.metrics.silhouette_score, X), labels)
    theirs, seconds = timed(lambda: metrics.silhouette_score(X, labels[0]), 0.5)
    peak = peak_megabytes(lambda: gpukm.metrics.silhouette_score(X, labels[0]))
    note = f"{peak:.0f} MB; the scores differ by {abs(ours[0] - theirs):.0e}"
    work = f"silhouette: descriptors, {len(X):,} x {X.shape[1]}"
    yield median_line(work, "scikit-learn", times, [seconds], note)


def scikit_learn_loop(X: np.ndarray) -> list[list[float]]:
    """The measures of `choose_k`, on samples of the same size."""
    rng, lines = np.random.default_rng(0), []
    sample = X[rng.choice(len(X), SAMPLE, replace=False)]
    noise = rng.uniform(sample.min(axis=0), sample.max(axis=0), (REFERENCES, *sample.shape))
    for k in KS:
        model = cluster.KMeans(k, random_state=0).fit(X)
        repeats = [cluster.KMeans(k, random_state=seed).fit(sample) for seed in range(REPEATS)]
        references = [cluster.KMeans(k, random_state=0).fit(own) for own in noise.astype(X.dtype)]
        pairs = itertools.combinations([repeat.labels_ for repeat in repeats], 2)
        lines.append([
            model.inertia_,
            metrics.silhouette_score(X, model.labels_, sample_size=SAMPLE, random_state=0),
            metrics.calinski_harabasz_score(X, model.labels_),
            metrics.davies_bouldin_score(X, model.labels_),
            np.log([own.inertia_ for own in references]).mean() - np.log(repeats[0].inertia_),
            np.mean([metrics.adjusted_rand_score(*pair) for pair in pairs]),
        ])  # fmt: skip
    return lines


def choosing() -> Iterator[Line]:
    X = data.table().X[:100_000]
    choices, times = over_seeds(lambda seed: gpukm.choose_k(X, KS, random_state=seed), SEEDS)
    lines, seconds = timed(lambda: scikit_learn_loop(X), 0.5)
    ours = np.mean([choice.table["inertia"].sum() for choice in choices])
    note = f"summed inertia {change(ours, np.sum(lines, axis=0)[0])}"
    work = f"choose_k: generated table, {len(X):,} x {X.shape[1]}, k = {KS[0]} to {KS[-1]}"
    yield median_line(work, "a scikit-learn loop", times, [seconds], note)


def verdicts(name: str, X: np.ndarray, ks: range, truth: int) -> Iterator[Line]:
    choices, times = over_seeds(lambda seed: gpukm.choose_k(X, ks, random_state=seed), SEEDS)
    right = sum(choice.best_k == truth for choice in choices)
    note = f"{f'k = {truth}' if truth > 1 else 'no structure'} on {right} of {len(SEEDS)} seeds"
    yield median_line(f"choose_k: {name}, k = {ks[0]} to {ks[-1]}", "", times, [], note)


def run(options: Namespace) -> Iterator[Case]:
    yield Case("silhouette", partial(silhouette, options.embeddings))
    yield Case("choose_k", choosing)
    for name, truth in {"s1": 15, "unbalance": 8}.items() if options.public else ():
        X = np.loadtxt(options.public / f"{name}.data.gz")
        yield Case(name, partial(verdicts, name, X, range(2, 26), truth))
    noise = np.random.default_rng(2).random((5000, 2))
    yield Case("noise", partial(verdicts, "uniform noise, 5,000 x 2", noise, KS, 1))
