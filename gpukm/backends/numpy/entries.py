"""Matches colours to palette entries: the nearest, or an ordered mix of two.

Points are small integers, so float32 holds every score exactly.
"""

import numpy as np

from gpukm.backends.numpy.threads import CORES, map_tiles
from gpukm.backends.pixels import (
    FULL_STRENGTH,
    MIX_LEVELS,
    NEIGHBORS,
    OPAQUE,
    Palette,
    Space,
    to_points,
)

TILE_SCORES = 2**17  # few enough to stay in the cache
BARRED = 2.0**26  # more than any squared distance
OPAQUE_ROWS = [0, 1, 2, 4]  # of `augmented`: all that count when every entry is opaque


class Entries:
    """A palette, ready for scoring."""

    def __init__(self, palette: Palette, space: Space | None) -> None:
        self.codes, self.usual_error = palette
        self.points = to_points(self.codes, space)
        self.is_opaque = self.codes >= OPAQUE
        barred = ~self.is_opaque * BARRED * self.is_opaque.any()
        rows = [-2 * self.points, np.square(self.points).sum(axis=0), barred]
        self.matrix = np.vstack(rows).astype(np.float32)  # scores the columns of `augmented`

    def equal_to(self, codes: np.ndarray) -> np.ndarray:
        """For ascending codes, the first entry that equals each, or -1."""
        found = np.full(len(codes), -1, np.int32)
        own, first = np.unique(self.codes, return_index=True)
        places = codes.searchsorted(own).clip(max=len(codes) - 1)
        is_present = codes[places] == own
        found[places[is_present]] = first[is_present]
        return found

    def nearest(self, codes: np.ndarray, points: np.ndarray) -> np.ndarray:
        rows = OPAQUE_ROWS if self.is_opaque.all() else slice(None)
        matrix = self.matrix[rows]

        def label(tile: slice) -> np.ndarray:
            values = augmented(codes[tile], points[:, tile])[rows].T
            step = max(1, TILE_SCORES // len(self.codes))
            parts = (values[start : start + step] for start in range(0, len(values), step))
            return np.concatenate([(part @ matrix).argmin(axis=1) for part in parts])

        with CORES.borrow():  # also called while a GPU is the backend
            return np.concatenate(map_tiles(label, len(codes), 2**16))

    def neighbors(self) -> tuple[np.ndarray, np.ndarray]:
        """The nearest entries to each, itself included, and their squared distances.

        A short palette repeats its farthest.
        """
        k, points = len(self.codes), self.points.astype(np.float64)
        lengths = np.square(points).sum(axis=0)
        wanted = np.arange(NEIGHBORS + 1).clip(max=k - 1)

        def nearest_few(tile: slice) -> np.ndarray:
            keys = points[:, tile].T @ (-2 * k * points)
            keys += k * lengths + np.arange(k)
            keys.partition(wanted[-1], axis=1)
            return np.sort(keys[:, : wanted[-1] + 1])[:, wanted] + k * lengths[tile, None]

        keys = np.concatenate(map_tiles(nearest_few, k, TILE_SCORES // k)).astype(np.int64)
        return keys % k, keys // k


def augmented(codes: np.ndarray, points: np.ndarray) -> np.ndarray:
    values = np.empty((6, len(codes)), np.float32)
    values[:4], values[4], values[5] = points, 1, codes >= OPAQUE
    return values


def ordered_mix(
    codes: np.ndarray, points: np.ndarray, labels: np.ndarray, entries: Entries, strength: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each colour, the best entry to mix with its own, and how many of 64 pixels get that.

    A mixture's grain counts against it by a quarter, beyond that of mixing with a close neighbour.
    """
    neighbors, distances = entries.neighbors()
    gaps = points - entries.points.take(labels, axis=1)
    second, best_level, best_gain = labels.copy(), *np.zeros((2, len(labels)), np.int64)
    for others, lengths in zip(neighbors.T[1:], distances.T[1:], strict=True):
        steps = (entries.points[:, others] - entries.points).take(labels, axis=1)
        grain = np.maximum(lengths - 2 * distances[:, 1], 0)[labels]
        length, along = np.maximum(lengths, 1)[labels], (gaps * steps).sum(axis=0, dtype=np.int64)
        level = ((2 * MIX_LEVELS * along + length) // (2 * length)).clip(0, MIX_LEVELS)
        gain = level * (8 * MIX_LEVELS * along - 4 * level * length - (MIX_LEVELS - level) * grain)
        is_allowed = (codes != 0) & ((codes < OPAQUE) | entries.is_opaque[others][labels])
        better = np.flatnonzero((gain > best_gain) & is_allowed)
        second[better] = others[labels[better]]
        best_level[better], best_gain[better] = level[better], gain[better]
    return second, (best_level * strength // FULL_STRENGTH).astype(np.uint8)
