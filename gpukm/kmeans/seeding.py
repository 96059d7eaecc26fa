"""Starting centres: k-means++ in rounds, k-means||, and random rows."""

import math
from functools import partial

import numpy as np

from gpukm.backends.protocol import Block, Rows, Seeds
from gpukm.backends.state import Strata
from gpukm.datasets.passes import distances_to
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.sampling import strata
from gpukm.kmeans.tuning import TUNING


def greedy_trials(k: int) -> int:
    return 2 + int(math.log(k))


class PlainSeeds:
    """Each problem's seeds so far, which start with the row drawn at its entry in `fractions`."""

    def __init__(self, rows: Block, fractions: np.ndarray, k: int) -> None:
        self._rows, self._nearest = rows, None
        self._fresh = rows.backend.to_host(rows.draw(None, fractions)[0]).reshape(-1, 1)
        self._seeds, self._counts = self._fresh.repeat(k, axis=1), np.ones(rows.problems, np.int64)

    def add_round(
        self, randoms: np.ndarray, strata: Strata | None, wanted: int, trials: int
    ) -> None:
        rows, seeds, (fractions, uniforms) = self._rows, self._seeds, randoms
        self._nearest = nearest = rows.lowered(self._nearest, self._fresh)
        proposals = rows.draw(nearest, fractions)[0]
        sample = None if strata is None else rows.draw_strata(nearest, strata)
        fresh = rows.choose_seeds(nearest, proposals, uniforms, wanted, trials, sample)
        slots = self._counts[:, None] + np.arange(wanted)
        is_new = (fresh >= 0) & (slots < seeds.shape[1])
        seeds[is_new.nonzero()[0], slots[is_new]] = fresh[is_new]
        added = is_new.sum(axis=1)
        self._counts = self._counts + added
        self._fresh = np.where(is_new, fresh, seeds[:, :1])[:, : max(added.max(), 1)]

    def found(self) -> tuple[np.ndarray, np.ndarray]:
        return self._seeds, self._counts


def d2_seeds(
    rows: Block, k: int, trials: int, rng: np.random.Generator, monitor: Monitor | None = None
) -> np.ndarray:
    """Indices of k seeds for each problem, each the best of `trials` rows drawn by weight x D².

    This is k-means++ (Arthur and Vassilvitskii, 2007). A round draws many proposals from a D² that
    then goes stale. Accepting each with probability (D² now) / (D² when drawn) gives the
    distribution of one pass over the rows for every seed.
    """
    problems, firsts = rows.problems, rng.random((rows.problems, 1))
    rounds: Seeds = rows.seed_queue(firsts, k) or PlainSeeds(rows, firsts, k)
    counts = np.ones(problems, np.int64)
    seeds, is_open = rounds.found()[0] if k == 1 else None, counts < k
    while is_open.any():
        have = int(counts[is_open].min())
        for _ in range(rows.backend.lookahead):  # rounds that are needed even if all succeed
            count, evaluated = _round_sizes(rows, have, k, trials)
            randoms, wanted = rng.random((2, problems, count)), min(k - have, count // trials)
            # The sample is drawn by D², so that a tiny far-off cluster has its say.
            sample = strata(evaluated, rng) if 0 < evaluated < rows.length else None
            rounds.add_round(randoms, sample, wanted, trials)
            if (have := have + wanted) == k:
                break
        earlier, (seeds, counts) = counts, rounds.found()
        is_open = (counts < k) & (counts > earlier)  # none is added once all with weight are seeds
        if monitor:
            monitor.show("seeding", int(counts.min()), k)
    assert seeds is not None
    for problem in np.flatnonzero(counts < k).tolist():
        first, found = problem * rows.length, counts[problem]
        taken = seeds[problem, :found] - first
        seeds[problem, found:] = first + _spare_rows(rows, taken, k - found, rng, first)
    return seeds.ravel()


def _round_sizes(rows: Block, have: int, k: int, trials: int) -> tuple[int, int]:
    """How many proposals a round draws for each problem, and on how many rows it judges them."""
    entries = max(TUNING.table_entries, min(rows.backend.table_entries, rows.n * rows.width // 8))
    if rows.problems > 1:
        entries = max(entries, rows.backend.batch_values) // rows.problems
    count = min(3 * trials * (k - have), TUNING.most_proposals, math.isqrt(entries))
    count, evaluated = min(count, TUNING.proposal_values // rows.d), 0
    if trials > 1:
        count = min(count, 3 * trials * (have + 8))  # early rounds go stale fast
        evaluated = TUNING.evaluation_rows_per_seed * (have + count // (2 * trials))
        evaluated = max(evaluated, TUNING.fewest_evaluation_rows)
        evaluated = min(evaluated, TUNING.most_evaluation_rows, rows.length)
        count = min(count, entries // evaluated)
    return max(count, trials), evaluated


def _spare_rows(
    rows: Rows, taken: np.ndarray, count: int, rng: np.random.Generator, first: int = 0
) -> np.ndarray:
    """Rows to fill up with once the distinct ones have run out, if possible rows with weight."""
    n = rows.length
    spare = np.ones(n, bool) if rows.weights is None else rows.weights[first : first + n] > 0
    spare[taken] = False
    pool = np.flatnonzero(spare)
    return (
        rng.choice(pool, count, replace=False) if len(pool) >= count else rng.choice(taken, count)
    )


def _nearest_weights(centers: np.ndarray, block: Block, first: int) -> tuple[np.ndarray]:
    labels = block.backend.to_host(block.nearest(centers))
    return (np.bincount(labels, block.weights, len(centers)).astype(np.float64),)


def _oversampled(
    centers: np.ndarray, count: int, seed: int, block: Block, first: int
) -> tuple[list[np.ndarray], ...]:
    """The rows with the lowest random keys, which is priority sampling by weight x D²."""
    masses = distances_to(block, centers)[1] * (1 if block.weights is None else block.weights)
    kept = np.flatnonzero(masses)
    keys = np.random.default_rng([seed, first]).random(len(kept)) / masses[kept]
    best = keys.argpartition(count)[:count] if len(keys) > count else slice(None)
    return [kept[best] + first], [keys[best]]


def parallel_candidates(
    rows: Rows, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The oversampling of k-means||: row indices, and the weight that is nearest to each.

    Each round is one pass, and draws k more rows by D² (Bahmani et al., 2012).
    """
    candidates = random_seeds(rows, 1, rng)
    centers = rows.take(candidates)
    for _ in range(TUNING.parallel_rounds):
        task = partial(_oversampled, centers, k, int(rng.integers(2**63)))
        drawn, keys = map(np.concatenate, rows.map_reduce(task))
        if not len(drawn := np.sort(drawn[keys.argsort()[:k]])):
            break
        candidates, centers = np.append(candidates, drawn), np.vstack([centers, rows.take(drawn)])
    weights = rows.map_reduce(partial(_nearest_weights, centers))[0]
    if (missing := k - len(candidates)) > 0:
        candidates = np.append(candidates, _spare_rows(rows, candidates, missing, rng))
    return candidates, np.pad(weights, (0, len(candidates) - len(weights)))


def random_seeds(rows: Rows, k: int, rng: np.random.Generator) -> np.ndarray:
    """Indices of k seeds, drawn by weight without replacement."""
    if rows.weights is None:
        return rng.choice(rows.n, k, replace=False)
    count = min(k, int(np.count_nonzero(rows.weights)))
    seeds = rng.choice(rows.n, count, replace=False, p=rows.weights / rows.weights.sum())
    return np.concatenate([seeds, _spare_rows(rows, seeds, k - count, rng)])
