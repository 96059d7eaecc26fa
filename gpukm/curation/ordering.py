"""The order in which rows are offered for keeping."""

import math
from typing import Any

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.protocol import Backend
from gpukm.backends.select import choose_backend
from gpukm.curation.corpus import Budget, Corpus
from gpukm.curation.criterion import Criterion
from gpukm.curation.progress import Progress
from gpukm.datasets.checks import as_centers, as_matrix
from gpukm.datasets.parameters import check_choice
from gpukm.kmeans.fit import Settings, fit
from gpukm.kmeans.monitor import Monitor

ORDERS = "first", "farthest", "nearest"
FITTED_VALUES = 2**22
FITTED_PER_CENTER = 16


def row_order(
    order: Any,
    centers: Any,
    corpus: Corpus,
    criterion: Criterion,
    backend: Backend,
    budget: Budget,
    progress: Progress,
) -> np.ndarray:
    """Row numbers, with ties in the order of the data."""
    name = check_choice("order", order, ORDERS) if isinstance(order, str) else None
    if centers is not None and name not in ("farthest", "nearest"):
        raise ValueError("centers applies only to order='farthest' and order='nearest'.")
    if name == "first":
        return np.arange(corpus.n)
    if name is None:
        return _highest_first(_as_scores(order, corpus.n))
    progress.begin("ordering")
    if centers is None:
        centers = _fitted_centers(corpus, criterion)
    shape = as_matrix(centers, "centers").shape[0], corpus.d
    centers = as_centers(centers, "centers", shape, np.dtype(np.float64), criterion.metric)
    compared, remoteness = criterion.metric.compared(centers), np.empty(corpus.n)
    for first, rows in corpus.pieces(budget.piece_values // 2):
        corpus.check(rows, range(first, first + len(rows)))
        labels = backend.to_host(backend.load(rows, None, criterion.metric).nearest(compared))
        values = criterion.measure(rows, centers[labels])  # on the host, so all devices agree
        remoteness[first : first + len(rows)] = criterion.remoteness(values)
        progress.reach((first + len(rows)) / corpus.n)
    return _highest_first(remoteness if name == "farthest" else -remoteness)


def _highest_first(scores: np.ndarray) -> np.ndarray:
    """With no negation, which would wrap unsigned integers."""
    return len(scores) - 1 - scores[::-1].argsort(stable=True)[::-1]


def _as_scores(order: Any, n: int) -> np.ndarray:
    scores = arrays.as_dense(order)
    if scores.shape != (n,) or scores.dtype.kind not in "biufmM":
        raise ValueError(
            f"order must be {', '.join(map(repr, ORDERS))}, or one number for each of the {n:,} "
            f"rows, not {scores.dtype} values of shape {scores.shape}."
        )
    if (is_missing := scores != scores).any():
        raise ValueError(f"order has no score for row {is_missing.argmax()} (counting from 0).")
    return scores


def _fitted_centers(corpus: Corpus, criterion: Criterion) -> np.ndarray:
    """On the CPU, from a sample that depends on neither the device nor the memory limit."""
    rng = np.random.default_rng(0)
    sample = corpus.sample(max(FITTED_VALUES // max(corpus.d, 64), 64), rng)
    if criterion.metric.is_unit:
        sample = sample[sample.any(axis=1)] if sample.any() else np.ones_like(sample[:1])
    k = max(1, min(math.isqrt(corpus.n), len(sample) // FITTED_PER_CENTER))
    rows = choose_backend("cpu").backend.load(sample, None, criterion.metric)
    return fit(rows, Settings(k), rng, Monitor()).centers
