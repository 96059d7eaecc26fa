"""k-medoids: swaps on all rows or a sample, and moves to the rows nearest each cluster's middle."""

from typing import NamedTuple

import numpy as np

from gpukm.algorithms import seeding
from gpukm.algorithms.neighbors import nearest_rows
from gpukm.algorithms.sampling import distances_from, distances_to, sums_by_label, uniform_sample
from gpukm.backends.metric import centers_from_sums, reported_distances
from gpukm.backends.protocol import Block, Rows

FEWEST_SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER, MOST_SAMPLE_ROWS = 6000, 16, 20_000
TABLE_ENTRIES, FEWEST_TABLES = 2**20, 8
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
    return medoids if sample is rows else _recentered(rows, numbers[medoids]), passes


def _weights(rows: Block) -> np.ndarray:
    return np.ones(rows.n) if rows.weights is None else rows.weights


def _recentered(rows: Block, medoids: np.ndarray) -> np.ndarray:
    """Each cluster tries a few of its rows near its middle, and keeps the best."""
    medoids, k, weights, metric = medoids.copy(), len(medoids), _weights(rows), rows.metric
    for _ in range(MIDDLE_ROUNDS):
        centers = rows.take(medoids)
        labels, squared = distances_to(rows, centers)
        distances = reported_distances(squared, metric)
        costs = np.bincount(labels, weights * distances, k)
        before = costs.sum()
        if metric == "manhattan":
            middles = rows.medians(rows.backend.from_host(labels), centers)
        else:
            pulled: Rows = rows
            if metric == "euclidean":  # a step towards the geometric median, which outliers spare
                usual = costs / np.maximum(np.bincount(labels, weights, k), 1e-300)
                pulled = rows.reweighted(
                    weights / (distances / np.where(usual > 0, usual, 1)[labels]).clip(0.5)
                )
            middles = centers_from_sums(
                sums_by_label(pulled, labels, k), centers, metric, centers.dtype
            )
        for trials in nearest_rows(rows, middles, min(MIDDLE_ROWS, rows.n))[1].T:
            distances = reported_distances(distances_from(rows, rows.take(trials), labels), metric)
            trial_costs = np.bincount(labels, weights * distances, k)
            is_better = (
                (trial_costs < costs) & (labels[trials] == np.arange(k)) & (weights[trials] > 0)
            )
            medoids[is_better], costs[is_better] = trials[is_better], trial_costs[is_better]
        if costs.sum() >= before * (1 - LEAST_GAIN):
            break
    return medoids


class _Standing(NamedTuple):
    medoids: np.ndarray
    labels: np.ndarray
    first: np.ndarray  # each row's distance to its medoid
    second: np.ndarray  # and to the next nearest
    cost: float


def _standing(rows: Block, medoids: np.ndarray) -> _Standing:
    squared, found = rows.nearest_few(rows.take(medoids), min(2, len(medoids)))
    first, *rest = reported_distances(squared, rows.metric).T
    second = rest[0] if rest else np.full(rows.n, np.inf)
    return _Standing(medoids, found[:, 0], first, second, float(first @ _weights(rows)))


def _swapped(
    rows: Block, medoids: np.ndarray, max_iter: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """As in FasterPAM, one column of distances prices a candidate's swap with every medoid."""
    now, passes = _standing(rows, medoids), 0
    candidates = rng.permutation(np.flatnonzero(_weights(rows)))
    tables = max(rows.n * len(candidates) // TABLE_ENTRIES, FEWEST_TABLES)
    while passes < max_iter and now.cost > 0:
        before, passes = now.cost, passes + 1
        for own in np.array_split(candidates, min(tables, len(candidates))):
            table = rows.backend.to_host(rows.distances(rows.take(own), np.dtype(np.float64)))
            while len(own) and (changes := _changes(rows, now, table)).min() < -1e-9 * now.cost:
                now, earlier = _best_swaps(rows, now, own, changes), now
                is_promising = (changes.min(axis=0) < 0) & (now is not earlier)
                own, table = own[is_promising], table[:, is_promising]
        if now.cost >= before * (1 - LEAST_GAIN):
            break
    return now.medoids, passes


def _changes(rows: Block, now: _Standing, table: np.ndarray) -> np.ndarray:
    """Shape (k, candidates): how the cost changes if the candidate takes the medoid's place."""
    from scipy.sparse import csc_array

    shape = len(now.medoids), rows.n
    membership = csc_array((_weights(rows), now.labels, np.arange(rows.n + 1)), shape=shape)
    if_kept, if_removed = (
        membership @ np.minimum(table, own[:, None]) for own in (now.first, now.second)
    )
    return if_removed - if_kept + (if_kept.sum(axis=0) - now.cost)


def _best_swaps(
    rows: Block, now: _Standing, candidates: np.ndarray, changes: np.ndarray
) -> _Standing:
    """Makes swaps in different clusters at once, or only the best if they interfere."""
    replaced, gains = changes.argmin(axis=0), -changes.min(axis=0)
    swaps: list[int] = []
    touched: set[int] = set()
    for place in np.argsort(-gains, stable=True)[: np.count_nonzero(gains > 0)].tolist():
        if touched.isdisjoint(clusters := {replaced[place], now.labels[candidates[place]]}):
            swaps.append(place)
            touched |= clusters
    for tried in (swaps, swaps[:1])[: len(swaps)]:
        medoids = now.medoids.copy()
        medoids[replaced[tried]] = candidates[tried]
        if (trial := _standing(rows, medoids)).cost < now.cost - gains[swaps[0]] / 2:
            return trial
    return now
