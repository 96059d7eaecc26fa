"""An IVFPQ index's recall, with each of its two trained parts from gpukm or from faiss."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np

import gpukm
from bench import data
from bench.codebooks import faiss_codebooks, our_codebooks
from bench.measure import Case, Line
from bench.seeded import SEEDS

LISTS = 256
PARTS = 48
PROBES = 1, 4, 16, 64


def our_centroids(X: np.ndarray, seed: int) -> np.ndarray:
    return gpukm.KMeans(LISTS, random_state=seed).fit(X).cluster_centers_


def faiss_centroids(X: np.ndarray, seed: int) -> np.ndarray:
    import faiss

    index = faiss.index_factory(X.shape[1], f"IVF{LISTS},Flat")
    index.cp.seed = seed
    index.train(X)
    return index.quantizer.reconstruct_n(0, LISTS)


CENTROIDS = {"gpukm": our_centroids, "faiss": faiss_centroids}
CODEBOOKS = {"gpukm": our_codebooks, "faiss": faiss_codebooks}


def residuals(X: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    return X - centroids[gpukm.KMeans.from_centers(centroids).predict(X)]


def recalls(
    rows: data.Data, truth: np.ndarray, centroids: np.ndarray, codebooks: np.ndarray
) -> list[float]:
    """The share of each query's true 10 nearest rows that is found, for each count of probes."""
    import faiss

    index = faiss.index_factory(rows.X.shape[1], f"IVF{LISTS},PQ{PARTS}np")
    index.quantizer.add(centroids)
    faiss.copy_array_to_vector(codebooks.ravel(), index.pq.centroids)
    index.is_trained = True
    index.precompute_table()
    index.add(rows.X)
    found = (
        index.search(rows.held_out, 10, params=faiss.SearchParametersIVF(nprobe=count))[1]
        for count in PROBES
    )
    return [(own[:, :, None] == truth[:, None]).any(axis=1).mean() for own in found]


def swaps(options: Namespace, name: str) -> Iterator[Line]:
    import faiss

    rows = data.embeddings(options.embeddings, name)
    truth = faiss.knn(rows.held_out, rows.X, 10)[1]
    found = defaultdict(list)
    for seed, coarse in product(SEEDS, CENTROIDS):
        centroids = CENTROIDS[coarse](rows.X, seed)
        left = residuals(rows.X, centroids)
        for fine, train in CODEBOOKS.items():
            found[coarse, fine].append(recalls(rows, truth, centroids, train(left, PARTS, seed)))
    missed = {sources: 100 - 100 * np.array(own) for sources, own in found.items()}
    theirs = missed.pop(("faiss", "faiss"))
    for (index, count), (coarse, fine) in product(enumerate(PROBES), missed):
        sides = missed[coarse, fine][:, index], theirs[:, index]
        work = f"{rows.name}, nprobe = {count}: {coarse}'s centroids, {fine}'s codebooks"
        note = " against ".join(f"{own.min():.1f} to {own.max():.1f}" for own in sides)
        yield Line(work, "both from faiss", sides[0].mean(), sides[1].mean(), "% missed", note)


def run(options: Namespace) -> Iterator[Case]:
    if find_spec("faiss"):
        yield Case("sentences", partial(swaps, options, "sentences"))
