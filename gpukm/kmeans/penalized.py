"""A fast path for `partition`, for many problems whose clusters are short.

With a penalty for each cluster in place of their number, the dynamic program has n states. The
least inertia is convex in k, so some penalty gives exactly k clusters, and they are then optimal
(Aggarwal, Schieber and Tokuyama, 1994). The problems lie along the last axis and advance together.
"""

import numpy as np

from gpukm.kmeans.runs import LEAST_SHARE

MOST_ROUNDS = 12
# A round takes several NumPy calls for each value, which fewer problems do not repay.
FEWEST_PROBLEMS = 16
LEAST_WEIGHT = 1e-15  # as a share, so that it shows in a running sum
NARROWING_ROWS = 4


def _best_cuts(
    sums: np.ndarray, totals: np.ndarray, sizes: np.ndarray, penalties: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Under each penalty: the number of clusters, the scatter they explain, and the last k cuts.

    `sums` and `totals` are the running sums of weight x value and of weight. With equal weights
    `totals` has a single column.
    """
    n, count = len(sums) - 1, len(sizes)
    # Less the penalty of the next cluster, the most that the first i values can explain.
    best, buffer = np.empty(sums.shape), np.empty(sums.shape)
    spare = np.empty(totals.shape)
    best[0] = -penalties
    low, longest = 0, 1
    for i in range(1, n + 1):
        gains = np.subtract(sums[i], sums[low:i], out=buffer[: i - low])
        gains *= gains
        masses = np.subtract(totals[i], totals[low:i], out=spare[: i - low])
        if totals.shape[1] == 1:
            gains *= 1 / masses
        else:
            gains /= masses
        gains += best[low:i]
        highest = np.maximum.reduce(gains, axis=0)
        np.subtract(highest, penalties, out=best[i])
        longest = max(longest, i - low)
        if i % NARROWING_ROWS == 0:  # the last cluster's best start never moves back
            highest[sizes < i] = np.inf
            low += int((gains == highest).any(axis=1).argmax())

    cuts, counts = np.zeros((k + 1, count), np.intp), np.zeros(count, np.intp)
    active, ends, lengths = np.arange(count), sizes, np.arange(1, longest + 1)
    for step in range(n):
        if step < k:
            cuts[k - step, active] = ends
        starts = np.maximum(ends[:, None] - lengths, 0)
        index, own = starts * count + active[:, None], (ends * count + active)[:, None]
        gains = np.square(sums.take(own) - sums.take(index))
        if totals.shape[1] == 1:
            gains /= ends[:, None] - starts
        else:
            gains /= totals.take(own) - totals.take(index)
        gains += best.take(index)
        ends = ends - 1 - gains.argmax(axis=1)
        counts[active] += 1
        active, ends = active[ends > 0], ends[ends > 0]
        if not len(active):
            break
    return counts, best[sizes, np.arange(count)] + (counts + 1) * penalties, cuts


def penalized_cuts(
    values: np.ndarray, weights: np.ndarray, ends: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `partition.optimal_cuts`, and which problems it solved. It leaves those with ties
    between different numbers of clusters, and those that running sums cannot resolve."""
    sizes, count = np.diff(ends), len(ends) - 1
    n, is_unweighted = int(sizes.max()), bool((weights == 1).all())
    index = ends[:-1] + np.arange(n)[:, None]
    lines = values.take(np.minimum(index, ends[1:] - 1, out=index))
    lines -= values.take(ends[:-1] + sizes // 2)
    masses = sizes if is_unweighted else np.add.reduceat(weights, ends[:-1])
    own = np.ones((n, 1)) if is_unweighted else weights.take(index).clip(LEAST_WEIGHT * masses)
    smallest = LEAST_SHARE * masses * np.square(lines[-1] - lines[0])
    # The slope of the least inertia against k, as the cube-root law has it for many values.
    sums, totals = np.zeros((n + 1, count)), np.zeros((n + 1, own.shape[1]))
    demand = np.subtract(lines[1:], lines[:-1], out=sums[2:])
    demand *= demand
    demand *= own[1:]
    penalties = (np.cbrt(demand, out=demand).sum(axis=0) / k) ** 3 / 5
    lines[np.arange(n)[:, None] >= sizes] = 0
    scatter = np.einsum("ij,ij->j", np.multiply(lines, own, out=sums[1:]), lines)
    for i in range(n):  # several times as fast as cumsum along this axis
        sums[i + 1] += sums[i]
        np.add(totals[i], own[i], out=totals[i + 1])

    cuts, is_solved = np.empty((k + 1, count), np.intp), np.zeros(count, bool)
    # The nearest results so far with too few clusters and with too many: count and inertia.
    fewer, more = np.full((2, 2, count), np.nan)
    active = np.arange(count)
    for _ in range(MOST_ROUNDS):
        counts, explained, found = _best_cuts(sums, totals, sizes[active], penalties, k)
        inertias = scatter[active] - explained
        is_clear = inertias > smallest[active]
        cuts[:, active], is_solved[active] = found, (counts == k) & is_clear
        is_tied = (counts == fewer[0]) | (counts == more[0])
        is_tied &= np.isfinite(fewer[0] + more[0])
        fewer = np.where(counts < k, [counts, inertias], fewer)
        more = np.where(counts > k, [counts, inertias], more)
        chords = (fewer[1] - more[1]) / (more[0] - fewer[0])
        penalties = np.where(np.isnan(chords), penalties * (counts / k) ** 3, chords)
        left = np.flatnonzero((counts != k) & ~is_tied & (is_clear | (counts > k)))
        if len(left) < FEWEST_PROBLEMS:
            break
        active, penalties, fewer, more = (
            active[left],
            penalties[left],
            fewer[:, left],
            more[:, left],
        )
        sums, totals = sums.take(left, axis=1), totals if is_unweighted else totals.take(left, 1)
    return cuts + ends[:-1], is_solved
