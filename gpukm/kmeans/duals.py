"""Shares rows out among clusters of limited size, by giving each full cluster a price.

A row chooses among a few candidate clusters, by its cost there plus the price. Arrays have a line
for each candidate and a column for each row.
"""

from typing import NamedTuple

import numpy as np

from gpukm.kmeans.sampling import lowest_by_label

# A row's choice is softened over this share of the gap between its first and third candidates.
SOFTNESS = 0.04
LEAST_SHARE = 1e-3  # of a row, below which it adds no curvature
BACKTRACKS = 4
# A large overflow that does not shrink in this many phases needs better prices first.
STALLED_PHASES = 3


class Softened(NamedTuple):
    prices: np.ndarray
    dual: float
    shares: np.ndarray
    loads: np.ndarray


class Duals:
    def __init__(self, costs: np.ndarray, clusters: np.ndarray, prices: np.ndarray) -> None:
        """The candidates are about in the order of these `prices`."""
        self.costs, self.clusters, self.k = costs, clusters, len(prices)
        gaps = np.ptp(costs[:3] + prices.take(clusters[:3]), axis=0)
        self.gaps = self._typical(gaps)
        self.softness = SOFTNESS * (gaps + self.gaps.take(clusters[0])) / 2

    def _typical(self, values: np.ndarray) -> np.ndarray:
        """The mean over each cluster's rows, kept above zero."""
        sizes = np.bincount(self.clusters[0], minlength=self.k)
        means = np.bincount(self.clusters[0], values, self.k) / np.maximum(sizes, 1)
        return np.where(means > 0, means, values.mean() or 1)

    def choices(self, prices: np.ndarray) -> np.ndarray:
        """Each row's best line."""
        return (self.costs + prices.take(self.clusters)).argmin(axis=0)

    def labels(self, lines: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.clusters, lines[None], 0)[0]

    def _softened(self, prices: np.ndarray, cap: float) -> Softened:
        keys = prices.take(self.clusters)
        keys += self.costs
        lowest = keys.min(axis=0)
        keys -= lowest
        keys /= self.softness
        shares = np.exp(-keys.clip(max=30, out=keys).astype(np.float32))
        totals = shares.sum(axis=0)
        shares /= totals
        dual = (lowest - self.softness * np.log(totals)).sum() - cap * prices.sum()
        return Softened(
            prices, dual, shares, np.bincount(self.clusters.ravel(), shares.ravel(), self.k)
        )

    def balancing_prices(
        self, prices: np.ndarray, cap: float, steps: int, slack: float
    ) -> np.ndarray:
        """Prices that bring softened loads within `slack` of the cap: damped Newton on the dual."""
        from scipy.sparse import coo_array, diags_array
        from scipy.sparse.linalg import cg

        now, radii = self._softened(prices, cap), self.gaps.copy()
        for _ in range(steps):
            excess = now.loads - cap
            free = np.flatnonzero((now.prices > 0) | (excess > 0))
            if np.abs(excess[free]).max(initial=0) <= slack:
                break
            leads = now.shares.argmax(axis=0)
            flows = now.shares * now.shares.max(axis=0)
            flows[leads, np.arange(len(leads))] = 0
            lines, rows = np.divmod(np.flatnonzero(flows > LEAST_SHARE), len(leads))
            ends = self.clusters[lines, rows], self.clusters[leads[rows], rows]
            links = coo_array(
                (flows[lines, rows] / self.softness[rows], ends), (self.k, self.k)
            ).tocsr()
            links = links + links.T
            diagonal = links.sum(axis=1) + (np.abs(excess) + 0.1 * slack) / radii
            # Scaled to a unit diagonal, since clusters' costs may differ by many powers of ten.
            scales = diags_array(diagonal[free] ** -0.5)
            system = diags_array(np.ones(len(free))) - scales @ links[free][:, free] @ scales
            step = np.zeros(self.k)
            step[free] = scales @ cg(system, scales @ excess[free], rtol=0.02, maxiter=200)[0]
            for backtrack in range(BACKTRACKS):
                trial = self._softened(np.maximum(now.prices + step / 4**backtrack, 0), cap)
                if trial.dual >= now.dual:
                    now = trial
                    break
            radii *= 4.0 ** (1 - 2 * backtrack)
        return now.prices

    def pushed(self, prices: np.ndarray, cap: int, phases: int) -> np.ndarray:
        """Each row's line, once what overflows is passed along the cheapest chains to some room."""
        lines, prices, overflows = self.choices(prices), prices.copy(), [np.inf] * STALLED_PHASES
        for _ in range(phases):
            labels = self.labels(lines)
            excess = np.bincount(labels, minlength=self.k) - cap
            overflows.append(overflow := excess.clip(0).sum())
            if not overflow or overflow > max(self.k, 0.8 * overflows[-1 - STALLED_PHASES]):
                break
            margins = self.costs + prices.take(self.clusters)
            margins -= np.take_along_axis(margins, lines[None], 0)
            lengths, onward = self._chains(labels, margins, excess)
            flows = np.maximum(excess, 0) * (onward >= 0)
            if not flows.any():
                break
            passing = flows.copy()
            while passing.any():
                passing = np.bincount(onward.clip(0), passing, self.k).astype(int) * (onward >= 0)
                flows += passing
            options, rows = np.nonzero(self.clusters == np.where(flows > 0, onward, -1)[labels])
            leaving = lowest_by_label(labels[rows], margins[options, rows], flows)
            lines[rows[leaving]] = options[leaving]
            prices += np.minimum(lengths, lengths[flows > 0].max())
        return lines

    def _chains(
        self, labels: np.ndarray, margins: np.ndarray, excess: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each cluster, the cost of the cheapest chain of moves to room, and its next link."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        is_move = (self.clusters != labels) & (excess >= 0).take(labels)
        codes, costs = (self.clusters * np.int64(self.k) + labels)[is_move], margins[is_move]
        links, places = (
            np.unique(codes, return_inverse=True)
            if self.k**2 > len(codes)
            else (np.arange(self.k**2), codes)
        )
        lowest = np.full(len(links), np.inf)
        np.minimum.at(lowest, places, costs)
        links, lowest = links[lowest < np.inf], lowest[lowest < np.inf]
        ends = tuple(end.astype(np.int32) for end in np.divmod(links, self.k))
        # Each link costs a little, which keeps chains short.
        graph = csr_array((lowest.clip(0) + 0.01 * self.gaps[ends[1]], ends), (self.k, self.k))
        return dijkstra(graph, True, np.flatnonzero(excess < 0), True, min_only=True)[:2]
