"""What every estimator with centres shares: input checks, predict, transform and score."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from gpukm.algorithms.fit import Fitted, Init, shortfall
from gpukm.backends import arrays
from gpukm.backends.metric import as_compared, reported_inertia
from gpukm.backends.protocol import Rows
from gpukm.datasets.checks import as_centers, as_matrix
from gpukm.datasets.parameters import check_choice, check_count
from gpukm.datasets.resident import resident_rows

INITS = ("k-means++", "k-means||", "random")


class CenterEstimator(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    n_clusters: int
    init: Any
    n_init: Any
    device: str
    metric: str = "euclidean"

    def predict(self, X: Any) -> Any:
        """The exact nearest centre of each row; ties go to the lowest index.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        labels : int32 array of shape (n_samples,), of the type and on the device of `X`
        """
        with self._query(X) as (rows, centers):
            return arrays.like(X, rows.nearest(centers))

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        distances : array of shape (n_samples, n_clusters), of the type and on the device of `X`
        """
        with self._query(X) as (rows, centers):
            dtype = np.result_type(rows.center_dtype, self.cluster_centers_)
            return arrays.like(X, rows.distances(centers, dtype))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` under the fitted centres."""
        with self._query(X, sample_weight) as (rows, centers):
            total = rows.total(rows.residuals(centers, rows.nearest(centers)))
        return -reported_inertia(total, self.metric)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_` in the type and on the device of `X`."""
        self.fit(X, sample_weight=sample_weight)
        return arrays.like(X, self.labels_) if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @contextmanager
    def _query(self, X: Any, sample_weight: Any = None) -> Iterator[tuple[Rows, np.ndarray]]:
        check_is_fitted(self, "cluster_centers_")
        matrix = as_matrix(X)
        self._check_columns(X, matrix, reset=False)
        with resident_rows(matrix, sample_weight, self.device, self.metric) as rows:
            centers = np.asarray(self.cluster_centers_)
            centers = centers.astype(arrays.center_dtype_for(centers.dtype.name), copy=False)
            yield rows, as_compared(centers, self.metric)

    def _check_columns(self, X: Any, matrix: Any, reset: bool) -> None:
        """Record or compare the columns' number and names."""
        named = X if hasattr(X, "columns") else np.empty((0, matrix.shape[1]))
        validate_data(self, named, reset=reset, skip_check_array=True)

    def _starts(
        self, matrix: Any, rng: np.random.Generator, random_starts: int
    ) -> tuple[Init, int]:
        """`init` and `n_init`, checked, in the form that the algorithms take."""
        automatic = isinstance(self.n_init, str) and self.n_init == "auto"
        starts = random_starts if automatic else check_count("n_init", self.n_init)
        if isinstance(self.init, str):
            init = check_choice("init", self.init, INITS)
            return init, 1 if automatic and init != "random" else starts
        shape = self.n_clusters, matrix.shape[1]
        dtype = arrays.center_dtype_for(arrays.element_of(matrix))
        if callable(self.init):
            state = np.random.RandomState(rng.integers(2**32))
            return lambda: as_centers(
                self.init(matrix, self.n_clusters, random_state=state),
                "init",
                shape,
                dtype,
                self.metric,
            ), starts
        centers = as_centers(self.init, "init", shape, dtype, self.metric)
        if starts != 1 and not automatic:
            message = f"Explicit initial centers were passed: running one init, not {starts}."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return centers, 1

    def _store(self, result: Fitted, rows: Rows) -> None:
        self.cluster_centers_, self.labels_ = result.centers, result.labels
        self.inertia_, self.history_ = result.inertia, result.history
        self.n_iter_, self.device_ = len(result.history), rows.backend.name
        if message := shortfall(self.labels_, self.n_clusters):
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = self.metric != "correlation"
        return tags
