"""What every estimator shares: checks on its columns, and placing its rows."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import validate_data

from gpukm.backends.metric import Metric
from gpukm.backends.protocol import Block
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.placement import resident_rows
from gpukm.estimators.pickling import plain_state, restored_state


class Clusterer(ClusterMixin, BaseEstimator):
    device: str

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("gpukm.estimators.") and cls.__name__ != "CenterEstimator":
            cls.__module__ = "gpukm"  # which is the name that a pickle records

    def __getstate__(self) -> dict[str, Any]:
        return plain_state(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(restored_state(state))

    def _resident(
        self, matrix: Any, sample_weight: Any, metric: str | Metric
    ) -> AbstractContextManager[Block]:
        return resident_rows(matrix, sample_weight, self.device, metric, type(self).__name__)

    def _check_columns(self, X: Any, matrix: Any, reset: bool) -> None:
        """Record or compare the columns' number and names. A reset forgets the earlier fit."""
        if reset:
            for name in (
                "feature_names_in_",
                "scaling_",
                "cluster_radii_",
                "_numbering",
                "_reading",
            ):
                self.__dict__.pop(name, None)
        if hasattr(X, "columns") and X.shape[1] != matrix.shape[1]:  # one column of vectors
            X = matrix
        has_names = hasattr(X, "columns") or hasattr(self, "feature_names_in_")
        if isinstance(X, Dataset) and X.column_names:
            expected = list(getattr(self, "feature_names_in_", X.column_names))
            if reset:
                self.feature_names_in_, self.n_features_in_ = np.array(X.column_names, object), X.d
            elif (expected, self.n_features_in_) != (X.column_names, X.d):
                raise ValueError(
                    f"X has the columns {X.column_names[:12]}, but the model takes these "
                    f"{self.n_features_in_}: {expected[:12]}. Pass them to open_dataset as columns."
                )
        elif reset and not has_names:
            self.n_features_in_ = matrix.shape[1]
        elif has_names or matrix.shape[1] != self.n_features_in_:  # slow, so only when needed
            named = X if hasattr(X, "columns") else np.empty((0, matrix.shape[1]))
            validate_data(self, named, reset=reset, skip_check_array=True)
