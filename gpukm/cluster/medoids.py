"""k-medoids: swaps on all rows or a sample, and moves to the rows nearest each cluster's middle."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.protocol import Block, Rows
from gpukm.datasets.passes import distances_from, distances_to, sums_by_label
from gpukm.kmeans import seeding
from gpukm.kmeans.neighbors import nearest_rows
from gpukm.kmeans.sampling import uniform_sample

FEWEST_SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER, MOST_SAMPLE_ROWS = 6000, 16, 20_000
TABLE_ENTRIES, FEWEST_TABLES = 2**21, 8
# After the first pass, only the candidates that came nearest to a gain are tried again.
FEWEST_CANDIDATES, CANDIDATES_PER_CLUSTER = 500, 10
LEAST_GAIN = 5e-4  # of a pass
MIDDLE_ROWS, MIDDLE_ROUNDS = 4, 8


def sample_size_for(k: int) -> int:
    return max(FEWEST_SAMPLE_ROWS, min(SAMPLE_ROWS_PER_CLUSTER * k, MOST_SAMPLE_ROWS), 2 * k)


def find_medoids(
    rows: Block,
    k: int,
    start: np.ndarray | None,
    size: int,
    max_iter: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, int]:
    """Row numbers, and the passes of swaps that were made."""
    sample, numbers = rows, np.arange(rows.n)
    if rows.n > size:
        sample, numbers = uniform_sample(rows, size, rng)
    if start is None:
        seeds = seeding.d2_seeds(sample, k, seeding.greedy_trials(k), rng)
    else:
        if sample is not rows:
            numbers = np.union1d(numbers, start)
            sample = rows.subset(numbers, None if rows.weights is None else rows.weights[numbers])
        seeds = numbers.searchsorted(start)
    medoids, passes = _swapped(sample, _recentered(sample, seeds), max_iter, rng)
    if sample is not rows:
        medoids = _recentered(rows, _refilled(rows, numbers[medoids], rng))
    return medoids, passes


def _refilled(rows: Block, medoids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sample may have fewer distinct rows than the data, and then some medoids are copies."""
    k, weights, centers = len(medoids), _weights(rows), rows.take(medoids)
    own = distances_to(rows.subset(medoids, None), centers)[0]
    if np.bincount(own, weights[medoids], k).all():  # each has its own row, so no pass is needed
        return medoids
    labels, squared = distances_to(rows, centers)
    left, medoids = np.flatnonzero((squared > 0) & (weights > 0)), medoids.copy()
    if len(unused := np.flatnonzero(np.bincount(labels, weights, k) == 0)[: len(left)]):
        pool, trials = rows.subset(left, weights[left]), seeding.greedy_trials(k)
        medoids[unused] = left[seeding.d2_seeds(pool, len(unused), trials, rng)]
    return medoids


def _weights(rows: Block) -> np.ndarray:
    return np.ones(rows.n) if rows.weights is None else rows.weights


def _recentered(rows: Block, medoids: np.ndarray) -> np.ndarray:
    """Each cluster tries a few of its rows near its middle, and keeps the best."""
    medoids, k, weights, metric = medoids.copy(), len(medoids), _weights(rows), rows.metric
    for _ in range(MIDDLE_ROUNDS):
        centers = rows.take(medoids)
        labels, squared = distances_to(rows, centers)
        distances = metric.distances(squared)
        costs = np.bincount(labels, weights * distances, k)
        before = costs.sum()
        if metric.power == 1:
            middles = rows.medians(rows.backend.from_host(labels), centers)
        else:
            pulled: Rows = rows
            if metric.takes_root:  # a step towards the geometric median, which outliers spare
                usual = costs / np.maximum(np.bincount(labels, weights, k), 1e-300)
                pulled = rows.reweighted(
                    weights / (distances / np.where(usual > 0, usual, 1)[labels]).clip(0.5)
                )
            middles = metric.means(sums_by_label(pulled, labels, k), centers, centers.dtype)
        for trials in nearest_rows(rows, middles, min(MIDDLE_ROWS, rows.n))[1].T:
            distances = metric.distances(distances_from(rows, rows.take(trials), labels))
            trial_costs = np.bincount(labels, weights * distances, k)
            is_better = (
                (trial_costs < costs) & (labels[trials] == np.arange(k)) & (weights[trials] > 0)
            )
            medoids[is_better], costs[is_better] = trials[is_better], trial_costs[is_better]
        if costs.sum() >= before * (1 - LEAST_GAIN):
            break
    return medoids


class _Standing(NamedTuple):
    """Arrays have a line for each row's nearest medoid and, unless k is 1, one for the next."""

    medoids: np.ndarray
    labels: np.ndarray
    distances: np.ndarray
    cost: float


def _standing(
    rows: Block, medoids: np.ndarray, earlier: _Standing | None = None, changed: Any = slice(None)
) -> _Standing:
    """Only the `changed` rows are searched afresh."""
    count = min(2, len(medoids))
    labels, distances = np.empty((count, rows.n), np.int32), np.empty((count, rows.n))
    if earlier:
        labels[:], distances[:] = earlier.labels, earlier.distances
    searched = rows.subset(changed, None) if earlier else rows
    squared, found = searched.top_k(rows.as_centers(medoids), count)
    labels[:, changed], distances[:, changed] = found.T, rows.metric.distances(squared).T
    return _Standing(medoids, labels, distances, float(distances[0] @ _weights(rows)))


def _swapped(
    rows: Block, medoids: np.ndarray, max_iter: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """As in FasterPAM, one column of distances prices a candidate's swap with every medoid."""
    now, passes = _standing(rows, medoids), 0
    candidates = rng.permutation(np.flatnonzero(_weights(rows)))
    while passes < max_iter and now.cost > 0:
        before, passes, prospects = now.cost, passes + 1, []
        tables = max(rows.n * len(candidates) // TABLE_ENTRIES, FEWEST_TABLES)
        for own in np.array_split(candidates, min(tables, len(candidates))):
            table = rows.backend.to_host(rows.distances(rows.take(own), rows.center_dtype))
            prospects.append((changes := _changes(rows, now, table)).min(axis=0))
            while len(own) and changes.min() < 0:
                now, earlier = _best_swaps(rows, now, own, table, changes), now
                is_promising = (changes.min(axis=0) < 0) & (now is not earlier)
                own, table = own[is_promising], table[:, is_promising]
                changes = _changes(rows, now, table)
        if now.cost >= before * (1 - LEAST_GAIN):
            break
        kept = max(FEWEST_CANDIDATES, CANDIDATES_PER_CLUSTER * len(medoids))
        candidates = candidates[np.sort(np.concatenate(prospects).argsort(stable=True)[:kept])]
    return now.medoids, passes


def _changes(rows: Block, now: _Standing, table: np.ndarray) -> np.ndarray:
    """Shape (k, candidates): how the cost changes if the candidate takes the medoid's place."""
    from scipy.sparse import csc_array

    shape, weights = (len(now.medoids), rows.n), _weights(rows)
    shares = (weights / weights.max()).astype(table.dtype)
    membership = csc_array((shares, now.labels[0], np.arange(rows.n + 1)), shape=shape)
    first, *second = now.distances.astype(table.dtype)[:, :, None]
    kept = np.minimum(table, first)
    losses = np.minimum(table, second[0] if second else np.inf)
    losses -= kept
    kept -= first
    return (membership @ losses + shares @ kept) * weights.max()


def _best_swaps(
    rows: Block, now: _Standing, candidates: np.ndarray, table: np.ndarray, changes: np.ndarray
) -> _Standing:
    """Makes swaps in different clusters at once, or only the best if they interfere."""
    replaced, gains = changes.argmin(axis=0), -changes.min(axis=0)
    swaps: list[int] = []
    touched: set[int] = set()
    for place in np.argsort(-gains, stable=True)[: np.count_nonzero(gains > 0)].tolist():
        if touched.isdisjoint(clusters := {replaced[place], now.labels[0, candidates[place]]}):
            swaps.append(place)
            touched |= clusters
    for tried in (swaps, swaps[:1])[: len(swaps)]:
        medoids = now.medoids.copy()
        medoids[replaced[tried]] = candidates[tried]
        is_changed = np.isin(now.labels, replaced[tried]).any(axis=0)
        is_changed |= table[:, tried].min(axis=1) <= now.distances[-1] * (1 + 1e-4)
        if (
            trial := _standing(rows, medoids, now, np.flatnonzero(is_changed))
        ).cost < now.cost - gains[swaps[0]] / 2:
            return trial
    return now
