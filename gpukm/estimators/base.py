"""What every estimator with centres shares: input checks, predict, transform and score."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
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
from gpukm.datasets.dataset import Dataset, Scaling
from gpukm.datasets.parameters import check_choice, check_count
from gpukm.datasets.placement import as_dataset, placed_rows
from gpukm.io.atomic import check_outputs, replacing
from gpukm.io.model import Model, write_model

INITS = ("k-means++", "k-means||", "random")
SAVED_ATTRIBUTES = ("inertia_", "n_iter_", "n_steps_", "device_")


class CenterEstimator(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    n_clusters: int
    init: Any
    n_init: Any
    device: str
    metric: str = "euclidean"
    memory_limit: int | str | None = None
    scaling_: Scaling

    def predict(self, X: Any) -> Any:
        """The exact nearest centre of each row; ties go to the lowest index.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        labels : int32 array of shape (n_samples,), of the type and on the device of `X`
        """
        if arrays.is_dask(X):
            return self._lazily("predict", X)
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
        if arrays.is_dask(X):
            return self._lazily("transform", X)
        with self._query(X) as (rows, centers):
            dtype = np.result_type(rows.center_dtype, self.cluster_centers_)
            return arrays.like(X, rows.distances(centers, dtype))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` under the fitted centres."""
        with self._query(X, sample_weight) as (rows, centers):
            return -reported_inertia(rows.label(centers)[1], self.metric)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_` in the type and on the device of `X`."""
        self.fit(X, sample_weight=sample_weight)
        return arrays.like(X, self.labels_) if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a versioned .npz file, atomically, for `gpukm.load`.

        `labels_` and `history_` are left out, as are `device`, `memory_limit`, `checkpoint` and any
        parameter that is code or a random generator.
        """
        check_is_fitted(self, "cluster_centers_")
        local = ("device", "memory_limit", "checkpoint")
        plain = (str, int, float, list, np.number, np.bool_, np.ndarray, type(None))
        parameters = {
            n: v for n, v in self.get_params().items() if isinstance(v, plain) and n not in local
        }
        names = getattr(self, "feature_names_in_", None)
        model = Model(
            "MiniBatchKMeans" if hasattr(self, "partial_fit") else "KMeans",
            parameters,
            np.asarray(self.cluster_centers_),
            {name: getattr(self, name) for name in SAVED_ATTRIBUTES if hasattr(self, name)},
            None if names is None else names.tolist(),
            getattr(self, "scaling_", None),
            getattr(self, "_masses", None),
        )
        check_outputs([Path(path)], [])
        with replacing(Path(path)) as (draft,):
            write_model(draft, model)

    def _restore(self, model: Model) -> None:
        self.cluster_centers_, self.n_features_in_ = model.centers, model.centers.shape[1]
        names = model.column_names and np.array(model.column_names, object)
        fitted = {name: model.attributes.get(name) for name in SAVED_ATTRIBUTES}
        fitted |= {"feature_names_in_": names, "scaling_": model.scaling, "_masses": model.masses}
        self.__dict__.update({name: value for name, value in fitted.items() if value is not None})

    def _checked(self, X: Any) -> Any:
        """`X` as a matrix with the fitted columns, scaled if the model came with a scaling."""
        check_is_fitted(self, "cluster_centers_")
        matrix = as_matrix(X)
        self._check_columns(X, matrix, reset=False)
        if not hasattr(self, "scaling_"):
            return matrix
        if arrays.is_sparse(matrix):
            raise ValueError("this model scales its columns, which would make sparse rows dense.")
        if arrays.is_dask(matrix):
            dtype = arrays.center_dtype_for(arrays.element_of(matrix))
            return ((matrix - self.scaling_.offset) / self.scaling_.scale).astype(dtype)
        return as_dataset(matrix).scaled(self.scaling_)

    @contextmanager
    def _query(self, X: Any, sample_weight: Any = None) -> Iterator[tuple[Rows, np.ndarray]]:
        matrix = self._checked(X)
        is_scaled = hasattr(self, "scaling_")  # then streaming avoids a whole scaled copy
        with self._placed(matrix, sample_weight, is_one_pass=True, must_stream=is_scaled) as rows:
            centers = np.asarray(self.cluster_centers_)
            centers = centers.astype(arrays.center_dtype_for(centers.dtype.name), copy=False)
            yield rows, as_compared(centers, self.metric)

    def _placed(
        self, matrix: Any, sample_weight: Any, **options: Any
    ) -> AbstractContextManager[Rows]:
        return placed_rows(
            matrix, sample_weight, self.device, self.metric, self.memory_limit, **options
        )

    def _lazily(self, method: str, X: Any) -> Any:
        from gpukm.datasets.distributed import lazily

        matrix, centers = self._checked(X), self.cluster_centers_
        # Workers get the centres and no more: labels_ alone may be gigabytes.
        bare = type(self)().set_params(device=self.device, metric=self.metric)
        bare.cluster_centers_, bare.n_features_in_ = centers, centers.shape[1]
        if method == "predict":
            return lazily(bare.predict, matrix, None, np.int32)
        dtype = np.result_type(arrays.center_dtype_for(arrays.element_of(matrix)), centers)
        return lazily(bare.transform, matrix, len(centers), dtype)

    def _check_columns(self, X: Any, matrix: Any, reset: bool) -> None:
        """Record or compare the columns' number and names."""
        if reset:
            self.__dict__.pop("scaling_", None)
        if isinstance(X, Dataset) and X.column_names:
            expected = list(getattr(self, "feature_names_in_", X.column_names))
            if reset:
                self.feature_names_in_, self.n_features_in_ = np.array(X.column_names, object), X.d
            elif (expected, self.n_features_in_) != (X.column_names, X.d):
                raise ValueError(
                    f"X has the columns {X.column_names[:12]}, but the model takes these "
                    f"{self.n_features_in_}: {expected[:12]}. Pass them to open_dataset as columns."
                )
        else:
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
        self.n_iter_, self.device_ = len(result.history), rows.device
        self.streamed_ = rows.placement == "streamed"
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
