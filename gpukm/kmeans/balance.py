"""Clusters of at most `cap` rows, from the centres of an ordinary fit.

Centres first move to where clusters overflow. Lloyd then runs with a price on each full cluster, on
a sample at first if there are many rows. Every iteration meets the cap, and none is accepted if it
costs more than keeping the labels.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukm.backends.protocol import Rows
from gpukm.datasets.passes import distances_from, sums_by_label
from gpukm.kmeans.duals import Duals
from gpukm.kmeans.fit import Fitted, cluster_sizes
from gpukm.kmeans.lloyd import Lloyd
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.neighbors import nearest_centers
from gpukm.kmeans.sampling import lowest_by_label, uniform_sample

CANDIDATES = 6
SAMPLE_ROWS_PER_CLUSTER, FEWEST_SAMPLE_ROWS = 128, 2**14
RELOCATIONS = 8
ITERATIONS, FULL_ITERATIONS, LEAST_GAIN, RELAXATION = 30, 3, 5e-4, 1.5
PRICE_STEPS, PHASES = 8, 40
FORCED_CHOICES = 4


class State(NamedTuple):
    centers: np.ndarray  # as stored
    prices: np.ndarray
    labels: np.ndarray
    costs: np.ndarray  # each row's weight x distance


def check_cap(cap: int, n: int, k: int) -> None:
    if cap * k < n:
        raise ValueError(
            f"max_cluster_size={cap} cannot be met: {k:,} clusters of that size hold {cap * k:,} "
            f"of the {n:,} rows. It must be at least {math.ceil(n / k)}."
        )


def balanced(
    rows: Rows, start: Fitted, cap: int, effort: float, rng: np.random.Generator, monitor: Monitor
) -> Fitted:
    k = len(start.centers)
    if cluster_sizes(start.labels, k).max() <= cap:
        return start
    size = min(max(SAMPLE_ROWS_PER_CLUSTER * k, FEWEST_SAMPLE_ROWS), rows.sample_limit)
    sample, sample_cap = rows, cap
    if rows.n > 2 * size >= 32 * k:
        sample_cap = size * cap // rows.n
        sample = uniform_sample(rows, sample_cap * rows.n // cap, rng)[0]
    effort *= not monitor.stopped
    on_sample = _Balancer(sample, sample_cap, monitor)
    state = on_sample.descend(on_sample.relocated(start.centers, rng), round(effort * ITERATIONS))
    if sample is not rows:
        on_all = _Balancer(rows, cap, monitor)
        state = on_all.descend(on_all.first_state(*state[:2]), round(effort * FULL_ITERATIONS))
    monitor.close()
    inertia = rows.metric.inertia(float(state.costs.sum()))
    return Fitted(state.centers, state.labels, inertia, start.history)


class _Balancer:
    def __init__(self, rows: Rows, cap: int, monitor: Monitor) -> None:
        self.rows, self.cap, self.monitor = rows, cap, monitor
        self.mean_weight = 1 if rows.weights is None else rows.weights.mean()

    def _weighted(self, distances: np.ndarray) -> np.ndarray:
        return distances if self.rows.weights is None else distances * self.rows.weights

    def _state(self, centers: np.ndarray, prices: np.ndarray, labels: np.ndarray) -> State:
        distances = distances_from(self.rows, self.rows.metric.compared(centers), labels)
        return State(centers, prices, labels, self._weighted(distances))

    def _candidates(
        self, centers: np.ndarray, prices: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Costs and clusters, a line for each of the best `count` at these prices."""
        offsets, compared = prices / self.mean_weight, self.rows.metric.compared(centers)
        keys, found = nearest_centers(self.rows, compared, min(count, len(centers)), offsets)
        clusters = np.ascontiguousarray(found.T)
        return self._weighted(np.subtract(keys.T, offsets.take(clusters), order="C")), clusters

    def first_state(self, centers: np.ndarray, prices: np.ndarray) -> State:
        return self._forced(centers, prices, *self._candidates(centers, prices, 2))

    def _forced(
        self, centers: np.ndarray, prices: np.ndarray, costs: np.ndarray, clusters: np.ndarray
    ) -> State:
        """Rows keep their first candidate while it has room, and the rest take what is left."""
        k, labels, metric = len(centers), clusters[0].astype(np.int32), self.rows.metric
        excess = np.bincount(labels, minlength=k) - self.cap
        members = np.flatnonzero(excess[labels] > 0)
        margins = np.ptp(costs[:, members] + prices[clusters[:, members]], axis=0)
        waiting, room = (
            members[lowest_by_label(labels[members], margins, excess)],
            np.maximum(-excess, 0),
        )
        compared, offsets = metric.compared(centers), prices / self.mean_weight
        while len(waiting):
            index, waiting = np.split(
                waiting, [max(1, self.rows.backend.batch_values // self.rows.width)]
            )
            roomy = np.flatnonzero(room)
            count = min(len(roomy), max(FORCED_CHOICES, 2**18 // len(index)), 64)
            keys, places = self.rows.subset(index, None).top_k(
                compared[roomy], count, offsets[roomy]
            )
            left = np.arange(len(index))
            for choice in range(count):
                labels[index[left]] = wanted = roomy[places[left, choice]]
                admitted = lowest_by_label(wanted, keys[left, choice], room)
                room -= np.bincount(wanted[admitted], minlength=k)
                if not len(left := np.delete(left, admitted)):
                    break
            waiting = np.append(waiting, index[left])
        return self._state(centers, prices, labels)

    def relocated(self, centers: np.ndarray, rng: np.random.Generator) -> State:
        """Moves the centres that would be missed least to the rows that were forced farthest."""
        k, cap = len(centers), self.cap
        free, most = np.zeros(k), k // 2
        best: State | None = None
        for _ in range(RELOCATIONS):
            costs, clusters = self._candidates(centers, free, 2)
            trial = self._forced(centers, free, costs, clusters)
            if best is None or trial.costs.sum() < best.costs.sum():
                best, regrets = trial, trial.costs - costs[0]
                regrets[self.rows.zero_norm()] = 0
                victims, forced = _worthwhile_moves(
                    regrets, costs[-1] - costs[0], clusters[0], k, cap
                )
            else:
                most = len(victims) // 2
            if not len(victims := victims[:most]):
                break
            pool = forced[: len(victims) * cap]
            chosen = rng.choice(pool, len(victims), False, regrets[pool] / regrets[pool].sum())
            centers = best.centers.copy()
            centers[victims] = self.rows.take(chosen)
            centers = self.rows.backend.to_host(Lloyd(self.rows).run(centers, 2).centers)
        assert best
        return best

    def descend(self, state: State, iterations: int) -> State:
        rows, k = self.rows, len(state.centers)
        for done in range(1, max(iterations, 1) + 1):
            self.monitor.show("balancing", done, iterations)
            before, state = state.costs.sum(), self._assigned(state)
            compared = rows.metric.compared(state.centers)
            sums = sums_by_label(rows, state.labels, k)
            steps = rows.metric.means(sums, compared, state.centers.dtype) - compared
            gain = before - state.costs.sum() + np.square(steps, dtype=float).sum(1) @ sums[:, -1]
            is_last = done >= iterations or gain <= LEAST_GAIN * before
            centers = (compared + steps * (1 if is_last else RELAXATION)).astype(
                state.centers.dtype
            )
            state = self._state(centers, state.prices, state.labels)
            if is_last:
                break
        return state

    def _assigned(self, state: State) -> State:
        """Each row's present cluster is among its candidates, so the cap can always be met."""
        costs, clusters = self._candidates(state.centers, state.prices, CANDIDATES)
        absent = (clusters != state.labels).all(axis=0)
        costs[-1, absent], clusters[-1, absent] = state.costs[absent], state.labels[absent]
        duals = Duals(costs, clusters, state.prices)
        prices = duals.balancing_prices(state.prices, self.cap, PRICE_STEPS, 1 + self.cap / 200)
        lines = duals.pushed(prices, self.cap, PHASES)[None]
        costs, clusters = (np.take_along_axis(part, lines, 0) for part in (costs, clusters))
        found = State(state.centers, prices, clusters[0], costs[0])
        if np.bincount(found.labels).max() > self.cap:
            found = self._forced(state.centers, prices, costs, clusters)
        return found if found.costs.sum() <= state.costs.sum() else state._replace(prices=prices)


def _worthwhile_moves(
    regrets: np.ndarray, gaps: np.ndarray, nearest: np.ndarray, k: int, cap: int
) -> tuple[np.ndarray, np.ndarray]:
    """Centres that could each save `cap` forced rows twice their present worth; and those rows."""
    sizes, losses = np.bincount(nearest, minlength=k), np.bincount(nearest, gaps, k)
    victims = np.flatnonzero(sizes < cap)[losses[sizes < cap].argsort(stable=True)]
    forced = np.argsort(-regrets, stable=True)[: np.count_nonzero(regrets > 0)]
    gains = np.bincount(np.arange(len(forced)) // cap, regrets[forced], len(victims))
    return victims[gains[: len(victims)] > 2 * losses[victims].clip(0)], forced
