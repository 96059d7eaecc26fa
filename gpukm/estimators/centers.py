"""What every estimator with centres shares: input checks, predict, transform and score."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpukm.backends import arrays
from gpukm.backends.metric import metric_named, takes_sparse
from gpukm.backends.protocol import Rows
from gpukm.backends.select import choose_backend
from gpukm.datasets.categories import Coded, Mixed
from gpukm.datasets.checks import as_centers, as_matrix
from gpukm.datasets.dataset import Dataset, Scaling
from gpukm.datasets.parameters import check_choice, check_count
from gpukm.datasets.placement import as_dataset, placed_rows
from gpukm.estimators.base import Clusterer
from gpukm.fitting import Outcome
from gpukm.io.atomic import check_outputs, replacing
from gpukm.io.model import ESTIMATORS, Model, write_model
from gpukm.kmeans.fit import Fitted, Init, shortfall
from gpukm.kmeans.neighbors import nearest_rows
from gpukm.kmeans.prediction import OUTLIER, Numbering, Predictor, matched_numbers

SAVED_ATTRIBUTES = ("inertia_", "n_iter_", "n_steps_", "device_")
# The fields of a `Model` that an estimator keeps as they are, and its names for them.
PER_CLUSTER = {"masses": "_masses", "radii": "cluster_radii_", "medoids": "medoid_indices_"}
OPTIONAL = {**PER_CLUSTER, "scaling": "scaling_", "numbering": "_numbering", "mixed": "_mixed"}
OPTIONAL["reading"] = "_reading"


class CenterEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    n_clusters: int
    init: Any
    n_init: Any
    metric: str = "euclidean"
    memory_limit: int | str | None = None
    outlier_factor: float | None = None
    scaling_: Scaling
    _mixed: Mixed

    def predict(self, X: Any) -> Any:
        """The exact nearest centre of each row; ties go to the lowest index.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        labels : array of shape (n_samples,), of the type and on the device of `X`
            int32, or int64 for a torch tensor.
        """
        if arrays.is_dask(X):
            return self._lazily("predict", X)
        matrix = self._checked(X)
        if (labels := self._predict_few(matrix)) is not None:
            return arrays.labels_like(X, labels)
        with self._query_checked(matrix) as (rows, predictor):
            return arrays.labels_like(X, predictor.labels(rows))

    def _predict_few(self, matrix: Any) -> Any:
        """The labels, if the model is only centres and the backend has a short cut; or None."""
        is_plain = self.outlier_factor is None and self.memory_limit is None
        if not is_plain or hasattr(self, "_numbering") or hasattr(self, "_mixed"):
            return None
        if isinstance(matrix, Dataset) or arrays.is_sparse(matrix):
            return None
        backend = choose_backend(self.device, matrix).backend
        if backend.name == "cpu":
            return None
        return backend.nearest_few(matrix, self.as_model().centers, metric_named(self.metric))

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
        with self._query(X) as (rows, predictor):
            dtype = np.result_type(rows.center_dtype, self.cluster_centers_)
            return arrays.like(X, rows.distances(predictor.centers, dtype))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` under the fitted centres."""
        with self._query(X, sample_weight) as (rows, predictor):
            return -self._cost(rows, predictor)

    def _cost(self, rows: Rows, predictor: Predictor) -> float:
        return rows.metric.inertia(float(rows.label(predictor.centers)[1][:, 0].sum()))

    def nearest_centers(self, X: Any, n: int) -> tuple[Any, Any]:
        """Each row's `n` nearest centres, exactly and nearest first, with no n x k matrix.

        Returns
        -------
        distances : float64 array of shape (n_samples, n)
        indices : int32 array of shape (n_samples, n), or an int64 tensor
            Cluster numbers, as `predict` gives them. Both are in the type and on the device of `X`.
        """
        with self._query(X) as (rows, predictor):
            _check_wanted(n, len(predictor.centers), "centres")
            distances, indices = predictor.top_k(rows, int(n))
        return arrays.like(X, distances), arrays.labels_like(X, indices)

    def nearest_rows(self, X: Any, n: int) -> tuple[Any, Any]:
        """The `n` rows of `X` nearest to each centre, nearest first, whatever their own labels.

        Returns
        -------
        distances : float64 array of shape (n_clusters, n)
        indices : int64 array of shape (n_clusters, n)
        """
        with self._query(X) as (rows, predictor):
            _check_wanted(n, rows.n, "rows")
            squared, indices = nearest_rows(rows, predictor.centers, int(n))
        return arrays.like(X, rows.metric.distances(squared)), arrays.like(X, indices)

    @property
    def cluster_ids_(self) -> np.ndarray:
        """The label of each row of `cluster_centers_`: 0 to k - 1, unless `renumber` left gaps."""
        k = len(self.cluster_centers_)
        return self._numbering.ids if hasattr(self, "_numbering") else np.arange(k, dtype=np.int32)

    def renumber(self, earlier: "CenterEstimator") -> Self:
        """Give each cluster the number of the `earlier` model's cluster that it best matches.

        The matching has the least total distance between centres. Extra clusters get new numbers.
        With fewer clusters than before, the numbers have gaps, and `cluster_ids_` lists them.
        """
        centers, before = self._predictor().centers, self._centers_of(earlier)
        with self._resident(centers, None, self._predictor().metric) as rows:
            ids = matched_numbers(rows, before, earlier.cluster_ids_)
        order, was = ids.argsort(), getattr(self, "_numbering", None)
        if hasattr(self, "labels_"):
            numbers = ids[self.cluster_ids_.searchsorted(self.labels_)]
            self.labels_: np.ndarray = np.where(self.labels_ == OUTLIER, self.labels_, numbers)
        for name in ("cluster_centers_", *PER_CLUSTER.values()):
            if hasattr(self, name):
                setattr(self, name, getattr(self, name)[order])
        ranks = order.argsort().astype(np.int32)
        self._numbering = Numbering(ids[order], ranks if was is None else ranks[was.precedence])
        return self

    def _centers_of(self, other: "CenterEstimator") -> np.ndarray:
        """Another model's centres, as this one's are compared."""
        if not isinstance(other, CenterEstimator):
            raise TypeError("earlier must be a gpukm model; KMeans.from_centers makes one.")
        own, theirs = self.as_model(), other.as_model()
        centers, names = theirs.centers, (own.column_names, theirs.column_names)
        kinds = [model.mixed and list(model.mixed.categories) for model in (own, theirs)]
        if (
            centers.shape[1] != own.centers.shape[1]
            or kinds[0] != kinds[1]
            or (all(names) and names[0] != names[1])
        ):
            raise ValueError("the earlier model was fitted on other columns.")
        if theirs.scaling:
            centers = theirs.scaling.undo(centers)
        if own.scaling:
            centers = own.scaling.apply(centers)
        if own.mixed and theirs.mixed:
            codes = Coded(centers, theirs.mixed.categories).recoded(own.mixed.categories)
            return own.mixed.embedded(codes, False)
        return self._predictor().metric.compared(centers)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_` in the type and on the device of `X`."""
        self.fit(X, sample_weight=sample_weight)
        return arrays.labels_like(X, self.labels_) if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a versioned .npz file, atomically, for `gpukm.load`.

        `labels_` and `history_` are left out, as are `device`, `memory_limit`, `checkpoint` and any
        parameter that is code or a random generator.
        """
        local = ("device", "memory_limit", "checkpoint")
        plain = (str, int, float, list, tuple, np.number, np.bool_, np.ndarray, type(None))
        parameters = {
            n: v for n, v in self.get_params().items() if isinstance(v, plain) and n not in local
        }
        model = self.as_model()._replace(parameters=parameters)
        check_outputs([Path(path)], [])
        with replacing(Path(path)) as (draft,):
            write_model(draft, model)

    def _require_fit(self) -> None:
        if not hasattr(self, "cluster_centers_"):  # scikit-learn's own test is slow
            check_is_fitted(self, "cluster_centers_")

    def as_model(self) -> Model:
        # For gpukm's other layers: the fitted state, with the parameters that labels depend on.
        self._require_fit()
        state, centers = vars(self), np.asarray(self.cluster_centers_)
        return Model(
            next(kind.__name__ for kind in type(self).__mro__ if kind.__name__ in ESTIMATORS),
            {"metric": self.metric, "outlier_factor": self.outlier_factor},
            centers.astype(arrays.center_dtype_for(arrays.element_of(centers)), copy=False),
            {name: state[name] for name in SAVED_ATTRIBUTES if name in state},
            list(self.feature_names_in_) if "feature_names_in_" in state else None,
            **{field: state.get(name) for field, name in OPTIONAL.items()},
        )

    def _predictor(self) -> Predictor:
        return self.as_model().predictor()

    def _restore(self, model: Model) -> None:
        self.cluster_centers_, self.n_features_in_ = model.centers, model.centers.shape[1]
        fitted = {name: model.attributes.get(name) for name in SAVED_ATTRIBUTES}
        fitted |= {name: getattr(model, field) for field, name in OPTIONAL.items()}
        fitted["feature_names_in_"] = model.column_names and np.array(model.column_names, object)
        self.__dict__.update({name: value for name, value in fitted.items() if value is not None})

    def _checked(self, X: Any) -> Any:
        """`X` as a matrix with the fitted columns, scaled if the model came with a scaling."""
        self._require_fit()
        matrix = as_matrix(X)
        self._check_columns(X, matrix, reset=False)
        if not hasattr(self, "scaling_"):
            return matrix
        if arrays.is_sparse(matrix):
            raise ValueError("this model scales its columns, which would make sparse rows dense.")
        if arrays.is_dask(matrix):
            dtype = arrays.center_dtype_for(arrays.element_of(matrix))
            return self.scaling_.apply(matrix).astype(dtype)
        return as_dataset(matrix).scaled(self.scaling_)

    def _query(
        self, X: Any, sample_weight: Any = None
    ) -> AbstractContextManager[tuple[Rows, Predictor]]:
        return self._query_checked(self._checked(X), sample_weight)

    @contextmanager
    def _query_checked(
        self, matrix: Any, sample_weight: Any = None
    ) -> Iterator[tuple[Rows, Predictor]]:
        # Streaming avoids a whole scaled copy.
        is_scaled = isinstance(matrix, Dataset) and matrix.scaling is not None
        with self._placed(matrix, sample_weight, is_one_pass=True, must_stream=is_scaled) as rows:
            yield rows, self._predictor()

    def _placed(
        self, matrix: Any, sample_weight: Any, **options: Any
    ) -> AbstractContextManager[Rows]:
        return placed_rows(
            matrix,
            sample_weight,
            self.device,
            metric_named(self.metric),
            self.memory_limit,
            **options,
        )

    def _lazily(self, method: str, X: Any) -> Any:
        from gpukm.datasets.distributed import lazily

        matrix, centers = self._checked(X), self.cluster_centers_
        # Workers get the centres and no more: labels_ alone may be gigabytes.
        bare = type(self)(device=self.device)
        bare.metric, bare.outlier_factor = self.metric, self.outlier_factor
        bare._restore(self.as_model()._replace(column_names=None, scaling=None))
        if method == "predict":
            return lazily(bare.predict, matrix, None, np.int32)
        dtype = np.result_type(arrays.center_dtype_for(arrays.element_of(matrix)), centers)
        return lazily(bare.transform, matrix, len(centers), dtype)

    def _starts(
        self, matrix: Any, rng: np.random.Generator, usual_starts: dict[str, int]
    ) -> tuple[Init, int]:
        """`init` and `n_init`, checked. `usual_starts` is what "auto" means for each init."""
        automatic = isinstance(self.n_init, str) and self.n_init == "auto"
        starts = usual_starts["random"] if automatic else check_count("n_init", self.n_init)
        if isinstance(self.init, str):
            init = check_choice("init", self.init, usual_starts)
            return init, usual_starts[init] if automatic else starts
        shape = self.n_clusters, matrix.shape[1]
        dtype = arrays.center_dtype_for(arrays.element_of(matrix))
        if callable(self.init):
            state = np.random.RandomState(rng.integers(2**32))
            return lambda: as_centers(
                self.init(matrix, self.n_clusters, random_state=state),
                "init",
                shape,
                dtype,
                metric_named(self.metric),
            ), starts
        centers = as_centers(self.init, "init", shape, dtype, metric_named(self.metric))
        if starts != 1 and not automatic:
            message = f"Explicit initial centers were passed: running one init, not {starts}."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return centers, 1

    def _store(self, result: Fitted, rows: Rows | Outcome) -> None:
        self.cluster_centers_, self.labels_ = result.centers, result.labels
        self.inertia_, self.history_ = result.inertia, result.history
        self.n_iter_, self.device_ = len(result.history), rows.device
        self.streamed_ = rows.placement == "streamed"
        if message := shortfall(self.labels_, self.n_clusters, result.found):
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = takes_sparse(self.metric)
        return tags


def _check_wanted(n: Any, present: int, what: str) -> None:
    if check_count("n", n) > present:
        raise ValueError(f"n is {n}, but there are only {present:,} {what}.")
