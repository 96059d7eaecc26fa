"""Other libraries' fits on the CPU. Each labels every row, as gpukm does, and returns centres."""

from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
from sklearn import cluster


def scikit_learn(X: np.ndarray, k: int) -> np.ndarray:
    return cluster.KMeans(k, random_state=0).fit(X).cluster_centers_


def scikit_learn_mini_batch(X: np.ndarray, k: int) -> np.ndarray:
    return cluster.MiniBatchKMeans(k, random_state=0).fit(X).cluster_centers_


def intelex(X: np.ndarray, k: int) -> np.ndarray:
    from sklearnex.cluster import KMeans

    return KMeans(k, random_state=0).fit(X).cluster_centers_


def faiss_kmeans(X: np.ndarray, k: int) -> np.ndarray:
    import faiss

    model = faiss.Kmeans(X.shape[1], k, niter=25, max_points_per_centroid=len(X))
    model.train(X)
    model.assign(X)
    return model.centroids


def super_kmeans(X: np.ndarray, k: int) -> np.ndarray:
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, X.shape[1])
    centers = model.train(X)
    model.assign(X, centers)
    return centers


def e_means(X: np.ndarray, k: int, epochs: float) -> np.ndarray:
    from faiss.contrib.e_means import NumpyEmeans

    model = NumpyEmeans(X.shape[1], k, nepochs=epochs)
    centers = model.train(X)[0]
    model.assign(X)
    return centers


def installed() -> dict[str, Callable[[np.ndarray, int], np.ndarray]]:
    peers = [
        ("sklearn", "scikit-learn", scikit_learn),
        ("sklearn", "scikit-learn MiniBatchKMeans", scikit_learn_mini_batch),
        ("sklearnex", "scikit-learn-intelex", intelex),
        ("faiss", "faiss Kmeans", faiss_kmeans),
        ("superkmeans", "SuperKMeans", super_kmeans),
    ]
    return {name: fit for module, name, fit in peers if find_spec(module)}
