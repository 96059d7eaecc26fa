"""Batched fits, an IVFPQ index's recall, and balanced clusters."""

from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from sklearn import cluster

import gpukm
from bench import data
from bench.measure import Line, change, inertia, timed

PARTS, LISTS, PROBES = 48, 256, (1, 4, 16, 64)


def as_problems(X: np.ndarray) -> np.ndarray:
    return X.reshape(len(X), PARTS, -1).swapaxes(0, 1)


def product_quantizer(X: np.ndarray) -> Line:
    import faiss

    def train() -> np.ndarray:
        quantizer = faiss.ProductQuantizer(X.shape[1], PARTS, 8)
        quantizer.train(X)
        return faiss.vector_to_array(quantizer.centroids).reshape(PARTS, 256, -1)

    problems = as_problems(X)
    ours = timed(lambda: gpukm.batched_kmeans(problems, 256, random_state=0)[0], 8)
    runs = ours, timed(train, 8)
    errors = [sum(map(inertia, problems, centers)) for centers, _ in runs]
    work = f"{PARTS} problems of {len(X):,} x 8, k = 256"
    return Line(
        work, "faiss ProductQuantizer", runs[0][1], runs[1][1], note=f"error {change(*errors)}"
    )


def scalar_codebooks(weights: np.ndarray) -> Line:
    problems = weights.ravel()[: 10_000 * 512].reshape(10_000, 512, 1)
    runs = (
        timed(lambda: gpukm.batched_kmeans(problems, 16, random_state=0)[0]),
        timed(
            lambda: [cluster.KMeans(16, random_state=0).fit(X).cluster_centers_ for X in problems]
        ),
    )
    note = f"inertia {change(*(sum(map(inertia, problems, centers)) for centers, _ in runs))}"
    return Line(
        "10,000 problems of 512 x 1, k = 16",
        "a loop over scikit-learn",
        runs[0][1],
        runs[1][1],
        note=note,
    )


def recall(embeddings: data.Data) -> Line:
    import faiss

    X, queries, d = embeddings.X, embeddings.held_out, embeddings.X.shape[1]
    truth = faiss.knn(queries, X, 10)[1]

    def train(is_ours: bool, seed: int) -> faiss.Index:
        index = faiss.index_factory(d, f"IVF{LISTS},PQ{PARTS}np")
        index.cp.seed = index.pq.cp.seed = seed
        if not is_ours:
            index.train(X)
            return index
        coarse = gpukm.KMeans(LISTS, random_state=seed).fit(X)
        residuals = as_problems(X - coarse.cluster_centers_[coarse.labels_])
        codebooks = gpukm.batched_kmeans(residuals, 256, random_state=seed).cluster_centers
        index.quantizer.add(coarse.cluster_centers_)
        faiss.copy_array_to_vector(codebooks.ravel(), index.pq.centroids)
        index.is_trained = True
        return index

    def trial(is_ours: bool, seed: int) -> list[float]:
        index, seconds = timed(lambda: train(is_ours, seed), 1e-9)
        index.add(X)
        found = [
            index.search(queries, 10, params=faiss.SearchParametersIVF(nprobe=n))[1] for n in PROBES
        ]
        return [seconds, *((own[:, :, None] == truth[:, None]).any(1).mean() for own in found)]

    ours, theirs = (
        np.mean([trial(own, seed) for seed in range(3)], axis=0) for own in (True, False)
    )
    recalls = (
        f"{a:.3f} against {b:.3f} with {n}"
        for n, a, b in zip(PROBES, ours[1:], theirs[1:], strict=True)
    )
    work, note = (
        f"IVFPQ, {PARTS} bytes: {embeddings.work(LISTS)}",
        f"recall@10 {', '.join(recalls)} probes",
    )
    return Line(work, "faiss's training", ours[0], theirs[0], note=note)


def balanced(name: str, X: np.ndarray) -> Line:
    from k_means_constrained import KMeansConstrained

    def cost(model: gpukm.KMeans) -> float:
        assert np.bincount(model.labels_).max() <= 220
        return np.square(X - model.cluster_centers_[model.labels_], dtype=np.float64).sum()

    runs = (
        timed(lambda: gpukm.KMeans(100, max_cluster_size=220, random_state=0).fit(X)),
        timed(
            lambda: KMeansConstrained(100, size_max=220, n_init=1, random_state=0).fit(
                X.astype(float)
            )
        ),
    )
    work, note = (
        f"cap of 220: {data.Data(name, X).work(100)}",
        f"inertia {change(*(cost(m) for m, _ in runs))}",
    )
    return Line(work, "k-means-constrained, n_init=1", runs[0][1], runs[1][1], note=note)


def run(options: Namespace) -> Iterator[Line]:
    sentences, tokens = (data.embeddings(options.embeddings, name) for name in data.EMBEDDINGS)
    rng = np.random.default_rng(1)
    if find_spec("faiss"):
        yield product_quantizer(tokens.X[rng.permutation(len(tokens.X))[:65_536], -384:].copy())
        yield recall(sentences)
    yield scalar_codebooks(tokens.X)
    table = data.table()
    if find_spec("k_means_constrained"):
        yield balanced(sentences.name, rng.permutation(sentences.X)[:20_000])
        yield balanced(table.name, table.X[:20_000])
    for n in (10**5, 10**6):
        model = gpukm.KMeans(100, max_cluster_size=n * 11 // 1000, random_state=0)
        seconds = timed(lambda model=model, n=n: model.fit(table.X[:n]))[1]
        yield Line(
            f"cap of 1.1 n / k: {data.Data(table.name, table.X[:n]).work(100)}", "", seconds, np.nan
        )
