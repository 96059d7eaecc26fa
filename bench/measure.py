"""Timing, and one float64 scorer for everyone's centres. It uses nothing of gpukm."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Line(NamedTuple):
    """One row of a results table."""

    work: str
    against: str
    ours: float
    theirs: float
    unit: str = "s"
    note: str = ""


def timed(call: Callable[[], Any], enough: float = 4.0) -> tuple[Any, float]:
    """The result, and the best time of up to five calls; fewer once `enough` seconds are spent."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < enough:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return result, min(times)


def peak_megabytes(call: Callable[[], Any]) -> float:
    """The most that Python and NumPy hold at once during the call, beyond what they held before."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def nearest(X: Any, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label and squared distance."""
    centers = np.asarray(centers, np.float64)
    lengths, transposed = np.square(centers).sum(axis=1), np.ascontiguousarray(centers.T)
    labels, distances = [], []
    for start in range(0, X.shape[0], 4096):
        rows = X[start : start + 4096].astype(np.float64)
        scores = lengths - 2 * (rows @ transposed)
        labels.append(scores.argmin(axis=1))
        distances.append(scores.min(axis=1) + (rows * rows).sum(axis=1))
    return np.concatenate(labels), np.concatenate(distances)


def inertia(X: Any, centers: np.ndarray) -> float:
    return float(nearest(X, centers)[1].sum())


def checked_inertia(X: Any, model: Any) -> float:
    """The inertia of a gpukm model, once its labels and its own figure have been confirmed."""
    labels, distances = nearest(X, model.cluster_centers_)
    differ = np.flatnonzero(labels != model.labels_)  # the scorer's own rounding may split a tie
    rows = X[differ].toarray() if hasattr(X, "toarray") else X[differ]
    gaps = rows - model.cluster_centers_[model.labels_[differ]].astype(np.float64)
    np.testing.assert_allclose(np.square(gaps).sum(axis=1), distances[differ], rtol=1e-9)
    np.testing.assert_allclose(model.inertia_, distances.sum(), rtol=1e-9)
    return float(distances.sum())


def change(ours: float, theirs: float) -> str:
    return f"{ours / theirs - 1:+.2%}"
