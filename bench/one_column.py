"""One column: groups of a model's weights, and whole matrices of them."""

from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

import gpukm
from bench import data
from bench.measure import Line
from bench.seeded import SEEDS, median_line, over_seeds


def inertia(values: np.ndarray, centers: np.ndarray, weights: np.ndarray | None = None) -> float:
    centers = np.sort(np.ravel(centers).astype(float))
    gaps = values - centers[np.searchsorted((centers[1:] + centers[:-1]) / 2, values)]
    return float(np.square(gaps).sum() if weights is None else np.square(gaps) @ weights)


def worst(ours: list[float], theirs: list[float]) -> str:
    return f"inertia {max(np.divide(ours, theirs)) - 1:+.4%} at worst"


def slices(table: np.ndarray, size: int) -> list[np.ndarray]:
    starts = (np.random.default_rng(seed).integers(table.size - size) for seed in SEEDS)
    return [table.ravel()[start : start + size] for start in starts]


def groups(source: data.Data, count: int, n: int, k: int) -> Line:
    from ckmeans import ckmeans

    inputs = [own.reshape(count, n).astype(float) for own in slices(source.X, count * n)]
    ours, seconds = over_seeds(lambda X: gpukm.batched_kmeans(X[..., None], k)[0], inputs)
    theirs, their_seconds = over_seeds(lambda X: [ckmeans(line, k) for line in X], inputs)
    note = worst(
        [sum(map(inertia, X, found)) for X, found in zip(inputs, ours, strict=True)],
        [
            sum(np.square(run - run.mean()).sum() for own in found for run in own)
            for found in theirs
        ],
    )
    work = f"batched_kmeans: {source.name}, {count:,} x {n:,} values, k = {k}"
    return median_line(work, "ckmeans, in a loop", seconds, their_seconds, note)


def column(source: data.Data, n: int, k: int, peer: str, is_weighted: bool = False) -> Line:
    inputs = slices(source.X, n)
    weights = np.random.default_rng(0).lognormal(size=n) if is_weighted else None
    if peer == "ckmeans":
        from ckmeans import ckmeans

        def rival(values: np.ndarray) -> np.ndarray:
            return np.array([run.mean() for run in ckmeans(values.astype(float), k)])
    else:
        from flash1dkmeans import kmeans_1d

        def rival(values: np.ndarray) -> np.ndarray:
            return kmeans_1d(values, k, sample_weights=weights, random_state=0)[0]

        rival(inputs[0])  # it compiles on the first call
    ours, seconds = over_seeds(
        lambda own: gpukm.KMeans(k).fit(own[:, None], sample_weight=weights).cluster_centers_,
        inputs,
    )
    theirs, their_seconds = over_seeds(rival, inputs)
    note = worst(*(list(map(inertia, inputs, own, [weights] * 3)) for own in (ours, theirs)))
    work = f"KMeans: {source.name}, {n:,} {'weighted ' * is_weighted}values, k = {k}"
    return median_line(work, peer, seconds, their_seconds, note)


def run(options: Namespace) -> Iterator[Line]:
    source = data.embeddings(options.embeddings, "mbert")
    gpukm.KMeans(1).fit([[0.0]])  # the first call imports scikit-learn
    if find_spec("ckmeans"):
        for count, n, k in [
            (4608, 128, 4), (4608, 128, 8), (4608, 128, 16), (768, 768, 16), (144, 4096, 16),
            (32, 4096, 255),
        ]:  # fmt: skip
            yield groups(source, count, n, k)
        for n in 4096, 589_824:
            yield column(source, n, 16, "ckmeans")
    if find_spec("flash1dkmeans"):
        for n, k, is_weighted in [
            (589_824, 16, False), (589_824, 16, True), (589_824, 256, False), (10**7, 16, False),
        ]:  # fmt: skip
            yield column(source, n, k, "flash1dkmeans", is_weighted)
