"""What differs between metrics: a row transform, a centre rule, and how distances are reported.

Cosine and correlation are Euclidean k-means on rows of unit length, where the squared distance is
twice one minus the cosine. Under Manhattan, what others call a squared distance is a plain one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# A row of norm zero is at right angles to every centre.
RIGHT_ANGLE = 2.0
# A shorter row's squares lose bits to underflow, so it is measured magnified. unit_affine.cu too.
SHORTEST_SQUARES = 2.0**-600
MAGNIFICATION = 2.0**600


def ordered_sum(terms: np.ndarray) -> np.ndarray:
    """Sum each row from left to right: the one order in which every backend rounds alike."""
    return np.cumsum(terms, axis=1)[:, -1]


def unit_factors(squares: Callable[[float], np.ndarray]) -> np.ndarray:
    """One over each row's length, or 0. `squares(m)` gives the squared lengths of m x the rows."""
    totals = squares(1.0)
    tops: np.ndarray | float = 1.0
    with np.errstate(over="ignore"):
        if (is_short := totals < SHORTEST_SQUARES).any():
            totals = np.where(is_short, squares(MAGNIFICATION), totals)
            tops = np.where(is_short, MAGNIFICATION, 1.0)
        factors = np.divide(tops, np.sqrt(totals), out=np.zeros(len(totals)), where=totals > 0)
    return np.minimum(factors, np.finfo(np.float64).max)


def apply_affine(rows: np.ndarray, affine: np.ndarray) -> np.ndarray:
    values = rows - affine[:, :1]
    values *= affine[:, 1:]
    return values


@dataclass(frozen=True)
class Metric:
    name: str
    power: int = 2  # of each difference in a distance
    is_unit: bool = False  # whether rows are scaled to length 1
    subtracts_mean: bool = False  # from each row, first

    @property
    def takes_sparse(self) -> bool:
        return self.power == 2 and not self.subtracts_mean

    @property
    def takes_root(self) -> bool:
        """Whether users see the root of the distance that is computed."""
        return self.power == 2 and not self.is_unit

    def affine(self, rows: np.ndarray) -> np.ndarray:
        """Shape (n, 2): the offset to subtract from each row, then the factor to length 1."""
        values = rows.astype(np.float64)
        affine = np.zeros((len(rows), 2))
        if self.subtracts_mean:
            # Averaged relative to the first value, so that a constant row gives exactly zero.
            affine[:, 0] = values[:, 0] + ordered_sum(values - values[:, :1]) / values.shape[1]
            values -= affine[:, :1]
        affine[:, 1] = unit_factors(
            lambda scale: ordered_sum(np.square(values if scale == 1 else values * scale))
        )
        return affine

    def compared(self, centers: np.ndarray) -> np.ndarray:
        """Stored centres in the form that rows are compared with."""
        return apply_affine(centers, self.affine(centers)) if self.is_unit else centers

    def means(self, sums: np.ndarray, previous: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Means rounded to `dtype`, or unit directions. A cluster with neither keeps its centre.

        A row of `sums` is a cluster's weighted sum, then its weight.
        """
        totals, divisors = sums[:, :-1], sums[:, -1]
        if self.is_unit:
            totals = totals / np.where(divisors > 0, divisors, np.inf)[:, None]
            divisors = np.sqrt(np.einsum("ij,ij->i", totals, totals))
        centers = np.empty(totals.shape, np.float64 if self.is_unit else dtype)
        if divisors.min(initial=1) > 0:
            return np.divide(totals, divisors[:, None], out=centers)
        is_undefined = ~(divisors > 0)
        np.divide(totals, np.where(is_undefined, 1.0, divisors)[:, None], out=centers)
        centers[is_undefined] = previous[is_undefined]
        return centers

    def inertia(self, squared_total: float) -> float:
        return squared_total / 2 if self.is_unit else squared_total

    def distances(self, squared: np.ndarray, unit: float = 1) -> np.ndarray:
        """Distances as users see them, written over `squared`, which is in `unit`."""
        if (unit := self.inertia(unit)) != 1:
            squared *= unit
        return np.sqrt(squared, out=squared) if self.takes_root else squared

    def squared(self, distance: float) -> float:
        """The reverse of `distances`."""
        return distance * distance if self.takes_root else distance / self.inertia(1)


EUCLIDEAN = Metric("euclidean")
COSINE = Metric("cosine", is_unit=True)
CORRELATION = Metric("correlation", is_unit=True, subtracts_mean=True)
MANHATTAN = Metric("manhattan", power=1)

KMEANS_METRICS = EUCLIDEAN, COSINE, CORRELATION
METRICS = (*KMEANS_METRICS, MANHATTAN)
ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


def metric_named(name: Any, choices: Sequence[Metric] = METRICS) -> Metric:
    """One of `choices`, from itself or any of scikit-learn's names for it."""
    for metric in choices:
        if name is metric or (isinstance(name, str) and ALIASES.get(name, name) == metric.name):
            return metric
    names = ", ".join(repr(metric.name) for metric in choices)
    raise ValueError(f"metric must be one of {names}, not {name!r}.")


def takes_sparse(name: Any) -> bool:
    """For scikit-learn's tags, which are asked for before any parameter is checked."""
    return all(metric.takes_sparse for metric in METRICS if metric.name == name)
