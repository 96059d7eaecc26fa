"""Many problems of one shape, fitted together.

A small problem gets greedy D² seeds and Lloyd. A large one is seeded on a sample, and then takes
Lloyd steps on ever larger parts of its rows, a new part each time, before it sees them all.
"""

import math

import numpy as np

from gpukm.backends.protocol import Block
from gpukm.backends.stack import Centers, Descent, Solved, Stack
from gpukm.kmeans import seeding
from gpukm.kmeans.fit import Settings, fit
from gpukm.kmeans.local_search import STRIDE
from gpukm.kmeans.minibatch import deal
from gpukm.kmeans.monitor import Monitor

# A problem with more values than this keeps the device busy by itself.
SOLITARY_VALUES = 2**24
# From this many multiply-adds an iteration, and rows per cluster, a problem is large.
LARGE_WORK, LARGE_ROWS_PER_CLUSTER = 2**25, 32
# The gain that ends Lloyd. After many steps on parts, a whole pass only removes their noise.
SMALL_GAIN, LARGE_GAIN, TRAINED_GAIN, MANY_STEPS = 1e-5, 3e-4, 2e-2, 24
SEEDING_ROWS_PER_CLUSTER, FEWEST_SEEDING_ROWS = 8, 1024
# With so few columns, centres cannot slip past each other, so the seeds must be better.
FLAT_COLUMNS = 4
# Seeding that costs more than this goes a problem at a time, which needs far fewer passes.
HEAVY_SEEDING = 2**26
# Parts start at this many rows per cluster and double. Each size gets a pass, up to a limit.
FIRST_ROWS_PER_CLUSTER, MOST_STEPS_PER_SIZE, FEWEST_PARTS = 12, 12, 4


def fit_stacked(
    rows: Block,
    count: int,
    k: int,
    init: np.ndarray | None,
    max_iter: int,
    effort: float,
    rng: np.random.Generator,
) -> Solved:
    """Fit the `count` problems that lie one after another in `rows`."""
    n, d = rows.n // count, rows.d
    if count == 1 and n * d > SOLITARY_VALUES:
        start = "k-means++" if init is None else init[0]
        settings = Settings(k, start, max_iter=max_iter, tol=0, effort=effort)
        found = fit(rows, settings, rng, Monitor())
        return Solved(found.centers[None], found.labels[None], np.array([found.inertia]))
    stack = rows.stacked(count)
    if init is not None:
        return stack.descend(stack.place(init), Descent(max_iter, 0, 1))
    if n * k * (d + 8) < LARGE_WORK or n < LARGE_ROWS_PER_CLUSTER * k:
        descent = Descent(max_iter, SMALL_GAIN / effort, STRIDE)
        if n * k * d > HEAVY_SEEDING:
            seeds = _seeds_one_by_one(rows, count, k, seeding.greedy_trials(k), rng)
            return stack.descend(stack.place(seeds), descent)
        return stack.solve(rng.random((count, k, seeding.greedy_trials(k))), descent)

    centers, passes, steps = _sampled_seeds(rows, stack, count, k, rng), 0.0, 0
    parts = 2 ** int(math.log2(n / (FIRST_ROWS_PER_CLUSTER * k)))
    while parts >= FEWEST_PARTS:
        batches = deal(n, parts, rng)
        for step in range(math.ceil(effort * min(parts, MOST_STEPS_PER_SIZE))):
            if passes + 1 / parts <= max_iter - 1:
                index = (batches.rows(step, n) + n * np.arange(count)[:, None]).ravel()
                weights = None if rows.weights is None else rows.weights[index]
                centers = rows.subset(index, weights).stacked(count).step(centers)
                passes, steps = passes + 1 / parts, steps + 1
        parts //= 2
    gain = TRAINED_GAIN if steps >= MANY_STEPS and d > FLAT_COLUMNS else LARGE_GAIN
    return stack.descend(centers, Descent(math.floor(max_iter - passes), gain / effort**2, STRIDE))


def _sampled_seeds(
    rows: Block, stack: Stack, count: int, k: int, rng: np.random.Generator
) -> Centers:
    """D² seeds on a sample drawn half by weight, and half by distance from a rough mean."""
    n, backend = rows.n // count, rows.backend
    is_flat = rows.d <= FLAT_COLUMNS
    size = min(n, max(SEEDING_ROWS_PER_CLUSTER * (4 if is_flat else 1) * k, FEWEST_SEEDING_ROWS))
    firsts = n * np.arange(count)[:, None]
    means = rows.take((firsts + rng.integers(n, size=32)).ravel()).reshape(count, 32, -1).mean(1)
    problems = backend.from_host(np.repeat(np.arange(count, dtype=np.int32), n))
    distances = backend.to_host(rows.residuals(means, problems)).reshape(count, n)
    weights = np.broadcast_to(1.0, rows.n) if rows.weights is None else rows.weights
    index, stands_for = np.empty((count, size), np.int64), np.empty((count, size))
    for problem, own in enumerate(weights.reshape(count, n)):
        shares = distances[problem]
        shares += np.average(shares, weights=own) or 1
        prefix = np.cumsum(shares * own)
        targets = (np.arange(size) + rng.random(size)) * (prefix[-1] / size)
        index[problem] = prefix.searchsorted(targets.clip(0, np.nextafter(prefix[-1], 0)), "right")
        stands_for[problem] = shares[index[problem]].min() / shares[index[problem]]
    sample = rows.subset((firsts + index).ravel(), stands_for.ravel())
    if size * k * rows.d > HEAVY_SEEDING:
        return stack.place(_seeds_one_by_one(sample, count, k, seeding.greedy_trials(k), rng))
    trials = seeding.greedy_trials(k) if is_flat or size * k * rows.d < HEAVY_SEEDING / 32 else 1
    return sample.stacked(count).seed(rng.random((count, k, trials)))


def _seeds_one_by_one(
    rows: Block, count: int, k: int, trials: int, rng: np.random.Generator
) -> np.ndarray:
    seeds = np.empty((count, k, rows.d), rows.center_dtype)
    for problem, index in enumerate(np.arange(rows.n).reshape(count, -1)):
        own = rows.subset(index, None if rows.weights is None else rows.weights[index])
        seeds[problem] = own.take(seeding.d2_seeds(own, k, trials, rng))
    return seeds
