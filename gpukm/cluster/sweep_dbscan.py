"""DBSCAN, in one sweep over tiles of pairs that keeps few of them.

A tile is two sets of rows, or one with itself. It is narrowed to the rows that could be in reach of
the other side, and split while it holds too many pairs. Pairs of core rows that are already joined
change nothing and are left out, which keeps a large `eps` quick.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpukm.backends.metric import RIGHT_ANGLE
from gpukm.backends.protocol import Block
from gpukm.cluster.grid_dbscan import NOISE
from gpukm.datasets.passes import distances_to

Pairs = tuple[np.ndarray, np.ndarray]
Tile = tuple[np.ndarray, np.ndarray | None]  # None: the first set with itself

VIEW_COLUMNS = 8
PAIRS_PER_ROW = 64
FEWEST_PAIRS = 2**16
MOST_PAIRS = 2**22
FIRST_SAMPLE = 32
JOINS_PER_ROW = 24
CENTER_VALUES = 2**24
# Pairs with a row that is not yet core wait for the end. With more, the sweep is made again.
MOST_WAITING = 2**24


class _Sweep:
    def __init__(self, rows: Block, eps: float) -> None:
        self.rows, self.reach = rows, rows.metric.squared(eps)
        self.side = max(2, min(rows.pair_tile, CENTER_VALUES // rows.d))
        self.view = self._view()
        radius = self.reach if rows.metric.power == 1 else self.reach**0.5
        self.radius = radius + 1e-9 * (radius + np.abs(self.view).max())
        self.members = np.arange(rows.n, dtype=np.int32 if rows.n < 2**31 else np.int64)
        if self.reach < RIGHT_ANGLE:
            self.members = np.delete(self.members, rows.zero_norm())

    def _view(self) -> np.ndarray:
        """A few coordinates, none of which puts two rows farther apart than they are."""
        rows = self.rows
        if len(rows.zero_norm()) and self.reach >= RIGHT_ANGLE:
            return np.zeros((1, rows.n))
        if rows.d <= VIEW_COLUMNS:
            return np.ascontiguousarray(rows.take(np.arange(rows.n)).T)
        count = VIEW_COLUMNS if rows.n > self.side else 1
        pivots = rows.take(np.random.default_rng(0).integers(rows.n, size=count))
        distances = np.array([distances_to(rows, pivot[None])[1] for pivot in pivots])
        return distances if rows.metric.power == 1 else np.sqrt(distances)

    def pairs(
        self, quiet_among: Callable[[np.ndarray], np.ndarray], clusters: "_Clusters | None" = None
    ) -> Iterator[Pairs]:
        """Each pair in reach, once, but perhaps not those of rows that `quiet_among` marks."""
        tiles: list[Tile] = [(self.members, None)]
        while tiles:
            first, second = tiles.pop()
            if second is not None and len(first) and len(second):
                first = self._near(first, second)
                second = self._near(second, first) if len(first) else first
            others = first if second is None else second
            if not len(first) or not len(others):
                continue
            parts = self._without_quiet(first, second, quiet_among)
            if parts is None and max(len(first), len(others)) <= self.side:
                if found := self._found(first, others, PAIRS_PER_ROW * (len(first) + len(others))):
                    kept = found[0] < found[1] if second is None else slice(None)
                    yield first.take(found[0][kept]), others.take(found[1][kept])
                    continue
                if clusters:
                    self._probe(first, others, clusters)
                    parts = self._without_quiet(first, second, quiet_among)
            tiles += reversed(parts or self._split(first, second))

    def _probe(self, first: np.ndarray, others: np.ndarray, clusters: "_Clusters") -> None:
        """In a dense tile, a few sampled rows are enough to show most rows core and join them."""
        sample = np.random.default_rng(0).permutation(others)
        wanted = (1.5 * clusters.min_samples + 8) * len(first)
        count, most = min(FIRST_SAMPLE, len(others)), int(3 * wanted)
        if most > 2 * MOST_PAIRS:
            return
        found = self._found(first, sample[:count], most)
        if found and len(found[0]) < wanted:
            count = int(count * wanted / (len(found[0]) + 1))
            found = self._found(first, sample[:count], most) if 2 * count < len(others) else None
        if found:
            clusters.take_sample(first, found[0], sample.take(found[1]))

    def _near(self, ids: np.ndarray, others: np.ndarray) -> np.ndarray:
        for axis in self.view:
            own, theirs = axis.take(ids), axis.take(others)
            ids = ids[(own >= theirs.min() - self.radius) & (own <= theirs.max() + self.radius)]
        return ids

    def _without_quiet(
        self, first: np.ndarray, second: np.ndarray | None, quiet_among: Callable
    ) -> list[Tile] | None:
        if second is None:
            quiet = quiet_among(first)
            return (
                [(first[~quiet], None), (first[~quiet], first[quiet])]
                if quiet.mean() > 0.7
                else None
            )
        own, theirs = np.split(quiet_among(np.append(first, second)), [len(first)])
        if own.mean() * theirs.mean() <= 0.5:
            return None
        return [(first[~own], second), (first[own], second[~theirs])]

    def _found(self, first: np.ndarray, others: np.ndarray, most: int) -> Pairs | None:
        """As indices in the two."""
        centers, most = self.rows.as_centers(others), min(max(most, FEWEST_PAIRS), MOST_PAIRS)
        return self.rows.subset(first, None).range_search(centers, self.reach, most)

    def _split(self, first: np.ndarray, second: np.ndarray | None) -> list[Tile]:
        if second is not None and len(second) > len(first):
            first, second = second, first
        widest = np.ptp(self.view[:, first[:: len(first) // 256 + 1]], axis=1).argmax()
        order = self.view[widest].take(first).argpartition(len(first) // 2)
        low, high = np.split(first[order], [len(first) // 2])
        if second is None:
            return [(low, None), (high, None), (low, high)]
        return [(low, second), (high, second)]


class _Clusters:
    """Core rows, joined in trees whose roots are their lowest rows."""

    def __init__(self, weights: np.ndarray, min_samples: int) -> None:
        self.weights, self.min_samples = weights, min_samples
        self.totals, self.parents = weights.copy(), np.arange(len(weights))
        self.is_core = self.totals >= min_samples
        self._indices = np.empty(len(weights), np.intp)

    def count(self, first: np.ndarray, second: np.ndarray) -> None:
        for own, other in ((first, second), (second, first)):
            np.add.at(self.totals, own, self.weights.take(other))
        for own in (first, second):
            self.is_core[own[self.totals.take(own) >= self.min_samples]] = True

    def take_sample(self, ids: np.ndarray, indices: np.ndarray, neighbors: np.ndarray) -> None:
        """Takes in pairs that may come again, and so must not be counted."""
        totals = np.bincount(indices, self.weights.take(neighbors), len(ids))
        self.is_core[ids[totals >= self.min_samples]] = True
        some = slice(None, None, len(indices) // (JOINS_PER_ROW * len(ids)) + 1)
        self.join(ids.take(indices[some]), neighbors[some])

    def roots(self, ids: np.ndarray) -> np.ndarray:
        roots = self.parents.take(ids)
        behind = stale = np.flatnonzero(self.parents.take(roots) != roots)
        while len(behind):  # each step also halves the path for later
            own = roots[behind]
            roots[behind] = self.parents[own] = self.parents[self.parents[own]]
            behind = behind[self.parents.take(roots[behind]) != roots[behind]]
        self.parents[ids[stale]] = roots[stale]
        return roots

    def largest_among(self, ids: np.ndarray) -> np.ndarray:
        """Marks the core rows of the cluster that has most of these rows, if any has over half."""
        roots = self.roots(ids)
        return (roots == np.partition(roots, len(roots) // 2)[len(roots) // 2]) & self.is_core[ids]

    def join(self, first: np.ndarray, second: np.ndarray) -> Pairs:
        """Joins the pairs of core rows, and returns the others."""
        if len(first) > FEWEST_PAIRS // 4:  # a few pairs usually make most of the rest needless
            self.join(first[::8], second[::8])
        are_core = self.is_core.take(first) & self.is_core.take(second)
        ends = np.array([self.roots(first[are_core]), self.roots(second[are_core])])
        ends = ends.compress(ends[0] != ends[1], axis=1)
        if ends.size:
            self._indices[ends.ravel()] = order = np.arange(ends.size)  # quicker than np.unique
            nodes = np.sort(ends.ravel()[self._indices.take(ends.ravel()) == order])
            self._indices[nodes] = np.arange(len(nodes))
            links = np.ones(ends.shape[1], bool), tuple(self._indices.take(ends))
            pieces = connected_components(coo_array(links, (len(nodes),) * 2), directed=False)[1]
            self.parents[nodes] = nodes[np.unique(pieces, return_index=True)[1]][pieces]
        return first[~are_core], second[~are_core]


def sweep_dbscan(rows: Block, eps: float, min_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels as scikit-learn ids them, and whether each row is core."""
    sweep = _Sweep(rows, eps)
    clusters = _Clusters(np.ones(rows.n) if rows.weights is None else rows.weights, min_samples)
    waiting: list[Pairs] = []
    is_core, is_whole, room = clusters.is_core, True, MOST_WAITING // 8
    for pairs in sweep.pairs(clusters.largest_among, clusters):
        clusters.count(*pairs)
        unsettled = clusters.join(*pairs)
        if not is_whole:
            continue
        waiting.append(unsettled)
        if (room := room - len(unsettled[0])) < 0:
            waiting = [own for own in itertools.starmap(clusters.join, waiting) if len(own[0])]
            left = sum(len(own[0]) for own in waiting)
            is_whole, room = left < MOST_WAITING // 2, max(left, MOST_WAITING // 8)
    for pairs in waiting if is_whole else sweep.pairs(clusters.largest_among, clusters):
        clusters.join(*pairs)

    # A border row goes to the first cluster that reaches it.
    roots = np.where(is_core, clusters.roots(np.arange(rows.n)), rows.n)
    for first, second in waiting if is_whole else sweep.pairs(is_core.take):
        for border, core in ((first, second), (second, first)):
            kept = is_core.take(core) & ~is_core.take(border)
            np.minimum.at(roots, border[kept], roots[core[kept]])
    ids = np.append(np.cumsum(roots == np.arange(rows.n)) - 1, NOISE)
    return ids.astype(np.int32)[roots], is_core
