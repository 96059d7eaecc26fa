"""The SpectralClustering estimator."""

import warnings
from typing import Any, Self

import numpy as np

from gpukm.backends import arrays
from gpukm.cluster import spectral
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.parameters import as_generator, check_amount, check_choice, check_count
from gpukm.estimators.base import Clusterer
from gpukm.estimators.kmeans import KMeans

AUTOMATIC_TOLERANCE = 1e-7


class SpectralClustering(Clusterer):
    """Clusters of any shape: k-means on the eigenvectors of the nearest-neighbour graph.

    The neighbours and the k-means run on `device`; SciPy finds the eigenvectors on the host.
    Equal rows always get the same label.

    Parameters
    ----------
    n_clusters : int, default=8
    eigen_solver : None or "arpack", default=None
    n_components : int, optional
        Eigenvectors to use: by default `n_clusters`.
    n_init : int, default=1
        Runs of `KMeans`, whose own search makes more of them needless.
    affinity : "nearest_neighbors", default="nearest_neighbors"
        scikit-learn's default, "rbf", needs an n x n matrix.
    n_neighbors : int, default=10
        Each row counts as one of its own.
    eigen_tol : float or "auto", default="auto"
    assign_labels : "kmeans", default="kmeans"
    n_jobs : ignored
    random_state, device
        As for `KMeans`.

    Attributes
    ----------
    labels_ : int32 ndarray of shape (n_samples,)
    affinity_matrix_ : sparse array of shape (n_samples, n_samples)
    device_ : str

    Examples
    --------
    >>> X = [[x, y] for y in (0, 3) for x in range(12)]
    >>> SpectralClustering(2, n_neighbors=3).fit_predict(X)[[0, 11, 12, 23]].tolist()
    [0, 0, 1, 1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Any = None,
        n_init: int = 1,
        affinity: str = "nearest_neighbors",
        n_neighbors: int = 10,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        n_jobs: int | None = None,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.eigen_solver = eigen_solver
        self.n_components = n_components
        self.random_state = random_state
        self.n_init = n_init
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.eigen_tol = eigen_tol
        self.assign_labels = assign_labels
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the dense rows of `X`, of shape (n_samples, n_features)."""
        check_choice("affinity", self.affinity, ["nearest_neighbors"])
        check_choice("assign_labels", self.assign_labels, ["kmeans"])
        check_choice("eigen_solver", self.eigen_solver or "arpack", ["arpack"])
        k, n_init = check_count("n_clusters", self.n_clusters), check_count("n_init", self.n_init)
        size = k if self.n_components is None else check_count("n_components", self.n_components)
        count = check_count("n_neighbors", self.n_neighbors, least=2)
        is_automatic = self.eigen_tol == "auto"
        tolerance = (
            AUTOMATIC_TOLERANCE if is_automatic else check_amount("eigen_tol", self.eigen_tol)
        )
        rng, matrix = as_generator(self.random_state), as_matrix(X)
        if arrays.is_sparse(matrix):
            raise ValueError("SpectralClustering needs dense rows; reduce sparse ones first.")
        if (n := matrix.shape[0]) < max(k, count):
            raise ValueError(f"n_samples={n} should be >= n_clusters={k} and n_neighbors={count}.")

        with self._resident(matrix, None, "euclidean") as rows:
            copies = spectral.copies_of(rows)
            distinct = rows if len(copies.firsts) == n else rows.subset(copies.firsts, None)
            affinities = spectral.neighbor_graph(distinct, copies, count)
            graph = spectral.contracted(affinities, copies)
            piece_count, pieces = spectral.pieces_of(graph)
            if distinct.n <= k:
                labels = np.arange(distinct.n, dtype=np.int32)
            elif piece_count >= k:
                labels = spectral.merged_pieces(distinct, pieces, copies.sizes, k)
            else:
                points = spectral.embedding(graph, pieces, size, tolerance, rng)
                weights = None if distinct is rows else copies.sizes
                model = KMeans(k, n_init=n_init, random_state=rng, device=rows.device)
                labels = model.fit(points.astype(np.float32), sample_weight=weights).labels_
        if distinct.n < k:
            warnings.warn(
                f"X has only {distinct.n:,} distinct rows, fewer than n_clusters={k}.", stacklevel=2
            )
        if piece_count > k:
            warnings.warn(
                f"The neighbour graph is in {piece_count:,} pieces, so the {k} largest became the "
                "clusters and the rest joined the nearest. A larger n_neighbors may connect them.",
                stacklevel=2,
            )
        self._check_columns(X, matrix, reset=True)
        self.labels_ = labels[copies.groups]
        self.affinity_matrix_ = affinities
        self.device_ = rows.device
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Fit, and return `labels_` in the type and on the device of `X`."""
        return arrays.labels_like(X, self.fit(X).labels_)
