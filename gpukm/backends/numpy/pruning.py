"""Keeps labels exact while centres move, comparing as few rows and centres as it can."""

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.prepared import PreparedRows
from gpukm.backends.numpy.search import Search, is_one_column, nearest, score_tile, tile_rows
from gpukm.backends.numpy.threads import map_tiles

# Below this many multiply-adds a pass, bounds cost more than they save.
PRUNING_WORK = 2**22
# Bounds are tested on this many rows at a time.
BOUND_ROWS = 2**17
# Scoring only the centres that moved pays when the product dominates and enough stood still.
HEAVY_PRODUCT = 2**13
FEW_MOVED = 0.8


class Labelling:
    """Exact labels, with bounds on each row's distance to its own centre and to any other."""

    def __init__(
        self, tiles: DenseTiles, centers: np.ndarray, prepared: PreparedRows | None
    ) -> None:
        self.tiles, self.centers, self.prepared = tiles, centers, prepared
        self.labels, self.prunes = np.empty(tiles.n, np.int32), False
        if is_one_column(tiles):
            self.labels = nearest(tiles, centers)
            return
        self.upper, self.others = np.empty(tiles.n), np.empty(tiles.n)
        self.prunes = tiles.n * (len(centers) + 8) * (tiles.width + 24) > PRUNING_WORK
        bounds = (self.upper, self.others) if self.prunes else None
        Search(tiles, centers, prepared).label(None, self.labels, bounds)

    def follow(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Relabel for new centres. Returns the rows that changed, and their earlier labels."""
        has_moved = (centers != self.centers).any(axis=1)
        moved = np.flatnonzero(has_moved)
        previous, self.centers = self.centers, centers
        if not len(moved):
            return moved, self.labels[:0]
        if not self.prunes:
            before = self.labels.copy()
            if is_one_column(self.tiles):
                self.labels[:] = nearest(self.tiles, centers)
            else:
                Search(self.tiles, centers, self.prepared).label(None, self.labels)
            changed = (before != self.labels).nonzero()[0]
            return changed, before[changed]
        search, n = Search(self.tiles, centers, self.prepared), self.tiles.n
        is_heavy = len(centers) * self.tiles.width >= HEAVY_PRODUCT
        if is_heavy and len(moved) <= FEW_MOVED * len(centers):
            unsettled = self._unsettled_by_moved(search, moved, has_moved)
        else:
            unsettled = self._unsettled_by_drift(np.subtract(centers, previous, dtype=np.float64))
        before = self.labels.take(unsettled)
        everything = len(unsettled) > 0.6 * n  # cheaper than gathering most rows
        search.label(None if everything else unsettled, self.labels, (self.upper, self.others))
        changed = np.flatnonzero(before != self.labels.take(unsettled))
        return unsettled[changed], before[changed]

    def _unsettled_by_drift(self, steps: np.ndarray) -> np.ndarray:
        """Hamerly's test: by the triangle inequality, a wide enough lead cannot have been lost."""
        drift = np.sqrt(np.einsum("ij,ij->i", steps, steps)) * (1 + 1e-9)
        second, farthest = np.sort(np.append(drift, 0))[-2:]
        rivals = np.full(len(drift), farthest)  # the most that any other centre moved
        rivals[drift.argmax()] = second

        def test(tile: slice) -> np.ndarray:
            upper, others = self.upper[tile], self.others[tile]
            labels = self.labels[tile].astype(np.intp)
            upper += drift.take(labels, mode="wrap")
            others -= rivals.take(labels, mode="wrap")
            return np.flatnonzero(~(upper < others)) + tile.start

        return np.concatenate(map_tiles(test, self.tiles.n, BOUND_ROWS))

    def _unsettled_by_moved(
        self, search: Search, moved: np.ndarray, has_moved: np.ndarray
    ) -> np.ndarray:
        """Score the centres that moved; the old bounds still hold for the rest."""
        scorer = search.scorer.restricted(moved)

        def test(tile: slice) -> np.ndarray:
            found = score_tile(scorer, search.packed(tile))
            labels, upper, others = self.labels[tile], self.upper[tile], self.others[tile]
            own_moved = has_moved[labels]
            own_leads = moved[found.labels] == labels
            rivals = search.length(np.where(own_leads, found.others, found.lower))
            np.minimum(others, rivals, out=others)
            upper[own_moved] = np.where(own_leads, search.length(found.upper), np.inf)[own_moved]
            # A centre that stood still already beat all the others that stood still.
            return np.flatnonzero(~(upper < np.where(own_moved, others, rivals))) + tile.start

        return np.concatenate(
            map_tiles(test, self.tiles.n, tile_rows(len(moved), self.tiles.width))
        )
