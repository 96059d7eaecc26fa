"""Timing, and one float64 scorer for everyone's centres. It uses nothing of gpukm."""

import time
import tracemalloc
from collections.abc import Callable, Iterable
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


class Case(NamedTuple):
    """Lines that are measured together. A resumed run skips the cases that it has finished."""

    name: str
    lines: Callable[[], Iterable[Line]]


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


def labelled_inertia(X: Any, centers: np.ndarray, labels: np.ndarray, rtol: float = 1e-9) -> float:
    """The inertia of these labels, once a sample of them has proved nearest to within `rtol`."""
    if hasattr(X, "toarray"):
        return inertia(X, centers)
    centers, errors = np.asarray(centers, np.float64), np.empty(len(X))
    for start in range(0, len(X), 1024):
        gaps = X[start : start + 1024] - centers[labels[start : start + 1024]]
        errors[start : start + 1024] = np.einsum("ij,ij->i", gaps, gaps)
    sample = slice(None, None, max(1, len(X) // 1000))
    np.testing.assert_allclose(errors[sample].sum(), inertia(X[sample], centers), rtol=rtol)
    return float(errors.sum())


def change(ours: float, theirs: float) -> str:
    return f"{ours / theirs - 1:+.2%}"
