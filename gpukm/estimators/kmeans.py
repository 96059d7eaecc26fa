"""The KMeans estimator."""

import os
from collections.abc import Callable
from typing import Any, Self

from gpukm.backends.arrays import center_dtype_for, element_of
from gpukm.backends.metric import metric_named
from gpukm.datasets.checks import as_centers, as_matrix
from gpukm.datasets.parameters import (
    as_generator,
    check_amount,
    check_choice,
    check_count,
    check_effort,
    check_init_size,
)
from gpukm.estimators.centers import CenterEstimator
from gpukm.fitting import fit_kmeans
from gpukm.kmeans.fit import Settings
from gpukm.kmeans.monitor import Pass

FIT_OPTIONS = (
    "random_state", "device", "metric", "memory_limit", "checkpoint", "max_cluster_size",
    "outlier_factor", "callback", "verbose",
)  # fmt: skip


class KMeans(CenterEstimator):
    """k-means with exact labels, on a GPU or the CPU.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "k-means++", "k-means||", "random", array or callable, default="k-means++"
        An array has shape (n_clusters, n_features). A callable is given `X`, `n_clusters` and
        `random_state`, and returns such an array.
    n_init : int or "auto", default="auto"
        Runs to make; the lowest inertia wins. "auto" is 10 for "random" or a callable, else 1.
    max_iter : int, default=300
        The most passes over the data in one run, seeding and the final labelling aside. Above an
        `effort` of 1, a pass of the search among small problems' centres counts for 1 / `effort`.
    tol : float, default=1e-4
        Lloyd stops once the centres' squared shifts sum to no more than this times the mean column
        variance.
    verbose : int, default=0
        If not 0, show a progress bar.
    random_state : int, Generator or RandomState, optional
    copy_x : bool, default=True
        Accepted for scikit-learn's sake. `X` is never changed.
    algorithm : "auto", "lloyd" or "elkan", default="auto"
        "auto" looks for low inertia soon, with mini-batches and by relocating centres. "lloyd" and
        "elkan" both give exact Lloyd iterations, as "auto" does when `init` is not a string.
        On one column, "auto" finds the optimum and sorts the centres.
    device : "auto", "cpu", "cuda" or "cuda:N", default="auto"
        "auto" is what GPUKM_DEVICE says, or else a working GPU, or else the CPU.
    metric : "euclidean", "cosine" or "correlation", default="euclidean"
        The last two ignore a row's length and give unit centres. Their distances, and the terms of
        their inertia, are one minus the cosine or the correlation.
    effort : float from 0.1 to 100, default=1.0
        For "auto": more takes longer and lowers the inertia.
    init_size : int, optional
        Seed from a weighted sample of about this many rows. "auto" picks its own size by default.
    recenter_seeds : bool, default=False
        Move each seed to the mean of the rows nearest to it.
    callback : callable, optional
        Given each entry of `history_` as it is made. A true result ends the fit early, still with
        exact labels.
    memory_limit : int or str, optional
        Bytes, or a size such as "2GB". Rows that do not fit are streamed through the device, and
        seeds then come from a weighted sample. By default it follows free memory.
    checkpoint : path, optional
        Keep progress in this file, resume from it if it exists, and remove it when done. The rows
        are then always streamed.
    max_cluster_size : int, optional
        No cluster in `labels_` has more rows than this, whatever their weights. Some rows then have
        a centre other than their nearest, which `predict` still gives.
    outlier_factor : float of at least 1, optional
        `predict` gives -1 to a row farther from its centre than this times the cluster's radius.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32, or float64 if `X` is float64 or has integers wider than 16 bits.
    labels_ : int32 ndarray of shape (n_samples,)
        Equal to `predict(X)`, unless `max_cluster_size` moved some rows.
    inertia_ : float
        The weighted sum of each row's squared distance to its centre.
    n_iter_ : int
        Passes over the data, rounded up.
    history_ : list of Pass
        For each pass: `number`, `stage`, an estimate of the `inertia`, and `seconds` so far.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    cluster_radii_ : ndarray of shape (n_clusters,)
        With `outlier_factor`: the distance of each cluster's farthest training row that has weight.
        Under 10 rows, it is at least the median of the others' radii.
    streamed_ : bool
        Whether the rows were streamed.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if `X` has column names.

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[1, 0], [1, 2], [9, 0], [9, 2]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[1.0, 1.0], [9.0, 1.0]], 4.0)
    """

    max_cluster_size: int | None = None  # for pickles that lack it

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        device: str = "auto",
        metric: str = "euclidean",
        effort: float = 1.0,
        init_size: int | None = None,
        recenter_seeds: bool = False,
        callback: Callable[[Pass], Any] | None = None,
        memory_limit: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        max_cluster_size: int | None = None,
        outlier_factor: float | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device
        self.metric = metric
        self.effort = effort
        self.init_size = init_size
        self.recenter_seeds = recenter_seeds
        self.callback = callback
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.max_cluster_size = max_cluster_size
        self.outlier_factor = outlier_factor

    @classmethod
    def from_centers(cls, centers: Any, **parameters: Any) -> Self:
        """A model that predicts from `centers`, of shape (n_clusters, n_features), with no fit."""
        matrix = as_matrix(centers, "centers")
        model = cls(matrix.shape[0], **parameters)
        dtype = center_dtype_for(element_of(matrix))
        model.cluster_centers_ = as_centers(
            matrix, "centers", tuple(matrix.shape), dtype, metric_named(model.metric)
        )
        model.n_features_in_ = matrix.shape[1]
        return model

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array-like, sparse matrix, Dataset or Dask array of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
        """
        k = check_count("n_clusters", self.n_clusters)
        rng, matrix = as_generator(self.random_state), as_matrix(X)
        settings = Settings(
            k,
            *self._starts(matrix, rng, {"k-means++": 1, "k-means||": 1, "random": 10}),
            max_iter=check_count("max_iter", self.max_iter),
            tol=check_amount("tol", self.tol),
            algorithm=check_choice("algorithm", self.algorithm, ("auto", "lloyd", "elkan")),
            effort=check_effort(self.effort),
            init_size=check_init_size("init_size", self.init_size, k),
            recenter_seeds=bool(self.recenter_seeds),
        )
        options = {name: getattr(self, name) for name in FIT_OPTIONS}
        outcome = fit_kmeans(matrix, sample_weight, settings, rng, **options)
        self._check_columns(X, matrix, reset=True)
        self._store(outcome.fitted, outcome)
        if outcome.radii is not None:
            self.cluster_radii_ = outcome.radii
        return self
