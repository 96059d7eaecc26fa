"""Any number of values, as bins so narrow that the best clusters need hardly split one.

Bins are split, a pass at a time, until all have about the same inertia. With r such bins to a
cluster, keeping bins whole raises the least inertia by about 1 / (2 r²).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpukm.kmeans.partition import guessed_cuts
from gpukm.kmeans.runs import runs_between

BINS_PER_CLUSTER = 96
LEAST_BINS = 4096
# Splitting ends when no bin is this many times too wide, or there are this many times too many.
SLACK = 2
SURPLUS = 4


@dataclass(frozen=True)
class Histogram:
    """One entry for each bin. Histograms with the same edges add up."""

    weights: np.ndarray
    means: np.ndarray
    deviations: np.ndarray  # standard ones: unlike their squares, they cannot underflow
    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None, edges: np.ndarray) -> Self:
        """For sorted float64 values of positive weight. A value on an edge goes above it."""
        sizes = np.diff(values.searchsorted(edges), prepend=0, append=len(values))
        fields = np.zeros((5, len(sizes)))
        fields[3], fields[4] = np.inf, -np.inf
        used = np.flatnonzero(sizes)
        sizes = sizes[used]
        starts = np.cumsum(sizes) - sizes
        anchors = values[starts + sizes // 2]
        lows, highs = values[starts], values[starts + sizes - 1]
        widths = np.maximum(highs - lows, 1e-300)
        gaps = values - anchors.repeat(sizes)
        gaps *= (1 / widths).repeat(sizes)
        moments = gaps if weights is None else gaps * weights
        totals = sizes if weights is None else np.add.reduceat(weights, starts)
        offsets = np.add.reduceat(moments, starts) / totals
        gaps *= moments
        variances = np.maximum(np.add.reduceat(gaps, starts) / totals - offsets * offsets, 0)
        means = (anchors + offsets * widths).clip(lows, highs)
        fields[:, used] = totals, means, np.sqrt(variances) * widths, lows, highs
        return cls(*fields)

    def __add__(self, other: "Histogram") -> "Histogram":
        weights, gaps = self.weights + other.weights, other.means - self.means
        own, theirs = (side.weights / np.where(weights > 0, weights, 1) for side in (self, other))
        within = np.hypot(self.deviations * np.sqrt(own), other.deviations * np.sqrt(theirs))
        return Histogram(
            weights,
            np.where(theirs > own, other.means - own * gaps, self.means + theirs * gaps),
            np.hypot(within, gaps * np.sqrt(own * theirs)),
            np.minimum(self.lows, other.lows),
            np.maximum(self.highs, other.highs),
        )


def bins_for(k: int) -> int:
    return max(LEAST_BINS, BINS_PER_CLUSTER * k)


def _cluster_demand(means: np.ndarray, weights: np.ndarray, k: int) -> float:
    """The cube root of a lower bound on the mean inertia of the best clusters.

    Of any 2 k runs, k clusters leave at least k whole. The least k of them bound the inertia from
    below, and on smooth data come to an eighth of it.
    """
    if len(means) <= 2 * k:
        return 0.0
    scale, heaviest = np.abs(means).max(), weights.max()
    means, weights = means / scale, weights / heaviest
    cuts = guessed_cuts(means, weights, np.array([0, len(means)]), 2 * k)
    least = np.sort(runs_between(means, weights, cuts).inertias)[:k].mean()
    return float(np.cbrt(least) * np.cbrt(heaviest) * np.cbrt(scale) ** 2)


def binned(count: Callable[[np.ndarray], Histogram], k: int) -> tuple[np.ndarray, np.ndarray]:
    """The bins' means and weights. `count` makes a pass over the values, given the inner edges."""
    edges, wanted = np.empty(0), bins_for(k)
    while True:
        bins = count(edges)
        used = np.flatnonzero(bins.weights)
        lows, highs = bins.lows[used], bins.highs[used]
        demand = np.cbrt(bins.weights[used]) * np.cbrt(bins.deviations[used]) ** 2 * (highs > lows)
        if not demand.any() or len(used) > SURPLUS * wanted:
            break
        fine_enough = _cluster_demand(bins.means[used], bins.weights[used], k) * k / wanted
        demand /= max(demand.sum() / wanted, fine_enough)
        if demand.max() <= SLACK:
            break
        parts = np.maximum(np.rint(demand), 1).astype(np.intp)
        parent = np.arange(len(parts)).repeat(parts)
        fractions = (np.arange(len(parent)) - (np.cumsum(parts) - parts)[parent]) / parts[parent]
        edges = np.unique(lows[parent] + fractions * (highs - lows)[parent])[1:]
    return bins.means[used], bins.weights[used]
