"""`HierarchicalKMeans`."""

import os
import warnings
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpukm.backends import arrays
from gpukm.backends.metric import KMEANS_METRICS, metric_named, takes_sparse
from gpukm.curation.hierarchy import DEFAULT_RESAMPLES, Hierarchy, as_levels, fit_hierarchy
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.parameters import as_generator, check_count
from gpukm.datasets.placement import placed_rows
from gpukm.estimators.base import Clusterer
from gpukm.io.atomic import check_outputs, replacing
from gpukm.io.hierarchy import SavedHierarchy, write_hierarchy
from gpukm.kmeans.fit import shortfall


class HierarchicalKMeans(Clusterer):
    """A tree of k-means clusters, for drawing a sample that is balanced across topics.

    The first level clusters the rows. Each later one clusters the centres of the level below, with
    the resampling of Vo et al., "Automatic Data Curation for Self-Supervised Learning" (2024).

    Parameters
    ----------
    levels : sequence of int, default=(1000, 200, 50)
        The number of clusters in each level, most first. Make the last about the number of topics
        to balance.
    n_resamples : int, default=10
        How many times each level but the first is fitted again, to the members nearest to each of
        its centres. That spreads the centres out, away from the densest regions.
    metric : {"euclidean", "cosine", "correlation"}, default="euclidean"
    random_state : int, Generator or RandomState, optional
    verbose, memory_limit, device
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_ : list of ndarray, each of shape (levels[i], n_features)
    parents_ : list of int32 ndarray, each of shape (levels[i],)
        The tree: cluster `j` of level `i` belongs to cluster `parents_[i][j]` of level `i + 1`.
    labels_ : int32 ndarray of shape (n_samples, len(levels))
        Each row's exact nearest centre in the first level, then that cluster's ancestors.
    device_ : str

    Examples
    --------
    >>> X = np.repeat([[0], [1], [2], [50]], [30, 30, 30, 5], axis=0)
    >>> model = HierarchicalKMeans((4, 2), random_state=0).fit(X)
    >>> model.labels_.shape
    (95, 2)
    >>> int((X[model.sample(8)] == 50).sum())
    4
    """

    def __init__(
        self,
        levels: Sequence[int] = (1000, 200, 50),
        *,
        n_resamples: int = DEFAULT_RESAMPLES,
        metric: str = "euclidean",
        random_state: Any = None,
        verbose: bool = False,
        memory_limit: int | str | None = None,
        device: str = "auto",
    ) -> None:
        self.levels = levels
        self.n_resamples = n_resamples
        self.metric = metric
        self.random_state = random_state
        self.verbose = verbose
        self.memory_limit = memory_limit
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or Dataset
        y : ignored
        """
        matrix, metric = as_matrix(X), metric_named(self.metric, KMEANS_METRICS)
        levels, rng = as_levels(self.levels, matrix.shape[0]), as_generator(self.random_state)
        resamples = check_count("n_resamples", self.n_resamples, least=0)
        with placed_rows(matrix, None, self.device, metric, self.memory_limit) as rows:
            tree, leaves = fit_hierarchy(rows, levels, resamples, rng, bool(self.verbose))
            self.device_ = rows.device
        self._check_columns(X, matrix, reset=True)
        self.cluster_centers_, self.parents_ = tree.centers, tree.parents
        self.labels_ = tree.labels(leaves)
        if message := shortfall(leaves, levels[0]):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Fit, and return `labels_` in the type and on the device of `X`."""
        return arrays.labels_like(X, self.fit(X).labels_)

    def predict(self, X: Any) -> Any:
        """Each row's label in every level, as in `labels_`.

        Returns
        -------
        labels : array of shape (n_samples, len(levels)), of the type and on the device of `X`
        """
        return arrays.labels_like(X, self._tree().labels(self._leaves(X)))

    def sample(self, n: int, X: Any = None, *, random_state: Any = None) -> np.ndarray:
        """Draw rows evenly down the tree.

        The top clusters share `n` equally, each shares its part equally among its children, and so
        on. A cluster with too few rows gives them all, and its siblings make up the rest.

        Parameters
        ----------
        n : int
        X : array-like of shape (n_samples, n_features), or Dataset, optional
            The rows to draw from. By default, those that the model was fitted on.
        random_state : int, Generator or RandomState, optional
            By default, the model's.

        Returns
        -------
        rows : int64 ndarray of shape (n,)
            Distinct row numbers, ascending.
        """
        tree = self._tree()
        if X is None and not hasattr(self, "labels_"):
            raise ValueError("a loaded model has no rows of its own; pass X to sample from.")
        rng = as_generator(self.random_state if random_state is None else random_state)
        return tree.sample(self.labels_[:, 0] if X is None else self._leaves(X), n, rng)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tree to a versioned .npz file, atomically, for `gpukm.load`.

        `labels_` is left out.
        """
        seed = self.random_state if isinstance(self.random_state, Integral) else None
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        parameters = {"n_resamples": self.n_resamples, "random_state": seed}
        saved = SavedHierarchy(self._tree(), parameters, names)
        check_outputs([Path(path)], [])
        with replacing(Path(path)) as (draft,):
            write_hierarchy(draft, saved)

    def _tree(self) -> Hierarchy:
        check_is_fitted(self, "cluster_centers_")
        metric = metric_named(self.metric, KMEANS_METRICS)
        return Hierarchy(self.cluster_centers_, self.parents_, metric)

    def _leaves(self, X: Any) -> np.ndarray:
        tree, matrix = self._tree(), as_matrix(X)
        self._check_columns(X, matrix, reset=False)
        with placed_rows(
            matrix, None, self.device, tree.metric, self.memory_limit, is_one_pass=True
        ) as rows:
            return tree.leaves(rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = takes_sparse(self.metric)
        return tags


def from_saved(saved: SavedHierarchy, device: str) -> HierarchicalKMeans:
    centers, parents, metric = saved.tree
    levels = tuple(len(level) for level in centers)
    model = HierarchicalKMeans(levels, metric=metric.name, device=device, **saved.parameters)
    model.cluster_centers_, model.parents_ = centers, parents
    model.n_features_in_ = centers[0].shape[1]
    if saved.column_names:
        model.feature_names_in_ = np.array(saved.column_names, object)
    return model
