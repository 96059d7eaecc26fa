"""Starting centres: k-means++ in batches, k-means||, and random rows."""

import math
from functools import partial

import numpy as np

from gpukm.backends.protocol import Block, Potential, Rows
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.sampling import draw

MOST_PROPOSALS = 2048
# Bounds the table of distances from proposals to witnesses, and the proposals' own copy.
TABLE_ENTRIES = 2**24
PROPOSAL_VALUES = 2**23
# Greedy trials are judged on this many rows per seed so far, within the limits below.
WITNESSES_PER_SEED = 48
FEWEST_WITNESSES, MOST_WITNESSES = 2**12, 2**16


def greedy_trials(k: int) -> int:
    return 2 + int(math.log(k))


def d2_seeds(
    rows: Block, k: int, trials: int, rng: np.random.Generator, monitor: Monitor | None = None
) -> np.ndarray:
    """Row numbers of k seeds, each the best of `trials` rows drawn by weight x D².

    A round draws many proposals from a D² that then goes stale. Accepting each with probability
    (D² now) / (D² when drawn) gives the distribution of one pass over the rows for every seed.
    """
    potential = rows.start_seeding()
    seeds = new_seeds = potential.draw(rng.random(1))[0]
    while len(seeds) < k:
        total = potential.lower(new_seeds)
        if not total > 0:  # every row that has weight is a seed already
            return np.concatenate([seeds, _spare_rows(rows, seeds, k - len(seeds), rng)])
        wanted = k - len(seeds)
        count = min(3 * trials * wanted, MOST_PROPOSALS, PROPOSAL_VALUES // rows.d)
        if trials > 1:
            count = min(count, 3 * trials * (len(seeds) + 8))  # early rounds go stale fast
            judges = WITNESSES_PER_SEED * (len(seeds) + count // (2 * trials))
            judges = min(max(judges, FEWEST_WITNESSES), MOST_WITNESSES, rows.n)
            count = min(count, TABLE_ENTRIES // judges)
        proposals, stale = potential.draw(rng.random(max(count, trials)))
        thresholds = stale * rng.random(len(stale))
        witnesses, weights = np.empty(0, np.int64), np.empty(0)
        if trials > 1:
            witnesses, weights = _witnesses(rows, potential, total, judges, proposals, rng)
        new_seeds = potential.choose(proposals, thresholds, wanted, trials, witnesses, weights)
        seeds = np.concatenate([seeds, new_seeds])
        if monitor:
            monitor.show("seeding", len(seeds), k)
    return seeds


def _witnesses(
    rows: Block,
    potential: Potential,
    total: float,
    count: int,
    proposals: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """About `count` weighted rows whose total D² stands for that of all rows."""
    own_weights = np.broadcast_to(1.0, rows.n) if rows.weights is None else rows.weights
    if count == rows.n:
        return np.arange(rows.n), own_weights.copy()
    # Drawn by D², so that a tiny far-off cluster has its say.
    drawn, stale = potential.draw((np.arange(count) + rng.random(count)) / count)
    witnesses, first, repeats = np.unique(drawn, return_index=True, return_counts=True)
    weights = repeats * (total / count / stale[first])
    # A proposal gains most from its own row, so that must count once, and not by luck of the draw.
    is_other, own = ~np.isin(witnesses, proposals), np.unique(proposals)
    return np.append(witnesses[is_other], own), np.append(weights[is_other], own_weights[own])


def _spare_rows(rows: Rows, taken: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows to fill up with once the distinct ones have run out, if possible rows with weight."""
    spare = np.ones(rows.n, bool) if rows.weights is None else rows.weights > 0
    spare[taken] = False
    pool = np.flatnonzero(spare)
    return (
        rng.choice(pool, count, replace=False) if len(pool) >= count else rng.choice(taken, count)
    )


def _nearest_weights(centers: np.ndarray, block: Block, first: int) -> tuple[np.ndarray]:
    labels = block.backend.to_host(block.nearest(centers))
    return (np.bincount(labels, block.weights, len(centers)).astype(np.float64),)


def parallel_candidates(
    rows: Rows, k: int, rounds: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The oversampling of k-means||: row numbers, and the weight that is nearest to each.

    Each round is one pass, and draws k more rows by D².
    """
    candidates = random_seeds(rows, 1, rng)
    centers = rows.take(candidates)
    for _ in range(rounds):
        drawn = draw(rows, centers, 0, k, rng)[0]
        if not len(drawn):
            break
        candidates, centers = np.append(candidates, drawn), np.vstack([centers, rows.take(drawn)])
    weights = rows.map_reduce(partial(_nearest_weights, centers))[0]
    if (missing := k - len(candidates)) > 0:
        candidates = np.append(candidates, _spare_rows(rows, candidates, missing, rng))
    return candidates, np.pad(weights, (0, len(candidates) - len(weights)))


def random_seeds(rows: Rows, k: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers of k seeds, drawn by weight without replacement."""
    if rows.weights is None:
        return rng.choice(rows.n, k, replace=False)
    count = min(k, int(np.count_nonzero(rows.weights)))
    seeds = rng.choice(rows.n, count, replace=False, p=rows.weights / rows.weights.sum())
    return np.concatenate([seeds, _spare_rows(rows, seeds, k - count, rng)])
