"""The KMedoids estimator."""

from typing import Any, Self

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.metric import metric_named
from gpukm.backends.protocol import Rows
from gpukm.cluster.medoids import find_medoids, sample_size_for
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.dataset import stored_rows
from gpukm.datasets.parameters import as_generator, check_choice, check_count, check_init_size
from gpukm.estimators.centers import CenterEstimator
from gpukm.kmeans import seeding
from gpukm.kmeans.fit import Fitted, trainable
from gpukm.kmeans.prediction import Predictor


class KMedoids(CenterEstimator):
    """Clusters whose centres are rows of the data, found by swaps with no n x n matrix.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : "euclidean", "manhattan", "cosine" or "correlation", default="euclidean"
    init : "k-medoids++", "random" or array of row numbers, default="k-medoids++"
    max_iter : int, default=100
        The most passes of swaps. They end sooner, once a pass gains under 0.05%.
    sample_size : int, optional
        Swaps take time in the square of the rows, so they use a sample of this many: by default
        6,000, or up to 20,000 for many clusters. The medoids then move among all the rows.
    random_state, device
        As for `KMeans`.

    Attributes
    ----------
    medoid_indices_ : ndarray of shape (n_clusters,)
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        Those rows of `X`.
    inertia_ : float
        The weighted sum of each row's distance, not squared, to its medoid. The other attributes
        are those of `KMeans`.

    Examples
    --------
    >>> KMedoids(1).fit([[1], [2], [1000]]).medoid_indices_.tolist()
    [1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        init: Any = "k-medoids++",
        max_iter: int = 100,
        sample_size: int | None = None,
        random_state: Any = None,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.max_iter = max_iter
        self.sample_size = sample_size
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, of shape (n_samples, n_features)."""
        k, max_iter = (
            check_count("n_clusters", self.n_clusters),
            check_count("max_iter", self.max_iter),
        )
        size = check_init_size("sample_size", self.sample_size, k) or sample_size_for(k)
        rng, matrix, metric = (
            as_generator(self.random_state),
            as_matrix(X),
            metric_named(self.metric),
        )
        with self._resident(matrix, sample_weight, metric) as rows:
            training = trainable(rows, k).whole()
            medoids, passes = find_medoids(
                training, k, self._start(training, rng), size, max_iter, rng
            )
            centers = arrays.as_dense(stored_rows(matrix, medoids)).astype(rows.center_dtype)
            labels, distances = Predictor(metric.compared(centers), metric).nearest(rows)
        self._check_columns(X, matrix, reset=True)
        self._store(Fitted(centers, labels, _total(rows, distances), []), rows)
        self.medoid_indices_, self.n_iter_ = medoids, max(passes, 1)
        return self

    def _start(self, rows: Rows, rng: np.random.Generator) -> np.ndarray | None:
        k = self.n_clusters
        if isinstance(self.init, str):
            is_random = check_choice("init", self.init, ("k-medoids++", "random")) == "random"
            return seeding.random_seeds(rows, k, rng) if is_random else None
        start = np.asarray(self.init)
        is_numbers = start.shape == (k,) and start.dtype.kind in "iu"
        if not (is_numbers and start.min() >= 0 and start.max() < rows.n and len(set(start)) == k):
            raise ValueError(f"init must hold {k} different row numbers below {rows.n}.")
        return start

    def _cost(self, rows: Rows, predictor: Predictor) -> float:
        return _total(rows, predictor.nearest(rows)[1])


def _total(rows: Rows, distances: np.ndarray) -> float:
    return float((distances if rows.weights is None else distances * rows.weights).sum())
