"""Other libraries' fits on the CPU. Each labels every row, as gpukm does."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import cluster

Fitted = tuple[np.ndarray, np.ndarray]  # centres, labels
Fit = Callable[[Any, int, int], Fitted]  # of rows, k and a seed


def fitted(model: Any, X: Any) -> Fitted:
    model.fit(X)
    return model.cluster_centers_, model.labels_


def scikit_learn(X: Any, k: int, seed: int) -> Fitted:
    return fitted(cluster.KMeans(k, random_state=seed), X)


def scikit_learn_mini_batch(X: np.ndarray, k: int, seed: int) -> Fitted:
    return fitted(cluster.MiniBatchKMeans(k, random_state=seed), X)


def intelex(X: np.ndarray, k: int, seed: int) -> Fitted:
    from sklearnex.cluster import KMeans

    return fitted(KMeans(k, random_state=seed), X)


def faiss_kmeans(X: np.ndarray, k: int, seed: int) -> Fitted:
    import faiss

    model = faiss.Kmeans(X.shape[1], k, niter=25, max_points_per_centroid=len(X), seed=seed)
    model.train(X)
    return model.centroids, model.assign(X)[1]


def super_kmeans(X: np.ndarray, k: int, seed: int) -> Fitted:
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, X.shape[1], seed=seed)
    centers = model.train(X)
    return centers, model.assign(X, centers)


def e_means(X: np.ndarray, k: int, seed: int, epochs: float) -> Fitted:
    from faiss.contrib.e_means import NumpyEmeans

    model = NumpyEmeans(X.shape[1], k, nepochs=epochs, seed=seed)
    centers = model.train(X)[0]
    return centers, model.assign(X)[1]


def installed() -> dict[str, Fit]:
    peers: list[tuple[str, str, Fit]] = [
        ("faiss", "faiss Kmeans", faiss_kmeans),
        ("sklearn", "scikit-learn MiniBatchKMeans", scikit_learn_mini_batch),
        ("sklearnex", "scikit-learn-intelex", intelex),
        ("sklearn", "scikit-learn", scikit_learn),
    ]
    return {name: fit for module, name, fit in peers if find_spec(module)}
