"""What differs between metrics: a row transform and a centre rule.

Cosine and correlation are Euclidean k-means on rows of unit length, where the squared distance is
twice one minus the cosine. Under Manhattan, what others call a squared distance is a plain one.
"""

from typing import Any

import numpy as np

from gpukm.backends.protocol import Rows

METRICS = ("euclidean", "cosine", "correlation")  # those that k-means takes
UNIT_METRICS = ("cosine", "correlation")
ALL_METRICS = (*METRICS, "manhattan")

# A row with no direction is at right angles to every centre.
RIGHT_ANGLE = 2.0


def metric_named(name: Any) -> str:
    """One of `ALL_METRICS`, from any of scikit-learn's names for it."""
    aliases = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
    if not isinstance(name, str) or aliases.get(name, name) not in ALL_METRICS:
        raise ValueError(
            f"metric must be one of {', '.join(map(repr, ALL_METRICS))}, not {name!r}."
        )
    return aliases.get(name, name)


def ordered_sum(terms: np.ndarray) -> np.ndarray:
    """Sum each row from left to right: the one order in which every backend rounds alike."""
    return np.cumsum(terms, axis=1)[:, -1]


def unit_affine(rows: np.ndarray, metric: str) -> np.ndarray:
    """Shape (n, 2): the offset to subtract from each row, then the factor that gives length 1."""
    values = rows.astype(np.float64)
    affine = np.zeros((len(rows), 2))
    if metric == "correlation":
        # Averaged relative to the first value, so that a constant row gives exactly zero.
        affine[:, 0] = values[:, 0] + ordered_sum(values - values[:, :1]) / values.shape[1]
        values -= affine[:, :1]
    length = np.sqrt(ordered_sum(np.square(values, out=values)))
    np.divide(1.0, length, out=affine[:, 1], where=length > 0)
    return affine


def apply_affine(rows: np.ndarray, affine: np.ndarray) -> np.ndarray:
    values = rows - affine[:, :1]
    values *= affine[:, 1:]
    return values


def as_compared(centers: np.ndarray, metric: str) -> np.ndarray:
    """Stored centres in the form that rows are compared with."""
    if metric not in UNIT_METRICS:
        return centers
    return apply_affine(centers, unit_affine(centers, metric))


def centers_from_sums(
    sums: np.ndarray, previous: np.ndarray, metric: str, dtype: np.dtype
) -> np.ndarray:
    """Means rounded to `dtype`, or unit directions. A cluster with neither keeps its centre."""
    totals = sums[:, :-1]
    euclidean = metric == "euclidean"
    divisor = sums[:, -1] if euclidean else np.sqrt(np.einsum("ij,ij->i", totals, totals))
    undefined = ~(divisor > 0)
    centers = np.empty(totals.shape, dtype if euclidean else np.float64)
    np.divide(totals, np.where(undefined, 1.0, divisor)[:, None], out=centers)
    centers[undefined] = previous[undefined]
    return centers


def lloyd_update(
    rows: Rows, sums: np.ndarray, previous: np.ndarray, stride: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """The new centres, their total squared shift, and the inertia that each one explains."""
    moved = centers_from_sums(sums, previous, rows.metric, rows.center_dtype)
    if stride != 1:
        moved = as_compared(previous + (moved - previous) * moved.dtype.type(stride), rows.metric)
    steps, mean = np.subtract(moved, previous, dtype=np.float64), rows.spread().mean
    pull = 2 * sums[:, :-1] - sums[:, -1:] * (moved + mean)
    return moved, float(np.vdot(steps, steps)), np.einsum("ij,ij->i", moved - mean, pull)


def reported_inertia(squared_total: float, metric: str) -> float:
    return squared_total / 2 if metric in UNIT_METRICS else squared_total


def reported_distances(squared: np.ndarray, metric: str, unit: float = 1) -> np.ndarray:
    """Distances as users see them, written over `squared`, which is in `unit`."""
    unit /= 2 if metric in UNIT_METRICS else 1
    if unit != 1:
        squared *= unit
    return np.sqrt(squared, out=squared) if metric == "euclidean" else squared


def as_squared(distance: float, metric: str) -> float:
    """The reverse of `reported_distances`."""
    return distance * (distance if metric == "euclidean" else 2 if metric in UNIT_METRICS else 1)
