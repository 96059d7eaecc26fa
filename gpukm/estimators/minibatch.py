"""The MiniBatchKMeans estimator."""

import math
from contextlib import closing
from typing import Any, Self

import numpy as np

from gpukm.backends.metric import KMEANS_METRICS, metric_named
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.parameters import as_generator, check_amount, check_count
from gpukm.estimators.centers import CenterEstimator
from gpukm.kmeans import online
from gpukm.kmeans.fit import Settings, finished, trainable
from gpukm.kmeans.lloyd import measured
from gpukm.kmeans.monitor import Monitor


class MiniBatchKMeans(CenterEstimator):
    """Mini-batch k-means, with scikit-learn's parameters and `partial_fit`.

    For data that is all at hand, `KMeans` already trains in mini-batches and needs no tuning.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, device, metric, memory_limit
        As for `KMeans`.
    max_iter : int, default=100
        The most passes over the data.
    batch_size : int, default=1024
        About how many rows a step has; a pass is a whole number of steps.
    compute_labels : bool, default=True
        Label every row at the end. Without it there is no `labels_`, and `inertia_` is estimated.
    tol : float, default=0.0
        Stop once a step shifts the centres by no more than this times the mean column variance.
    max_no_improvement : int or None, default=10
        Stop after this many steps without a fall of 0.1% in the smoothed batch inertia.
    init_size : int, optional
        About how many rows to seed on: by default, three times `batch_size` or `n_clusters`.
    n_init : int or "auto", default="auto"
        Seedings to try; only the best is trained. "auto" is 3 for "random" or a callable, else 1.
    reassignment_ratio : float, default=0.01
        A centre with less than this share of the heaviest one's weight may be moved elsewhere.

    Attributes
    ----------
    n_steps_ : int
        Batches processed. The other attributes are those of `KMeans`.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0], [9]])
    >>> model.partial_fit([[0], [8]]).partial_fit([[2], [10]]).cluster_centers_.tolist()
    [[1.0], [9.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        device: str = "auto",
        metric: str = "euclidean",
        memory_limit: int | str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.device = device
        self.metric = metric
        self.memory_limit = memory_limit

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, of shape (n_samples, n_features)."""
        rng, matrix, controls = as_generator(self.random_state), as_matrix(X), self._controls()
        settings = self._settings(matrix, rng)
        with (
            self._placed(matrix, sample_weight) as rows,
            closing(Monitor(rows.metric, progress=bool(self.verbose))) as monitor,
        ):
            training = trainable(rows, settings.n_clusters)
            state = online.train(training, settings, controls, rng, monitor)
            self._check_columns(X, matrix, reset=True)
            self._keep(state, rows.center_dtype, rng, rows.device)
            if self.compute_labels:
                result = measured(training, state.centers)
                self._store(finished(rows, training, result, settings.max_iter, monitor), rows)
            else:
                monitor.end_run("mini-batch", state.squared_total)
                self.inertia_ = rows.metric.inertia(state.squared_total)
                self.history_ = monitor.history
            self.n_iter_ = math.ceil(state.steps * min(controls.batch_size, rows.n) / rows.n)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the centres with one batch. `labels_` and `inertia_` then describe that batch."""
        matrix, controls = as_matrix(X), self._controls()
        is_first = not hasattr(self, "_masses")
        rng = getattr(self, "_rng", None) or as_generator(self.random_state)
        if not is_first:
            self._check_columns(X, matrix, reset=False)
        with self._placed(matrix, sample_weight) as rows:
            if is_first:
                settings = self._settings(matrix, rng)
                state = online.best_start(
                    trainable(rows, settings.n_clusters), settings, rng, Monitor()
                )
                self._check_columns(X, matrix, reset=True)
            else:
                state = online.State(self.cluster_centers_, self._masses, self.n_steps_)
            dtype = state.centers.dtype
            state = online.absorb(trainable(rows), state, controls, rng)
            self._keep(state, dtype, rng, rows.device)
            if self.compute_labels:
                result = measured(rows, self.cluster_centers_, dtype=dtype)
                is_renumbered = hasattr(self, "_numbering")
                labels = self._predictor().labels(rows) if is_renumbered else result.labels
                self.labels_ = rows.backend.to_host(labels)
                self.inertia_ = rows.metric.inertia(result.squared_total)
        return self

    def _keep(self, state: online.State, dtype: Any, rng: np.random.Generator, device: str) -> None:
        self.cluster_centers_, self._masses = state.centers.astype(dtype), state.masses
        self.n_steps_, self._rng, self.device_ = state.steps, rng, device
        for outdated in ("labels_", "inertia_"):
            self.__dict__.pop(outdated, None)

    def _controls(self) -> online.Controls:
        metric_named(self.metric, KMEANS_METRICS)
        patience = self.max_no_improvement
        return online.Controls(
            check_count("batch_size", self.batch_size),
            None if patience is None else check_count("max_no_improvement", patience, least=0),
            check_amount("reassignment_ratio", self.reassignment_ratio),
        )

    def _settings(self, matrix: Any, rng: np.random.Generator) -> Settings:
        k = check_count("n_clusters", self.n_clusters)
        size = 3 * self.batch_size if self.init_size is None else self.init_size
        return Settings(
            k,
            *self._starts(matrix, rng, {"k-means++": 1, "k-means||": 1, "random": 3}),
            max_iter=check_count("max_iter", self.max_iter),
            tol=check_amount("tol", self.tol),
            init_size=size if check_count("init_size", size) >= k else 3 * k,
        )
