"""Runs of sorted values: their moments, and those of the two parts that a cut would leave."""

from typing import Any, NamedTuple

import numpy as np

EPSILON = float(np.finfo(np.float64).eps)
# Running sums round at the scale of weight x range². They will do if the inertia is at least this
# share of that, or if every value has at least this share of its run's weight.
LEAST_SHARE = 1e-6


class Runs(NamedTuple):
    """Runs of values, each with a slot before every value and one after the last."""

    sizes: np.ndarray  # in slots
    starts: np.ndarray  # each run's first slot
    weights: np.ndarray
    means: np.ndarray
    inertias: np.ndarray
    shares: np.ndarray  # by slot: the value before it, as a share of its run's weight
    deviations: np.ndarray  # by slot: that value less its run's mean


def runs_between(values: np.ndarray, weights: np.ndarray, cuts: np.ndarray) -> Runs:
    """`cuts` has shape (runs + 1, problems) and indexes `values`. Runs are in that order."""
    firsts, sizes = cuts[:-1].ravel(), np.diff(cuts, axis=0).ravel() + 1
    starts = np.cumsum(sizes) - sizes
    run = np.arange(len(sizes)).repeat(sizes)  # `take` lets other threads run; `repeat` does not
    index = np.arange(len(run)) + (firsts - starts - 1).take(run)
    shares, deviations = weights.take(index), values.take(index)
    shares[starts] = 0
    totals = np.add.reduceat(shares, starts)
    shares /= np.where(totals > 0, totals, 1).take(run)
    anchors = values.take(firsts + (sizes - 1) // 2, mode="clip")
    deviations -= anchors.take(run)
    offsets = np.add.reduceat(shares * deviations, starts)
    deviations -= offsets.take(run)
    inertias = np.add.reduceat(shares * deviations * deviations, starts) * totals
    return Runs(sizes, starts, totals, anchors + offsets, inertias, shares, deviations)


class Parts(NamedTuple):
    """By slot, the part of its run that lies to one side."""

    means: np.ndarray
    inverse_weights: np.ndarray

    def merge_costs(self, own: Any, others: "Parts", theirs: Any) -> np.ndarray:
        """Ward's cost of joining each of these parts to one of `others`."""
        costs = self.means[own] - others.means[theirs]
        costs *= costs
        costs /= self.inverse_weights[own] + others.inverse_weights[theirs]
        return costs


def _split_by_sums(runs: Runs) -> tuple[Parts, Parts, np.ndarray]:
    """Each run is scaled to weight 1 and variance 1 for the running sums, and they return to zero
    between runs. So no run loses precision to a far or a heavy one."""
    sizes, starts = runs.sizes, runs.starts
    ends, run = starts + sizes - 1, np.arange(len(sizes)).repeat(sizes)
    weights = np.where(runs.weights > 0, runs.weights, 1)
    scales = np.sqrt(runs.inertias / weights)
    scale, moments = scales.take(run), runs.shares * runs.deviations
    moments /= np.where(scales > 0, scales, 1).take(run)
    before = runs.shares.copy()
    before[starts[1:]] = -1.0 * (sizes[:-1] > 1)
    for sums in before, moments:
        np.cumsum(sums, out=sums)
        sums -= sums.take(starts).take(run)
    moments[ends] = 0
    np.maximum(before, EPSILON, out=before)
    after = np.maximum(1 - before, EPSILON)
    np.reciprocal(before, out=before)
    np.reciprocal(after, out=after)
    inertias = np.maximum(1 - moments * moments * before * after, 0) * runs.inertias.take(run)
    moments *= scale
    means, inverse = runs.means.take(run), (1 / weights).take(run)
    heads = Parts(means + moments * before, before * inverse)
    tails = Parts(means - moments * after, after * inverse)
    heads.inverse_weights[starts] = tails.inverse_weights[ends] = np.inf
    return heads, tails, inertias


def _merged(weights: np.ndarray, means: np.ndarray, depths: np.ndarray) -> tuple[Parts, np.ndarray]:
    """Each value merged with the `depths` before it, in doubling steps, and the inertia of that."""
    weights, means, inertias = weights.copy(), means.copy(), np.zeros(len(weights))
    for level in range(int(depths.max()).bit_length()):
        own = np.flatnonzero(depths >> level)
        other = own - (1 << level)
        totals, gaps = weights[own] + weights[other], means[other] - means[own]
        mine, theirs = weights[[own, other]] / np.where(totals > 0, totals, 1)
        inertias[own] += inertias[other] + weights[own] * theirs * gaps * gaps
        means[own] = np.where(mine > theirs, means[own] + theirs * gaps, means[other] - mine * gaps)
        weights[own] = totals
    with np.errstate(divide="ignore"):
        return Parts(means, 1 / weights), inertias


def _split_by_merging(runs: Runs) -> tuple[Parts, Parts, np.ndarray]:
    weights = runs.shares * runs.weights.repeat(runs.sizes)
    values = runs.deviations + runs.means.repeat(runs.sizes)
    depths = np.arange(len(values)) - runs.starts.repeat(runs.sizes)
    heads, before = _merged(weights, values, depths)
    lines = np.roll(weights, -1), np.roll(values, -1), runs.sizes.repeat(runs.sizes) - 1 - depths
    tails, after = _merged(*(line[::-1] for line in lines))
    return heads, Parts(*(line[::-1].copy() for line in tails)), before + after[::-1]


def split(runs: Runs, ranges: np.ndarray) -> tuple[Parts, Parts, np.ndarray]:
    """For a cut at each slot: the part before it, the part after it, and their inertia.

    `ranges` has each problem's largest value less its smallest.
    """
    inertias, weights = (own.reshape(-1, len(ranges)) for own in (runs.inertias, runs.weights))
    is_fine = (inertias.sum(axis=0) >= LEAST_SHARE * weights.max(axis=0) * ranges**2).all()
    if is_fine or np.count_nonzero(runs.shares < LEAST_SHARE) == len(runs.sizes):
        return _split_by_sums(runs)
    return _split_by_merging(runs)
