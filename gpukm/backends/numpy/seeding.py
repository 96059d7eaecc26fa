"""D² for every row, draws from its prefix sum, and the choice of seeds among proposals."""

from typing import TYPE_CHECKING

import numpy as np

from gpukm.backends.numpy.distances import distance_tile
from gpukm.backends.numpy.search import Search, bound, tile_rows
from gpukm.backends.numpy.threads import map_tiles

if TYPE_CHECKING:
    from gpukm.backends.numpy.rows import NumpyRows

# The worst-case relative error allowed in a D²; the usual error is a thousandth of that.
TOLERANCE = 2.0**-7
# Proposals are tested this many at a time.
WINDOW = 64


class NumpyPotential:
    def __init__(self, rows: "NumpyRows") -> None:
        self._rows = rows
        self._nearest = np.full(rows.n, np.inf)
        self._prefix = np.cumsum(np.ones(rows.n) if rows.weights is None else rows.weights)

    def lower(self, seeds: np.ndarray) -> float:
        tiles = self._rows.tiles
        search = Search(tiles, self._rows.as_centers(seeds))
        scorer = tiles.scorer(search.centers)

        def lower_tile(tile: slice) -> np.ndarray:
            found = bound(scorer, scorer.pack(tiles.read(tile)))
            low, high = found.lower * np.float64(scorer.unit), found.upper * np.float64(scorer.unit)
            nearest = self._nearest[tile]
            precise = high - low < 2 * TOLERANCE * low
            np.minimum(nearest, (low + high) / 2, out=nearest, where=precise)
            return np.flatnonzero(~(precise | (low >= nearest))) + tile.start

        rough = np.concatenate(map_tiles(lower_tile, tiles.n, search.tile_rows))
        labels = np.empty(tiles.n, np.int32)
        search.label(rough, labels)
        direct = tiles.pair_distances(rough, search.centers, labels[rough])
        self._nearest[rough] = np.minimum(self._nearest[rough], direct)
        weights = self._rows.weights
        np.cumsum(self._nearest if weights is None else self._nearest * weights, out=self._prefix)
        return float(self._prefix[-1])

    def draw(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total = self._prefix[-1]
        targets = np.minimum(uniforms * total, np.nextafter(total, 0))
        drawn = np.searchsorted(self._prefix, targets, side="right")
        return drawn, self._nearest[drawn]

    def choose(
        self,
        proposals: np.ndarray,
        thresholds: np.ndarray,
        wanted: int,
        trials: int,
        witnesses: np.ndarray,
        witness_weights: np.ndarray,
    ) -> np.ndarray:
        count = len(proposals)
        targets = np.concatenate([proposals, witnesses])
        table, unit = self._distance_table(proposals, targets)
        nearest = (self._nearest[targets] / unit).astype(table.dtype)
        # Rounding to the table's type must not reject a proposal that nothing has come near.
        limits = np.minimum(thresholds / unit, np.nextafter(nearest[:count], 0)).astype(table.dtype)
        weights = (witness_weights / witness_weights.max(initial=1e-300)).astype(table.dtype)
        chosen: list[int] = []
        position = 0
        while len(chosen) < wanted:
            accepted: list[int] = []
            while len(accepted) < trials and position < count:
                window = slice(position, min(position + WINDOW, count))
                passing = (nearest[window] > limits[window]).nonzero()[0]
                accepted += [position + p for p in passing[: trials - len(accepted)].tolist()]
                position = accepted[-1] + 1 if len(accepted) == trials else window.stop
            if len(accepted) < trials:
                break
            best = accepted[0]
            if trials > 1:
                after = table[accepted, count:]
                np.minimum(after, nearest[count:], out=after)
                best = accepted[(after @ weights).argmin()]
            np.minimum(nearest, table[best], out=nearest)
            chosen.append(best)
        return proposals[chosen]

    def _distance_table(
        self, proposals: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Squared distances of shape (proposals, targets), and their unit."""
        tiles, centers = self._rows.tiles, self._rows.as_centers(proposals)
        scorer = tiles.scorer(centers)
        nearest = self._nearest[targets] / scorer.unit
        if nearest.max() > 1e30 or nearest[: len(proposals)].min() < 1e-30:
            scorer = tiles.scorer(centers, np.float64)
        scorer.by_center = True
        table: np.ndarray = np.empty((len(proposals), len(targets)), scorer.dtype)

        def fill(tile: slice) -> None:
            table[:, tile] = distance_tile(tiles, targets[tile], centers, scorer, TOLERANCE).T

        map_tiles(fill, len(targets), tile_rows(len(proposals), tiles.width) // 2)
        return table, scorer.unit
