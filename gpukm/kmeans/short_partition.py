"""The textbook dynamic program (Fisher, 1958), for many short problems side by side.

It does more arithmetic than `partition`, but all of it on contiguous arrays, with the problems
along the last axis. No run is tried whose inertia alone exceeds that of a known partition.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpukm.kmeans.partition import guessed_cuts, runs_between

CACHED_VALUES = 2**16


def _inertia_table(values: np.ndarray, weights: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """At [t, i], the inertia of the t + 1 values that end at i, by Welford's update."""
    table = np.empty((len(values), *values.shape))  # only the lengths reached take memory
    table[0] = 0 * values
    means, totals = values, weights
    for t in range(1, len(values)):
        grown, gaps = totals[1:] + weights[:-t], values[:-t] - means[1:]
        moves = weights[:-t] / grown
        moves *= gaps
        gaps *= moves
        gaps *= totals[1:]
        table[t, :t] = np.inf
        if not (np.add(table[t - 1, t:], gaps, out=table[t, t:]) <= bounds).any():
            return table[:t]
        moves += means[1:]
        means, totals = moves, grown
    return table


def short_cuts(values: np.ndarray, weights: np.ndarray, ends: np.ndarray, k: int) -> np.ndarray:
    """As `partition.optimal_cuts`."""
    sizes, count = np.diff(ends), len(ends) - 1
    n, problems = int(sizes.max()), np.arange(count)
    guess = runs_between(values, weights, guessed_cuts(values, weights, ends, k))
    bounds = guess.inertias.reshape(k, count).sum(axis=0) * (1 + 1e-6)
    index = np.minimum(ends[:-1] + np.arange(n)[:, None], ends[1:] - 1)
    padded = values.take(index) - values.take(ends[:-1] + sizes // 2)
    padded[np.arange(n)[:, None] >= sizes] = np.nan
    table = _inertia_table(padded, weights.take(index), bounds)
    longest, step = len(table), max(1, CACHED_VALUES // (len(table) * count))

    # At [m, longest + i], the least inertia of the values up to i in m clusters.
    totals = np.full((k, longest + n, count), np.inf)
    totals[0, longest - 1] = 0
    totals[1, longest : 2 * longest] = table[np.arange(longest), np.arange(longest)]
    earlier = np.moveaxis(sliding_window_view(totals, n, axis=1), -1, 2)[:, longest - 1 :: -1]
    for m in range(2, k):
        for start in range(max(m - 1, int(sizes.min()) - 1 - (k - m) * longest), n, step):
            part = np.s_[: start + step, start : start + step]
            found = totals[m, longest + start : longest + start + step]
            if not ((earlier[m - 1][part] + table[part]).min(axis=0, out=found) <= bounds).any():
                break

    cuts, lengths = [sizes], np.arange(longest)[:, None]
    for m in reversed(range(1, k)):
        last = cuts[-1] - 1
        options = table[:, last, problems] + totals[m, longest - 1 + last - lengths, problems]
        cuts.append(last - options.argmin(axis=0))
    return np.array([0 * sizes, *cuts[::-1]]) + ends[:-1]
