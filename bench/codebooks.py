"""Product-quantizer codebooks at several sizes, and balanced clusters."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np

import gpukm
from bench import data
from bench.measure import Case, Line, change, inertia, timed
from bench.seeded import SEEDS, median_line, over_seeds

# The data, its rows, and the parts that each row is cut into.
SIZES = [
    ("descriptors", 65_536, 24), ("descriptors", 20_000, 12), ("resnet", 30_000, 16),
]  # fmt: skip
SCORED_ROWS = 10_000


def as_problems(X: np.ndarray, parts: int) -> np.ndarray:
    return X.reshape(len(X), parts, -1).swapaxes(0, 1)


def our_codebooks(X: np.ndarray, parts: int, seed: int) -> np.ndarray:
    return gpukm.batched_kmeans(as_problems(X, parts), 256, random_state=seed).cluster_centers


def faiss_codebooks(X: np.ndarray, parts: int, seed: int) -> np.ndarray:
    import faiss

    quantizer = faiss.ProductQuantizer(X.shape[1], parts, 8)
    quantizer.cp.seed = seed
    quantizer.train(X)
    return faiss.vector_to_array(quantizer.centroids).reshape(parts, 256, -1)


def product_quantizer(options: Namespace, name: str, n: int, parts: int) -> Iterator[Line]:
    rows, rng = data.embeddings(options.embeddings, name), np.random.default_rng(1)
    X = rows.X[rng.permutation(len(rows.X))[:n]]
    ours, our_times = over_seeds(partial(our_codebooks, X, parts), SEEDS)
    theirs, their_times = over_seeds(partial(faiss_codebooks, X, parts), SEEDS)

    def error_change(scored: np.ndarray) -> str:
        problems = as_problems(rng.permutation(scored)[:SCORED_ROWS], parts)
        return change(
            *(sum(sum(map(inertia, problems, books)) for books in own) for own in (ours, theirs))
        )

    work = f"{rows.name}, {parts} codebooks of {len(X):,} x {X.shape[1] // parts}, k = 256"
    note = f"error {error_change(X)}; held out {error_change(rows.held_out)}"
    yield median_line(work, "faiss ProductQuantizer", our_times, their_times, note)


def balanced(load: Callable[[], data.Data], n: int, k: int, is_compared: bool) -> Iterator[Line]:
    rows, cap = load(), n * 11 // (10 * k)
    X = np.random.default_rng(1).permutation(rows.X)[:n]

    def cost(model: gpukm.KMeans) -> float:
        assert np.bincount(model.labels_).max() <= cap
        return np.square(X - model.cluster_centers_[model.labels_], dtype=np.float64).sum()

    work = f"cap of 1.1 n / k: {data.Data(rows.name, X).work(k)}"
    ours, times = over_seeds(
        lambda seed: gpukm.KMeans(k, max_cluster_size=cap, random_state=seed).fit(X), SEEDS
    )
    if not is_compared:
        yield median_line(work, "", times, [], "")
        return
    from k_means_constrained import KMeansConstrained

    rival = KMeansConstrained(k, size_max=cap, n_init=1, random_state=0)
    seconds = timed(lambda: rival.fit(X.astype(float)), 0.5)[1]
    note = f"inertia {change(np.mean(list(map(cost, ours))), cost(rival))}"
    yield median_line(work, "k-means-constrained, n_init=1", times, [seconds], note)


def run(options: Namespace) -> Iterator[Case]:
    for size in SIZES if find_spec("faiss") else ():
        yield Case(f"codebooks {size}", partial(product_quantizer, options, *size))
    speech = partial(data.embeddings, options.embeddings, "speech")
    is_compared = find_spec("k_means_constrained") is not None
    yield Case("balanced speech", partial(balanced, speech, 5000, 50, is_compared))
    yield Case("balanced table", partial(balanced, data.table, 200_000, 100, False))
