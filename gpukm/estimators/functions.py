"""scikit-learn's function interface."""

from typing import Any

import numpy as np

from gpukm.backends.metric import KMEANS_METRICS, metric_named
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.parameters import as_generator, check_count, check_init_size
from gpukm.datasets.placement import placed_rows
from gpukm.estimators.kmeans import KMeans
from gpukm.kmeans.fit import Settings, seed, trainable
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.seeding import greedy_trials

MOST_TRIALS = 2048


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    sample_size: int | None = None,
    recenter: bool = False,
    metric: str = "euclidean",
    device: str = "auto",
) -> tuple[np.ndarray, np.ndarray]:
    """Choose starting centres by k-means++.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), optional
    x_squared_norms : ignored
        Accepted for scikit-learn's sake; the result never depends on it.
    random_state : int, Generator or RandomState, optional
    n_local_trials : int, optional
        Each centre is the best of this many rows drawn by weight x D². The default is
        2 + log(n_clusters); 1 gives plain D² sampling.
    sample_size : int, optional
        Seed from a weighted sample of about this many rows, drawn so as to include far-off ones.
    recenter : bool, default=False
        Move each centre to the mean of the rows nearest to it.
    metric, device : str
        As for `KMeans`.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    indices : ndarray of shape (n_clusters,)
        The rows of `X` that were chosen.

    Examples
    --------
    >>> centers, indices = kmeans_plusplus([[0], [0], [9]], 2, random_state=0)
    >>> sorted(centers.tolist())
    [[0.0], [9.0]]
    """
    k = check_count("n_clusters", n_clusters)
    trials = greedy_trials(k) if n_local_trials is None else n_local_trials
    if check_count("n_local_trials", trials) > MOST_TRIALS:
        raise ValueError(f"n_local_trials is {trials}; the limit is {MOST_TRIALS}.")
    settings = Settings(
        k, init_size=check_init_size("sample_size", sample_size, k), recenter_seeds=bool(recenter)
    )
    metric_named(metric, KMEANS_METRICS)
    with placed_rows(as_matrix(X), sample_weight, device, metric) as rows:
        rng = as_generator(random_state)
        centers, indices = seed(trainable(rows, k), settings, int(trials), rng, Monitor())
        return rows.backend.to_host(centers), indices


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Any = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    verbose: bool = False,
    tol: float = 1e-4,
    random_state: Any = None,
    copy_x: bool = True,
    algorithm: str = "auto",
    return_n_iter: bool = False,
    device: str = "auto",
) -> tuple[Any, ...]:
    """Fit a `KMeans`, which describes the parameters.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    labels : ndarray of shape (n_samples,)
    inertia : float
    n_iter : int
        Only if `return_n_iter` is true.

    Examples
    --------
    >>> centers, labels, inertia = k_means([[0], [4]], 1, sample_weight=[3, 1])
    >>> centers.tolist(), inertia
    ([[1.0]], 12.0)
    """
    model = KMeans(
        n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        verbose=verbose,
        random_state=random_state,
        copy_x=copy_x,
        algorithm=algorithm,
        device=device,
    ).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result
