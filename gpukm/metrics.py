"""Scores for a clustering, with scikit-learn's signatures and values, in bounded memory.

`X` may be anything that `KMeans` takes, and `device` is as there. `labels` may hold any values,
with at least 2 and at most n_samples - 1 different ones.
"""

from typing import Any

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.metric import metric_named
from gpukm.cluster import scores
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.parameters import as_generator, check_count
from gpukm.datasets.placement import placed_rows, resident_rows

__all__ = [
    "calinski_harabasz_score",
    "davies_bouldin_score",
    "silhouette_samples",
    "silhouette_score",
]


def silhouette_samples(
    X: Any, labels: Any, *, metric: str = "euclidean", device: str = "auto"
) -> Any:
    """Each row's exact silhouette, as float64 in the type and on the device of `X`.

    `metric` is "euclidean", "manhattan", "cosine" or "correlation".

    Examples
    --------
    >>> silhouette_samples([[0], [2], [8]], ["a", "a", "b"]).round(2).tolist()
    [0.75, 0.67, 0.0]
    """
    matrix, numbers = _checked(X, labels)
    where = _silhouette_device(matrix, device)
    with resident_rows(matrix, None, where, metric_named(metric), "the exact silhouette") as rows:
        return arrays.like(X, scores.silhouettes(rows, numbers))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    device: str = "auto",
) -> float:
    """The mean silhouette, from -1 to 1; higher is better.

    With `sample_size`, it is measured among that many rows: the same ones as in scikit-learn for
    an integer `random_state`. A cluster with fewer than two of them is topped up.
    """
    if sample_size is None:
        return float(silhouette_samples(X, labels, metric=metric, device=device).mean())
    (matrix, numbers), size = _checked(X, labels), check_count("sample_size", sample_size)
    if isinstance(random_state, int | np.integer):
        random_state = np.random.RandomState(random_state)
    drawing = (
        random_state
        if isinstance(random_state, np.random.RandomState)
        else as_generator(random_state)
    )
    sample = drawing.permutation(len(numbers))[:size]
    with placed_rows(
        matrix, None, _silhouette_device(matrix, device), metric_named(metric)
    ) as rows:
        rows.zero_norm()  # checks streamed rows, whether or not they are sampled
        return scores.sampled_silhouette(rows, numbers, sample, as_generator(drawing))


def calinski_harabasz_score(X: Any, labels: Any, *, device: str = "auto") -> float:
    """The variance between clusters over that within them; higher is better."""
    matrix, numbers = _checked(X, labels)
    with placed_rows(matrix, None, device) as rows:
        return scores.Scatter.of(rows, numbers).calinski_harabasz()


def davies_bouldin_score(X: Any, labels: Any, *, device: str = "auto") -> float:
    """How like its most similar cluster each one is, on average; lower is better."""
    matrix, numbers = _checked(X, labels)
    with placed_rows(matrix, None, device) as rows:
        return scores.Scatter.of(rows, numbers).davies_bouldin(rows)


def _checked(X: Any, labels: Any) -> tuple[Any, np.ndarray]:
    matrix, given = as_matrix(X), arrays.as_numpy(labels)
    n = matrix.shape[0]
    if given.shape not in ((n,), (n, 1)):
        raise ValueError(f"labels has shape {given.shape}, but X has {n} rows.")
    try:
        names, numbers = np.unique(given.ravel(), return_inverse=True)
    except TypeError as error:
        raise ValueError(
            f"labels has missing values, or values of mixed types ({error})."
        ) from None
    if names[-1] != names[-1]:
        raise ValueError("labels contains NaN.")
    if not 1 < len(names) < n:
        raise ValueError(
            f"Number of labels is {len(names)}. Valid values are 2 to n_samples - 1 (inclusive)"
        )
    return matrix, numbers.astype(np.int32)


def _silhouette_device(matrix: Any, device: str) -> str:
    if not arrays.is_sparse(matrix):
        return device
    if device not in ("auto", "cpu"):
        raise ValueError(f"the silhouette of sparse rows runs only on the CPU, not on {device!r}.")
    return "cpu"
