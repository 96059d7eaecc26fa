"""`batched_kmeans`."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import Backend
from gpukm.backends.select import choose_backend
from gpukm.backends.state import FittedStack
from gpukm.datasets.checks import as_centers, bad_row_error
from gpukm.datasets.parameters import as_generator, check_count, check_effort
from gpukm.datasets.problems import Problems
from gpukm.errors import BadRow
from gpukm.kmeans.fit import Settings, fit_stack_in_place
from gpukm.kmeans.tuning import TUNING


class BatchedResult(NamedTuple):
    """What `batched_kmeans` returns.

    Attributes
    ----------
    cluster_centers : array of shape (batch, n_clusters, d)
    labels : int32 array of shape (batch, n), or a list of arrays if `X` was a list
    inertia : float64 array of shape (batch,)
    """

    cluster_centers: Any
    labels: Any
    inertia: Any


def batched_kmeans(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    random_state: Any = None,
    init: Any = "k-means++",
    max_iter: int = 300,
    effort: float = 1.0,
    device: str = "auto",
) -> BatchedResult:
    """Fit many Euclidean k-means problems at once, with exact labels.

    Each problem gets the default fit of `KMeans`, and stops by itself. With one column, that is
    the optimum, with sorted centres.

    Parameters
    ----------
    X : array of shape (batch, n, d), or a list of arrays of shape (n_i, d)
        The results are in its array type and on its device. A list passes through the host.
    n_clusters : int
    sample_weight : array of shape (batch, n) or (n,), or a list of arrays, optional
        A problem whose weights are all 0 is clustered unweighted, and its inertia is 0.
    random_state : int, Generator or RandomState, optional
    init : "k-means++" or array of shape (batch, n_clusters, d), default="k-means++"
        From an array, each problem runs plain Lloyd until its centres stand still.
    max_iter : int, default=300
        The most passes over a problem's rows.
    effort, device
        As for `KMeans`.

    Examples
    --------
    >>> centers, labels, inertia = batched_kmeans([[[0], [2]], [[1], [4], [7]]], 1)
    >>> centers.tolist(), inertia.tolist()
    ([[[1.0]], [[4.0]]], [2.0, 18.0])
    """
    k, rng = check_count("n_clusters", n_clusters), as_generator(random_state)
    max_iter, effort = check_count("max_iter", max_iter), check_effort(effort)
    problems = Problems(X, sample_weight)
    if (lengths := problems.lengths).min() < k:
        short = lengths.argmin()
        raise ValueError(f"X[{short}] has n_samples={lengths[short]}, below n_clusters={k}.")
    starts = _as_starts(init, problems, k)
    caller = X[0] if problems.is_ragged else X
    backend = choose_backend(device, caller).backend
    most_rows = backend.stack_values // (problems.d + 4) if k < TUNING.two_level_clusters else 1
    even_share = lengths.sum() // backend.parallel_stacks  # but stacks should not be tiny
    stacks = problems.stacks(min(most_rows, max(even_share, backend.stack_values >> 8)))
    generators, fits = rng.spawn(len(stacks)), {}
    stays = len(stacks) == 1 and not problems.is_ragged and arrays.gpu_of(X) is not None

    def fit_one(job: int) -> None:
        indices, (matrix, weights) = stacks[job], problems.stacked(stacks[job])
        try:
            rows = backend.load(matrix, weights, EUCLIDEAN, check=True)
        except BadRow as bad:
            slot, row = divmod(bad.row, len(matrix) // len(indices))
            raise bad_row_error(f"X[{indices[slot]}]", row, bad.values) from None
        start = "k-means++" if starts is None else starts[indices].reshape(-1, problems.d)
        settings = Settings(k, start, max_iter=max_iter, tol=0, effort=effort)
        rows = rows.subset(None, weights, len(indices))
        found = fit_stack_in_place(rows, settings, generators[job], len(problems))
        centers, labels = found[:2] if stays else backend.fetch(*found[:2])
        fits[job] = found._replace(centers=centers, labels=labels)

    with backend.active():
        if lengths.max() * problems.d <= backend.batch_values:
            backend.each(fit_one, len(stacks))
        else:  # each keeps the device busy by itself
            Backend.each(backend, fit_one, len(stacks))
    centers, labels, inertia, used = _joined(problems, stacks, fits)
    inertia[problems.is_weightless] = 0
    if short := np.count_nonzero(~used):
        from sklearn.exceptions import ConvergenceWarning

        message = f"{short:,} problem(s) have fewer distinct clusters than n_clusters ({k})."
        warnings.warn(f"{message} Possibly due to duplicate points.", ConvergenceWarning, 2)
    if problems.is_ragged:
        labels = [arrays.labels_like(item, own) for item, own in zip(X, labels, strict=True)]
    else:
        labels = arrays.labels_like(X, labels)
    return BatchedResult(arrays.like(caller, centers), labels, arrays.like(caller, inertia))


def _joined(
    problems: Problems, stacks: list[np.ndarray], fits: dict[int, FittedStack]
) -> FittedStack:
    """In the caller's order. A ragged batch gets a list of labels."""
    if len(stacks) == 1 and not problems.is_ragged:
        return fits[0]
    centers, labels, *others = zip(*(fits[job] for job in range(len(stacks))), strict=True)
    if not problems.is_ragged:
        return FittedStack(*map(np.concatenate, (centers, labels, *others)))
    order, padded = np.concatenate(stacks).argsort(), [own for stack in labels for own in stack]
    centers, inertias, is_complete = (np.concatenate(part)[order] for part in (centers, *others))
    trimmed = [padded[slot][:n] for slot, n in zip(order, problems.lengths, strict=True)]
    return FittedStack(centers, trimmed, inertias, is_complete)


def _as_starts(init: Any, problems: Problems, k: int) -> np.ndarray | None:
    if isinstance(init, str):
        if init != "k-means++":
            raise ValueError(f"init must be 'k-means++' or an array, not {init!r}.")
        return None
    given, shape = arrays.as_dense(init), (len(problems), k, problems.d)
    if given.shape != shape:
        raise ValueError(f"init has shape {given.shape}, but should have {shape}.")
    flat = given.reshape(-1, problems.d)
    return as_centers(flat, "init", flat.shape, problems.center_dtype, EUCLIDEAN).reshape(shape)
