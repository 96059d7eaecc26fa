"""Starting centres: k-means++ in batches, k-means||, and random rows."""

import math

import numpy as np

from gpukm.algorithms.monitor import Monitor
from gpukm.backends.protocol import Potential, Rows

MOST_PROPOSALS = 2048
# Bounds the table of distances from proposals to witnesses, and the proposals' own copy.
TABLE_ENTRIES = 2**24
PROPOSAL_VALUES = 2**23
# Greedy trials are judged on this many rows per seed so far, within the limits below.
WITNESSES_PER_SEED = 16
FEWEST_WITNESSES, MOST_WITNESSES = 2**12, 2**16
PARALLEL_ROUNDS, OVERSAMPLING = 5, 2


def greedy_trials(k: int) -> int:
    return 2 + int(math.log(k))


def d2_seeds(
    rows: Rows, k: int, trials: int, rng: np.random.Generator, monitor: Monitor | None = None
) -> np.ndarray:
    """Row numbers of k seeds, each the best of `trials` rows drawn by weight x D².

    A round draws many proposals from a D² that then goes stale. Accepting each with probability
    (D² now) / (D² when drawn) gives the distribution of one pass over the rows for every seed.
    """
    potential = rows.start_seeding()
    seeds = new_seeds = potential.draw(rng.random(1))[0]
    while len(seeds) < k:
        if not potential.lower(new_seeds) > 0:  # every row that has weight is a seed already
            return np.concatenate([seeds, _spare_rows(rows, seeds, k - len(seeds), rng)])
        wanted = k - len(seeds)
        count = min(3 * trials * wanted, MOST_PROPOSALS, PROPOSAL_VALUES // rows.d)
        witnesses, weights = np.empty(0, np.int64), np.empty(0)
        if trials > 1:
            count = min(count, 3 * trials * (len(seeds) + 8))  # early rounds go stale fast
            expected = len(seeds) + count // (2 * trials)
            witnesses, weights = _witnesses(rows, potential, expected, rng)
            count = min(count, TABLE_ENTRIES // len(witnesses))
        proposals, stale = potential.draw(rng.random(max(count, trials)))
        thresholds = stale * rng.random(len(stale))
        new_seeds = potential.choose(proposals, thresholds, wanted, trials, witnesses, weights)
        seeds = np.concatenate([seeds, new_seeds])
        if monitor:
            monitor.show("seeding", len(seeds), k)
    return seeds


def _witnesses(
    rows: Rows, potential: Potential, seeds: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted rows whose total D² stands for that of all rows."""
    count = min(max(WITNESSES_PER_SEED * seeds, FEWEST_WITNESSES), MOST_WITNESSES)
    if rows.n <= count:
        return np.arange(rows.n), np.ones(rows.n) if rows.weights is None else rows.weights
    # Drawn by D², so that a tiny far-off cluster has its say.
    drawn, stale = potential.draw((np.arange(count) + rng.random(count)) / count)
    witnesses, first, repeats = np.unique(drawn, return_index=True, return_counts=True)
    return witnesses, repeats * (stale.min() / stale[first])


def _spare_rows(rows: Rows, taken: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows to fill up with once the distinct ones have run out, if possible rows with weight."""
    spare = np.ones(rows.n, bool) if rows.weights is None else rows.weights > 0
    spare[taken] = False
    pool = np.flatnonzero(spare)
    return (
        rng.choice(pool, count, replace=False) if len(pool) >= count else rng.choice(taken, count)
    )


def parallel_candidates(
    rows: Rows, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The oversampling of k-means||: row numbers, and the weight that is nearest to each."""
    potential = rows.start_seeding()
    candidates = drawn = potential.draw(rng.random(1))[0]
    rounds = 0
    while (rounds < PARALLEL_ROUNDS or len(candidates) < k) and potential.lower(drawn) > 0:
        drawn = np.unique(potential.draw(rng.random(OVERSAMPLING * k))[0])
        candidates, rounds = np.concatenate([candidates, drawn]), rounds + 1
    if len(candidates) < k:
        candidates = np.concatenate(
            [candidates, _spare_rows(rows, candidates, k - len(candidates), rng)]
        )
    labels = rows.backend.to_host(rows.nearest(rows.take(candidates)))
    return candidates, np.bincount(labels, rows.weights, len(candidates)).astype(np.float64)


def random_seeds(rows: Rows, k: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers of k seeds, drawn by weight without replacement."""
    if rows.weights is None:
        return rng.choice(rows.n, k, replace=False)
    count = min(k, int(np.count_nonzero(rows.weights)))
    seeds = rng.choice(rows.n, count, replace=False, p=rows.weights / rows.weights.sum())
    return np.concatenate([seeds, _spare_rows(rows, seeds, k - count, rng)])
