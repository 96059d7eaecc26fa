"""Lloyd's two steps with another rule for the centres, such as medians or modes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukm.backends.protocol import BackendArray, Block
from gpukm.kmeans import seeding
from gpukm.kmeans.fit import Fitted, Init, trainable
from gpukm.kmeans.monitor import Monitor, Pass
from gpukm.kmeans.sampling import uniform_sample

# New centres from rows, their labels, and the centres before, which an empty cluster keeps.
Rule = Callable[[Block, BackendArray, np.ndarray], np.ndarray]

SAMPLE_ROWS_PER_CLUSTER, FEWEST_SAMPLE_ROWS = 128, 8192


class _Run(NamedTuple):
    centers: np.ndarray
    labels: BackendArray
    cost: float
    history: list[Pass]


def fit_by_rule(
    rows: Block,
    k: int,
    init: Init,
    n_init: int,
    max_iter: int,
    rule: Rule,
    least_gain: float,
    rng: np.random.Generator,
) -> Fitted:
    """Runs end at a fixed point, unless the rows are many and the start is a named one.

    Then the starts compete on a sample, and a run ends once it gains under `least_gain`.
    """
    size, sample = max(SAMPLE_ROWS_PER_CLUSTER * k, FEWEST_SAMPLE_ROWS), rows
    if trainable(rows, k).n > 2 * size and isinstance(init, str):
        sample = uniform_sample(rows, size, rng)[0]

    def start() -> np.ndarray:
        if not isinstance(init, str):
            return init() if callable(init) else init
        if init == "random":
            return sample.take(seeding.random_seeds(sample, k, rng))
        return sample.take(seeding.d2_seeds(sample, k, seeding.greedy_trials(k), rng))

    gain = 0 if sample is rows else least_gain
    runs = (_alternate(sample, start(), rule, max_iter, gain) for _ in range(n_init))
    best = min(runs, key=lambda run: run.cost)
    if sample is not rows:
        best = _alternate(rows, best.centers, rule, max_iter, gain)
    return Fitted(best.centers, rows.backend.to_host(best.labels), best.cost, best.history)


def _alternate(rows: Block, centers: np.ndarray, rule: Rule, max_iter: int, gain: float) -> _Run:
    centers, monitor = centers.astype(rows.center_dtype), Monitor(rows.metric)
    labels, cost = rows.label(centers)
    for _ in range(max_iter):
        previous, before = centers, cost
        centers = _refilled(rows, rule(rows, labels, previous), labels)
        is_fixed = np.array_equal(centers, previous)
        if not is_fixed:
            labels, cost = rows.label(centers)
        monitor.record("lloyd", cost)
        if is_fixed or not cost or (gain and before - cost <= gain * cost):
            break
    return _Run(centers, labels, cost, monitor.history)


def _refilled(rows: Block, centers: np.ndarray, labels: BackendArray) -> np.ndarray:
    """`centers`, with the rows farthest from theirs in place of those that have no weight."""
    to_host = rows.backend.to_host
    empty = np.flatnonzero(np.bincount(to_host(labels), rows.weights, len(centers)) == 0)
    if len(empty):
        distances = to_host(rows.residuals(centers, labels))
        distances *= 1 if rows.weights is None else rows.weights > 0
        farthest = np.argsort(-distances, stable=True)[: len(empty)]
        if len(farthest := farthest[distances[farthest] > 0]):
            centers[empty[: len(farthest)]] = rows.take(farthest)
    return centers
