"""The least-squares partition of sorted values into k runs, for many problems at once.

A run's inertia is a Monge function of its two ends (Wu, "Optimal quantization by matrix
searching", 1991). So the inertia of a partition is submodular in its cuts, and a partition is
optimal once it gains nothing from moving each cut up, at most as far as the next cut, nor from
moving each down likewise. A step finds the best such move by dynamic programming. Its windows do
not overlap, so it has n states where the textbook program has n k.
"""

import numpy as np

from gpukm.kmeans.runs import LEAST_SHARE, Parts, runs_between, split

# Growing a partition takes k - 1 steps, and descent from a guess takes about three.
MOST_GROWN = 4
# With this many clusters a guess is many steps off, so they are first taken on a few runs each.
LEAST_COARSENED = 512
COARSE_RUNS = 12
# A layer of one problem is searched whole up to this many pairs, which saves NumPy calls.
DENSE_PAIRS = 2**16
# Otherwise each level of the search takes enough rows to make about this many.
LEVEL_PAIRS = 2**13
LEAST_RADIX = 5


def _dense_layer(
    heads: Parts, tails: Parts, totals: np.ndarray, choices: np.ndarray, rows: slice, own: slice
) -> None:
    costs = heads.merge_costs((rows, None), tails, own)
    costs += totals[own]
    choices[rows] = best = costs.argmin(axis=1)
    totals[rows] += costs[np.arange(len(best)), best]


def _monotone_layer(
    heads: Parts, tails: Parts, totals: np.ndarray, choices: np.ndarray, windows: np.ndarray
) -> None:
    """Gives each slot of a window (a row) its best cut in the window before (a column).

    `windows` holds the first and last row and the first and last column, for each problem. The
    best column never falls as the row rises, so a few rows bound the search for those between.
    """
    first_rows, last_rows, lows, highs = windows
    origins, longest = lows, int((last_rows - first_rows).max()) + 1
    mask = (1 << int((highs - lows).max()).bit_length()) - 1
    radix = max(LEAST_RADIX, LEVEL_PAIRS // int((highs - lows + 1).sum()))
    levels = max(1, round(np.log(longest + 1) / np.log(radix)))
    radix = int(longest ** (1 / levels) + 1e-9) + 1
    steps, base = np.arange(radix)[:, None], first_rows[0]
    best = np.empty(last_rows[-1] + 1 - base, np.int64)
    layer = slice(base, base + len(best))
    for level in reversed(range(levels)):
        stride, counts = radix**level, np.maximum(highs - lows, 0) + 1
        rows = np.minimum(first_rows + (steps[1:] * stride - 1), last_rows)
        starts, group = np.cumsum(counts) - counts, np.arange(len(counts)).repeat(counts)
        columns = np.arange(len(group)) + (lows - starts).take(group)
        costs, inverses = (line.take(rows).take(group, axis=1) for line in heads)
        costs -= tails.means.take(columns)
        costs *= costs
        inverses += tails.inverse_weights.take(columns)
        costs /= inverses
        costs += totals.take(columns)
        # Costs order as their bits do, so with the column in the last bits a minimum gives both.
        keys = costs.view(np.int64)
        keys &= ~mask
        keys |= columns - origins.take(group)
        best[rows - base] = found = np.minimum.reduceat(keys, starts, axis=1)
        if level:
            bounds = np.vstack([lows, (found & mask) + origins, highs]).ravel()
            firsts = first_rows + steps * stride
            children = np.flatnonzero(firsts <= last_rows)
            parents = children % len(counts)
            first_rows, origins = firsts.take(children), origins.take(parents)
            lows, highs = bounds.take(children), bounds.take(children + len(counts))
            last_rows = np.minimum(last_rows.take(parents), first_rows + stride - 1)
    choices[layer] = best & mask
    totals[layer] += best.view(np.float64)


def _step(
    values: np.ndarray, weights: np.ndarray, cuts: np.ndarray, windows: range
) -> tuple[np.ndarray, np.ndarray]:
    """The best partition with one cut in each run numbered in `windows`, which may leave out the
    first run and the last. Also the share of the inertia that it saves."""
    count, runs = cuts.shape[1], runs_between(values, weights, cuts)
    heads, tails, totals = split(runs, values[cuts[-1] - 1] - values[cuts[0]])
    starts, sizes = runs.starts.reshape(-1, count), runs.sizes.reshape(-1, count)
    ends, inertias = starts + sizes - 1, runs.inertias.reshape(-1, count)
    first, last = windows[0], windows[-1]
    opening, closing = (slice(starts[run, 0], ends[run, -1] + 1) for run in (first, last))
    if first:
        totals[opening] += heads.merge_costs(opening, tails, starts[0].repeat(sizes[first]))
        totals[opening] += inertias[0].repeat(sizes[first])
    if last < len(sizes) - 1:
        totals[closing] += tails.merge_costs(closing, heads, ends[-1].repeat(sizes[last]))
        totals[closing] += inertias[-1].repeat(sizes[last])

    choices, edges = np.empty(len(totals), np.intp), [*starts[:, 0].tolist(), len(totals)]
    for run in windows[1:]:
        low, middle, high = edges[run - 1 : run + 2]
        if count == 1 and (middle - low) * (high - middle) <= DENSE_PAIRS:
            _dense_layer(heads, tails, totals, choices, slice(middle, high), slice(low, middle))
        else:
            bounds = np.array([starts[run], ends[run], starts[run - 1], ends[run - 1]])
            _monotone_layer(heads, tails, totals, choices, bounds)

    lowest = np.minimum.reduceat(totals[closing], starts[last] - closing.start)
    hits = np.flatnonzero(totals[closing] == lowest.repeat(sizes[last])) + closing.start
    moves = [hits[hits.searchsorted(starts[last])] - starts[last]]
    for run in reversed(windows[1:]):
        moves.append(choices.take(starts[run] + moves[-1]))
    moved = np.vstack([cuts[0], cuts[first : last + 1] + moves[::-1], cuts[-1]])
    return moved, 1 - lowest / np.maximum(inertias.sum(axis=0), np.finfo(np.float64).tiny)


def guessed_cuts(
    values: np.ndarray, weights: np.ndarray, ends: np.ndarray, k: int, shift: float = 0
) -> np.ndarray:
    """Cuts that follow the cube root of the density, as the best do for many values (Panter and
    Dite, 1951), less `shift` of a cluster. No gap, however wide, can use more than one."""
    firsts, sizes = ends[:-1], np.diff(ends)
    demand = np.cbrt(np.square(np.diff(values, prepend=0)) * (weights + np.roll(weights, 1)))
    demand += 1e-150
    demand[firsts] = 0
    is_full = np.zeros(len(values), bool)
    while True:
        left = k - np.add.reduceat(is_full, firsts)
        shares = demand * (left / np.add.reduceat(demand, firsts).clip(1e-150)).repeat(sizes)
        if not (is_over := shares > 1).any():
            break
        is_full |= is_over
        demand[is_over] = 0
    quantiles = np.arange(k + 1)[:, None] - shift + k * np.arange(len(sizes))
    cuts = np.cumsum(shares + is_full).searchsorted(quantiles).clip(firsts, ends[1:])
    cuts[0], cuts[-1] = firsts, ends[1:]
    return cuts


def _start(values: np.ndarray, weights: np.ndarray, ends: np.ndarray, k: int) -> np.ndarray:
    if k < LEAST_COARSENED or np.diff(ends).min() < 4 * COARSE_RUNS * k:
        # From a little too low, one step up usually ends at the optimum, with none needed down.
        return guessed_cuts(values, weights, ends, k, 0.5)
    edges = np.unique(guessed_cuts(values, weights, ends, COARSE_RUNS * k))
    runs = runs_between(values, weights, edges[:, None])
    return edges[optimal_cuts(runs.means, runs.weights, edges.searchsorted(ends), k, 0)]


def optimal_cuts(
    values: np.ndarray, weights: np.ndarray, ends: np.ndarray, k: int, tolerance: float
) -> np.ndarray:
    """Shape (k + 1, problems): where each cluster starts in `values`, then the problem's end.

    Problem i has more than k rising values, from `ends[i]` to `ends[i + 1]`, of positive weight.
    Descent ends when a step saves less than `tolerance` of the inertia.
    """
    # Growing rounds at the scale of the inertia with a cluster less, which can hide light values.
    if k == 1 or (k <= MOST_GROWN and weights.min() >= LEAST_SHARE * weights.max()):
        # The best cuts for one more cluster interleave with the last ones.
        cuts = np.array([ends[:-1], ends[1:]])
        for count in range(1, k):
            cuts = _step(values, weights, cuts, range(count))[0]
        return cuts
    cuts = _start(values, weights, ends, k)
    for windows in range(1, k), range(k - 1):
        active = np.arange(cuts.shape[1])
        while len(active):
            moved, savings = _step(values, weights, cuts[:, active], windows)
            has_moved = (moved != cuts[:, active]).any(axis=0)
            cuts[:, active] = moved
            active = active[has_moved & (savings > tolerance)]
    return cuts
