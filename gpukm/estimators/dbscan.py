"""The DBSCAN estimator."""

from typing import Any, Self

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.metric import ALIASES, METRICS, metric_named, takes_sparse
from gpukm.cluster.dbscan import dbscan, haversine_dbscan
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.dataset import stored_rows
from gpukm.datasets.parameters import check_amount, check_choice, check_count
from gpukm.estimators.base import Clusterer


class DBSCAN(Clusterer):
    """Dense regions of any shape, with the rest as noise. Memory stays bounded for any `eps`.

    Parameters
    ----------
    eps : float, default=0.5
        Rows up to this far apart, by direct float64 differences, are neighbours.
    min_samples : int, default=5
        A row is core if its neighbours, itself included, have this much weight. No weight may be
        negative.
    metric : str, default="euclidean"
        Or "manhattan", "cosine", "correlation", "minkowski" or "haversine". The last takes rows of
        latitude and longitude, and both they and `eps` are in radians.
    p : None, 1 or 2
        The power for "minkowski".
    metric_params : None
    algorithm, leaf_size, n_jobs : ignored
        Accepted for scikit-learn's sake; they never change its result.
    device : str
        As for `KMeans`. Rows of up to three columns are clustered on the host.

    Attributes
    ----------
    labels_ : int32 ndarray of shape (n_samples,)
        Numbered as scikit-learn numbers them; noise is -1.
    core_sample_indices_ : ndarray of shape (n_core_samples,)
    components_ : ndarray of shape (n_core_samples, n_features)
    device_ : str

    Examples
    --------
    >>> DBSCAN(1, min_samples=2).fit_predict([[0], [1], [5], [8], [9]]).tolist()
    [0, 0, -1, 1, 1]
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, of shape (n_samples, n_features)."""
        eps, min_samples = (
            check_amount("eps", self.eps),
            check_count("min_samples", self.min_samples),
        )
        check_choice("algorithm", self.algorithm, ("auto", "ball_tree", "kd_tree", "brute"))
        if not eps:
            raise ValueError("eps must be above 0.")
        if self.metric_params:
            raise ValueError("metric_params is not supported.")
        if self.metric == "minkowski" and self.p not in (None, 1, 2):
            raise ValueError(f"p must be 1 or 2, not {self.p!r}.")
        names = {"minkowski": "l1" if self.p == 1 else "l2", "haversine": "euclidean"}
        check_choice("metric", self.metric, [*(own.name for own in METRICS), *ALIASES, *names])
        metric = metric_named(names.get(self.metric, self.metric))
        method = haversine_dbscan if self.metric == "haversine" else dbscan
        matrix = as_matrix(X)
        with self._resident(matrix, sample_weight, metric) as rows:
            labels, is_core = method(rows, eps, min_samples)
        self._check_columns(X, matrix, reset=True)
        self.labels_, self.device_ = labels, rows.device
        self.core_sample_indices_ = np.flatnonzero(is_core)
        self.components_ = stored_rows(matrix, self.core_sample_indices_)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_` in the type and on the device of `X`."""
        return arrays.labels_like(X, self.fit(X, sample_weight=sample_weight).labels_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = takes_sparse(self.metric)
        return tags
