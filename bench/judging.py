"""The silhouette, and `choose_k`."""

import itertools
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
from sklearn import cluster, metrics

import gpukm
from bench import data
from bench.measure import Line, change, peak_megabytes, timed

KS, SAMPLE, REFERENCES, SEEDS = range(2, 21), 5000, 5, 4


def silhouette(X: np.ndarray) -> Line:
    labels = gpukm.KMeans(50, random_state=0).fit_predict(X)
    ours, seconds = timed(lambda: gpukm.metrics.silhouette_score(X, labels))
    theirs, their_seconds = timed(lambda: metrics.silhouette_score(X, labels))
    peak = peak_megabytes(lambda: gpukm.metrics.silhouette_score(X, labels))
    note = f"{peak:.0f} MB; the scores differ by {abs(ours - theirs):.0e}"
    return Line(
        f"silhouette: {len(X):,} x {X.shape[1]}", "scikit-learn", seconds, their_seconds, note=note
    )


def scikit_learn_loop(X: np.ndarray) -> list[list[float]]:
    """The measures of `choose_k`, on samples of the same size."""
    rng, lines = np.random.default_rng(0), []
    sample = X[rng.choice(len(X), SAMPLE, replace=False)]
    noise = rng.uniform(sample.min(axis=0), sample.max(axis=0), (REFERENCES, *sample.shape))
    for k in KS:
        model = cluster.KMeans(k, random_state=0).fit(X)
        repeats = [cluster.KMeans(k, random_state=seed).fit(sample) for seed in range(SEEDS)]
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


def verdicts(name: str, X: np.ndarray, ks: range, truth: int) -> Line:
    runs = [
        timed(lambda seed=seed: gpukm.choose_k(X, ks, random_state=seed), 1e-9) for seed in range(5)
    ]
    right = sum(choice.best_k == truth for choice, _ in runs)
    note = f"{f'k = {truth}' if truth > 1 else 'no structure'} on {right} of 5 seeds"
    return Line(
        f"choose_k: {name}, k = {ks[0]} to {ks[-1]}", "", min(s for _, s in runs), np.nan, note=note
    )


def run(options: Namespace) -> Iterator[Line]:
    yield silhouette(data.embeddings(options.embeddings, "sentences").X[:50_000, :128].copy())
    X = data.table().X[:300_000]
    choice, seconds = timed(lambda: gpukm.choose_k(X, KS, random_state=0), 8)
    lines, their_seconds = timed(lambda: scikit_learn_loop(X))
    note = f"summed inertia {change(choice.table['inertia'].sum(), np.sum(lines, axis=0)[0])}"
    yield Line(
        "choose_k: generated table, 300,000 x 20, k = 2 to 20",
        "a scikit-learn loop",
        seconds,
        their_seconds,
        note=note,
    )
    for name, truth in {"s1": 15, "a1": 20, "unbalance": 8}.items() if options.public else ():
        yield verdicts(name, np.loadtxt(options.public / f"{name}.data.gz"), range(2, 26), truth)
    for d in (2, 20):
        yield verdicts(
            f"uniform noise, 5,000 x {d}", np.random.default_rng(d).random((5000, d)), KS, 1
        )
