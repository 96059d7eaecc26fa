"""The KPrototypes estimator."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.protocol import LARGEST_VALUE, Block
from gpukm.backends.state import BackendArray
from gpukm.cluster.alternation import fit_by_rule
from gpukm.datasets.categories import Coded, Mixed, coded_table, text_columns
from gpukm.datasets.checks import MOST_COLUMNS, as_matrix, bad_row_error
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.parameters import as_generator, check_amount, check_choice, check_count
from gpukm.estimators.centers import CenterEstimator

LEAST_GAIN = 1e-6  # a mode may yet flip after many slow iterations


class KPrototypes(CenterEstimator):
    """Clusters a table with numeric and categorical columns, by means and commonest values.

    A row's cost is its squared distance in the numeric columns, plus `gamma` for each category that
    differs. Scale the numeric columns first, or the widest will decide alone.

    Parameters
    ----------
    n_clusters : int, default=8
    categorical : list of column names or numbers, optional
        By default, a frame's columns that are not of a numeric type, or a dataset's `categorical`
        ones. Categories are compared as text, and a missing one is a category of its own.
    gamma : float, optional
        By default, half the numeric columns' mean standard deviation, as in the kmodes package.
    init : "k-means++" or "random", default="k-means++"
    n_init : int, default=10
        Runs to make; the lowest cost wins. With many rows they compete on a sample.
    max_iter : int, default=100
    random_state, device
        As for `KMeans`.

    Attributes
    ----------
    prototypes_ : object ndarray of shape (n_clusters, n_features)
        Each cluster's means and commonest categories.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The same, with each category's index in `categories_`.
    categories_ : dict from column number to list of str
    gamma_ : float
    inertia_ : float
        The weighted sum of the rows' costs. `transform` gives the root of each cost. The other
        attributes are those of `KMeans`.

    Examples
    --------
    >>> model = KPrototypes(1, categorical=[1]).fit([[1, "red"], [2, "red"], [6, "blue"]])
    >>> model.prototypes_.tolist(), model.predict([[4, "green"]]).tolist()
    ([[3.0, 'red']], [0])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        categorical: Sequence[str | int] | None = None,
        gamma: float | None = None,
        init: str = "k-means++",
        n_init: int = 10,
        max_iter: int = 100,
        random_state: Any = None,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.categorical = categorical
        self.gamma = gamma
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`: a pandas frame, an array, a list of rows, or a dataset."""
        k, n_init = check_count("n_clusters", self.n_clusters), check_count("n_init", self.n_init)
        init = check_choice("init", self.init, ("k-means++", "random"))
        max_iter, rng = check_count("max_iter", self.max_iter), as_generator(self.random_state)
        if self.gamma is not None and not 0 < check_amount("gamma", self.gamma) <= LARGEST_VALUE:
            raise ValueError(f"gamma must be above 0 and at most 1e100, not {self.gamma!r}.")
        table = _as_table(X)
        coded = _coded(table, self._categorical_columns(table))
        mixed = Mixed.of(coded, self.gamma)
        if mixed.edges[-1] > MOST_COLUMNS:
            raise ValueError(
                f"X has {mixed.edges[-1]:,} categories; the limit is {MOST_COLUMNS:,}."
            )
        matrix = mixed.embedded(coded.recoded(mixed.categories))
        with self._resident(matrix, sample_weight, "euclidean") as rows:
            result = fit_by_rule(
                rows, k, init, n_init, max_iter, partial(_prototypes, mixed), LEAST_GAIN, rng
            )
            centers = mixed.prototypes(result.centers)
            labels, totals = rows.label(mixed.embedded(centers, False))
            result = result._replace(
                centers=centers, labels=rows.backend.to_host(labels), inertia=totals[:, 0].sum()
            )
        self._check_columns(X, coded.values, reset=True)
        self._mixed = mixed
        self._store(result, rows)
        return self

    @property
    def prototypes_(self) -> np.ndarray:
        return self._mixed.readable(self.cluster_centers_)

    @property
    def categories_(self) -> dict[int, list[str]]:
        return self._mixed.categories

    @property
    def gamma_(self) -> float:
        return self._mixed.gamma

    def _categorical_columns(self, table: Any) -> list[int]:
        if self.categorical is None:
            if isinstance(table, Dataset):
                return list(table.vocabularies)
            return text_columns(table) if hasattr(table, "iloc") else []
        own = table.column_names if isinstance(table, Dataset) else getattr(table, "columns", None)
        indices: dict[Any, int] = {
            name: index for index, name in enumerate([] if own is None else own)
        }
        indices |= {index: index for index in range(table.shape[1])}
        given: Any = [self.categorical] if np.isscalar(self.categorical) else self.categorical
        for column in given:
            if column not in indices or isinstance(column, bool | np.bool_):
                raise ValueError(f"categorical names {column!r}, which is not a column of X.")
        return [indices[column] for column in given]

    def _coded_rows(self, X: Any) -> Coded:
        """`X` in its own units, checked against the fitted columns."""
        table = _as_table(X)
        self._check_columns(X, table, reset=False)
        return _coded(table, list(self._mixed.categories))

    def _checked(self, X: Any) -> Any:
        self._require_fit()
        values = self._coded_rows(X).recoded(self._mixed.categories)
        if hasattr(self, "scaling_"):
            values = self.scaling_.apply(values)
        return self._mixed.embedded(values)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.transformer_tags.preserves_dtype = False, ["float64"]
        return tags


def _as_table(X: Any) -> Any:
    if arrays.is_sparse(X) or arrays.is_dask(X):
        raise TypeError("KPrototypes takes frames, dense arrays and datasets, not sparse or Dask.")
    if isinstance(X, Dataset) or (hasattr(X, "iloc") and X.ndim == 2 and X.size):
        return X
    table = np.array(X, object) if isinstance(X, list | tuple) else arrays.as_dense(X)
    return (
        table if table.ndim == 2 and table.size and table.dtype.kind in "OU" else as_matrix(table)
    )


def _coded(table: Any, categorical: list[int]) -> Coded:
    if isinstance(table, Dataset):
        if set(categorical) != table.vocabularies.keys():
            raise ValueError("pass the same categorical columns to open_dataset as to the model.")
        values = table.load().astype(np.float64, copy=False)
        coded = Coded(values, {index: own.texts for index, own in table.vocabularies.items()})
    else:
        coded = coded_table(table, categorical)
    if not (is_usable := (np.abs(coded.values) <= LARGEST_VALUE).all(axis=1)).all():
        raise bad_row_error("X", int(is_usable.argmin()), coded.values[is_usable.argmin()])
    return coded


def _prototypes(
    mixed: Mixed, rows: Block, labels: BackendArray, previous: np.ndarray
) -> np.ndarray:
    sums = rows.backend.to_host(rows.sums(labels, len(previous)))
    means = np.divide(sums[:, :-1], sums[:, -1:], out=previous.copy(), where=sums[:, -1:] > 0)
    return mixed.embedded(mixed.prototypes(means), False)
