"""Matches distinct colours to a palette, plainly or for dithering."""

from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.pixels import MIX_LEVELS, Diffusion, Mix, to_rgba
from gpukm.backends.protocol import Backend
from gpukm.color.spaces import to_points

NEIGHBOURS = 6
# How much a mixture's grain counts against it, beyond that of mixing with a close neighbour.
GRAIN = 0.25
# Dithering works in quarter levels.
STEPS_PER_LEVEL = 4


class Colors(NamedTuple):
    """Distinct colours, from clear to opaque, and their points in `space`."""

    rgba: np.ndarray
    counts: np.ndarray
    points: np.ndarray
    space: str

    def points_of(self, palette: np.ndarray) -> np.ndarray:
        return to_points(palette, self.space, self.points.shape[1] == 4)


def as_colors(codes: np.ndarray, counts: np.ndarray, space: str, palette: np.ndarray) -> Colors:
    """`palette` has any entries that are known already, since their alpha matters too."""
    rgba = to_rgba(codes)
    has_alpha = bool(rgba[0, 3] < 255 or (palette[:, 3] < 255).any())
    return Colors(rgba, counts, to_points(rgba, space, has_alpha), space)


def nearest_entries(backend: Backend, colors: Colors, palette: np.ndarray) -> np.ndarray:
    """Each colour's nearest entry. Opaque colours keep to opaque entries, if there are any."""
    entries, opaque = colors.points_of(palette), np.flatnonzero(palette[:, 3] == 255)

    def nearest(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
        if not len(points):
            return np.empty(0, np.int32)
        return backend.to_host(backend.load(points, None, EUCLIDEAN).nearest(centers))

    if len(opaque) in (0, len(palette)):
        return nearest(colors.points, entries)
    split = int(np.searchsorted(colors.rgba[:, 3], 255))
    lower, upper = colors.points[:split], colors.points[split:]
    return np.concatenate([nearest(lower, entries), opaque[nearest(upper, entries[opaque])]])


def squared_errors(colors: Colors, palette: np.ndarray, labels: np.ndarray) -> np.ndarray:
    gaps = colors.points - colors.points_of(palette).take(labels, axis=0)
    return np.square(gaps, out=gaps) @ np.ones(gaps.shape[1], np.float32)


def _neighbours(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each entry's nearest few, itself included, and their numbers."""
    from scipy.spatial import KDTree

    return KDTree(entries).query(entries, range(1, min(NEIGHBOURS + 1, len(entries)) + 1))


def ordered_mix(colors: Colors, palette: np.ndarray, labels: np.ndarray) -> Mix:
    """For each colour, the neighbour of its entry that mixes with that entry to match it best."""
    entries = colors.points_of(palette)
    distances, neighbours = _neighbours(entries)
    usual = 2 * np.square(distances[:, :2].max(axis=1))[labels]
    gaps, is_opaque = colors.points - entries[labels], colors.rgba[:, 3] == 255
    second, best_share, best_gain = labels.copy(), np.zeros(len(labels)), np.zeros(len(labels))
    for others in neighbours.T:
        steps = entries[others] - entries
        lengths = np.maximum(np.square(steps).sum(axis=1), 1e-9)[labels]
        along = np.einsum("ij,ij->i", gaps, steps[labels]) / lengths
        share = along.clip(0, 1)
        grain = GRAIN * (1 - share) * np.maximum(lengths - usual, 0)
        gain = share * (lengths * (2 * along - share) - grain)
        is_better = (gain > best_gain) & ~(is_opaque & (palette[others, 3] < 255)[labels])
        second[is_better] = others[labels[is_better]]
        best_share[is_better], best_gain[is_better] = share[is_better], gain[is_better]
    return Mix(labels, second, np.rint(best_share * MIX_LEVELS).astype(np.uint8))


def diffusion(colors: Colors, palette: np.ndarray, labels: np.ndarray) -> Diffusion:
    def in_steps(points: np.ndarray) -> np.ndarray:
        padded = np.pad(points, [(0, 0), (0, 4 - points.shape[1])])
        return np.rint(padded * STEPS_PER_LEVEL).astype(np.int16)

    entries = colors.points_of(palette)
    is_exact = (colors.rgba == palette[labels]).all(axis=1) | (colors.rgba[:, 3] == 0)
    # Error that no nearby entry could pay back would only smear, or burst out as a stray dot.
    reach = np.minimum(_neighbours(entries)[0][:, :4].max(axis=1), 255) * STEPS_PER_LEVEL
    return Diffusion(
        in_steps(colors.points),
        np.where(is_exact, labels, -1).astype(np.int32),
        in_steps(entries),
        (palette[:, 3] == 255).astype(np.int32),
        np.ceil(reach).astype(np.int32),
    )
