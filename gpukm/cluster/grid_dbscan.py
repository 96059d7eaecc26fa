"""DBSCAN on a grid of cells (Gunawan, 2013; Gan and Tao, 2015), on the host.

The points of a cell are all neighbours. So a heavy cell is all core, the core points of a cell
share a cluster, and one pair in reach joins two cells.
"""

from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpukm.backends.numpy.threads import CORES, map_tiles
from gpukm.cluster.grid import MARGIN, STEPS_PER_CELL, Grid, Pairs, Space, expanded, run_starts

NOISE = -1
TILE = 2**15
# Where a point's cell holds more than this many, bounds settle most points for less than counting.
CROWDED = 4
# Two cells with more pairs than this are compared through a k-d tree.
TREE_PAIRS = 2**16


def _core_points(grid: Grid, weights: np.ndarray | None, min_samples: int) -> Pairs:
    """Whether each point is core, and whether it is known to have no core neighbour."""
    starts = run_starts(grid.keys // STEPS_PER_CELL)
    sizes = np.diff(starts, append=len(grid.keys))
    is_heavy = (sizes if weights is None else np.add.reduceat(weights, starts)) >= min_samples
    is_core, crowds = is_heavy.repeat(sizes), sizes.repeat(sizes)
    unsure, is_alone = np.flatnonzero(~is_core), np.zeros(len(is_core), bool)
    running = np.arange(len(is_core) + 1.0) if weights is None else np.append(0, weights.cumsum())
    error = 0 if weights is None else 1e-9 * running[-1]

    def bound(points: np.ndarray, is_sure: bool) -> np.ndarray:
        totals = np.zeros(len(points))
        for offset in grid.offsets if len(points) else ():
            kept, lows, highs = grid.ranges(points, offset, grid.keys, is_sure)
            totals[kept] += running.take(highs) - running.take(lows)
        return totals

    def settle(tile: slice) -> None:
        points = unsure[tile]
        if crowds.take(points).mean() > CROWDED:
            is_core[points] = found = bound(points, is_sure=True) >= min_samples + error
            points = points[~found]
            points = points[bound(points, is_sure=False) >= min_samples - error]
        totals = np.zeros(len(points))
        for offset in grid.offsets:
            if not len(points):
                break
            kept, lows, highs = grid.ranges(points, offset, grid.keys)
            queries = points.take(kept)
            for owners, others in expanded(lows, highs):
                near = grid.space.within(queries.take(owners), grid.space, others)
                counts = np.bincount(
                    owners - owners[0], near if weights is None else near * weights.take(others)
                )
                totals[kept[owners[0] : owners[-1] + 1]] += counts
            is_core[points] = found = totals >= min_samples
            points, totals = points[~found], totals[~found]
        if weights is None:
            is_alone[points] = totals == 1

    map_tiles(settle, len(unsure), TILE)
    return is_core, is_alone


class _Cells:
    """The cells that hold core points, and the clusters that they have been joined into so far."""

    def __init__(self, grid: Grid, core: np.ndarray) -> None:
        self.grid, self.space = grid, grid.space.taken(core)
        keys = grid.keys.take(core) // STEPS_PER_CELL
        self.starts = run_starts(keys)
        self.keys, self.sizes = keys.take(self.starts), np.diff(self.starts, append=len(core))
        self.middles = self.starts + self.sizes // 2
        self.count = len(self.starts)
        self.clusters: np.ndarray = np.arange(
            self.count, dtype=np.int32 if self.count < 2**31 else np.int64
        )

    def apart(self, pairs: np.ndarray) -> np.ndarray:
        return pairs.compress(np.not_equal(*self.clusters.take(pairs)), axis=1)

    def join(self, pairs: np.ndarray) -> None:
        if pairs.size:
            links = np.ones(pairs.shape[1], bool), tuple(self.clusters.take(pairs))
            graph = coo_array(links, (self.count, self.count))
            self.count, merged = connected_components(graph, directed=False)
            self.clusters = merged.take(self.clusters)

    def join_by_samples(self, offset: tuple[int, ...]) -> np.ndarray:
        """Try one pair of points for each cell and each near it in that strip. Returns the pairs
        of cells that this leaves open."""
        span, length = self.grid.cells_along(offset), self.grid.length // STEPS_PER_CELL
        found: list[np.ndarray] = [np.empty((2, 0), np.intp)]
        left = found.copy()

        def search(tile: slice) -> None:
            ranks, along = np.divmod(self.keys[tile], length)
            bases = self.grid.bases(ranks, offset)
            cells = np.flatnonzero(bases >= 0)
            level = bases.take(cells) // STEPS_PER_CELL + along.take(cells)
            cells += tile.start
            lows = self.keys.searchsorted(level - span) if any(offset) else cells + 1
            for owners, others in expanded(lows, self.keys.searchsorted(level + span, "right")):
                pairs = self.apart(np.array([cells.take(owners), others]))
                first, second = self.middles.take(pairs)
                near = self.space.within(first, self.space, second)
                found.append(pairs.compress(near, axis=1))
                left.append(pairs.compress(~near & (self.sizes.take(pairs).sum(0) > 2), axis=1))

        map_tiles(search, len(self.keys), TILE)
        self.join(np.hstack(found))
        return self.apart(np.hstack(left))

    def join_by_all_points(self, pairs: np.ndarray) -> None:
        """Nearest boxes first, since the pairs that they join spare many of the others."""
        self.lows = np.minimum.reduceat(self.space.lines, self.starts, axis=1)
        self.highs = np.maximum.reduceat(self.space.lines, self.starts, axis=1)
        gaps = self._gaps(self.lows[:, pairs[0]], self.highs[:, pairs[0]], pairs[1])
        for is_chosen in gaps <= 0.25, (gaps > 0.25) & (gaps <= 1):
            chosen = self.apart(pairs[:, is_chosen])
            tiles = map_tiles(partial(self._touching, chosen), chosen.shape[1], TILE)
            self.join(chosen[:, np.concatenate([np.empty(0, bool), *tiles])])

    def _gaps(self, lows: np.ndarray, highs: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """From each box to a cell's box of points: at most 1 if they may hold neighbours."""
        gaps = np.maximum(lows - self.highs.take(cells, 1), self.lows.take(cells, 1) - highs)
        gaps /= self.space.radius * (1 + MARGIN) + self.space.error
        return self.space.raised(np.maximum(gaps, 0, out=gaps)).sum(axis=0)

    def _touching(self, cells: np.ndarray, tile: slice) -> np.ndarray:
        first, second = cells[:, tile]
        space, starts, ends = self.space, self.starts, self.starts + self.sizes
        found = np.zeros(len(first), bool)
        for pairs, points in expanded(starts[first], ends[first]):
            lines = space.lines.take(points, axis=1)
            is_near = self._gaps(lines, lines, second.take(pairs)) <= 1
            pairs, points = pairs[is_near], points[is_near]
            is_large = np.bincount(pairs).take(pairs) * self.sizes[second[pairs]] > TREE_PAIRS
            for pair in np.unique(pairs[is_large]):
                own, cell = points[pairs == pair], second[pair]
                found[pair] = self._reaches(own, np.arange(starts[cell], ends[cell]))
            pairs, points = pairs[~is_large], points[~is_large]
            for owners, others in expanded(starts[second[pairs]], ends[second[pairs]]):
                found[pairs[owners[space.within(points.take(owners), space, others)]]] = True
        return found

    def _reaches(self, first: np.ndarray, second: np.ndarray) -> bool:
        from scipy.spatial import KDTree

        space = self.space
        distinct, index = np.unique(space.lines[:, second].T, axis=0, return_index=True)
        limit = space.radius * (1 + MARGIN) + space.error
        nearest = KDTree(distinct).query(space.lines[:, first].T, 1, 0, space.power, limit)[1]
        is_found = nearest < len(index)
        return bool(space.within(first[is_found], space, second[index[nearest[is_found]]]).any())


def _label_borders(
    grid: Grid, core: np.ndarray, others: np.ndarray, cells: _Cells, labels: np.ndarray
) -> None:
    """Each of the `others` goes to the first cluster that reaches it."""
    keys, known = grid.keys.take(core), labels.take(core)

    def label(tile: slice) -> None:
        points = others[tile]
        lowest = np.full(len(points), cells.count, labels.dtype)
        for offset in grid.offsets:
            kept, lows, highs = grid.ranges(points, offset, keys)
            for owners, near in expanded(lows, highs):
                owners = kept.take(owners)
                better = np.flatnonzero(known.take(near) < lowest.take(owners))
                owners, near = owners.take(better), near.take(better)
                is_near = grid.space.within(points.take(owners), cells.space, near)
                np.minimum.at(lowest, owners[is_near], known.take(near[is_near]))
        labels[points] = np.where(lowest < cells.count, lowest, NOISE)

    map_tiles(label, len(others), min(TILE, max(TILE // 8, len(others) // 2 + 1)))


def grid_dbscan(
    space: Space, weights: np.ndarray | None, min_samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Labels as scikit-learn numbers them, and whether each row is core."""
    with CORES.borrow():
        grid = Grid(space)
        weights = None if weights is None else weights[grid.order]
        is_core, is_alone = _core_points(grid, weights, min_samples)
        labels = np.full(len(is_core), NOISE, np.int32)
        if len(core := np.flatnonzero(is_core)):
            cells = _Cells(grid, core)
            forward = [offset for offset in grid.offsets if offset >= (0,) * len(offset)]
            left = np.hstack([cells.join_by_samples(offset) for offset in forward])
            cells.join_by_all_points(cells.apart(left))
            firsts = np.full(cells.count, len(labels))
            lowest_rows = np.minimum.reduceat(grid.order.take(core), cells.starts)
            np.minimum.at(firsts, cells.clusters, lowest_rows)
            labels[core] = firsts.argsort().argsort().take(cells.clusters).repeat(cells.sizes)
            _label_borders(grid, core, np.flatnonzero(~(is_core | is_alone)), cells, labels)
    labels[grid.order], is_core[grid.order] = labels.copy(), is_core.copy()
    return labels, is_core
