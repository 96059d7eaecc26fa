"""Learns a palette from weighted colours."""

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.pixels import to_codes, to_rgba
from gpukm.backends.protocol import Backend
from gpukm.color.mapping import Colors, nearest_entries, squared_errors
from gpukm.color.pooling import pooled
from gpukm.color.spaces import to_colors
from gpukm.kmeans import local_search, seeding
from gpukm.kmeans.lloyd import Lloyd
from gpukm.kmeans.monitor import Monitor

# Colours are pooled in cells until about this many are left for each entry, or the least in all.
CELLS_PER_ENTRY, FEWEST_CELLS = 16, 2048
# A short search, with quick trials: many moves help more than well-polished ones.
ITERATIONS, PATIENCE, TRIAL_GAIN = 20, 2, 1e-2
# A pinned colour outweighs all the pixels by this much, so a centre stays on it.
PINNING = 1000
CLEAR = np.zeros((1, 4), np.uint8)


def learn(
    backend: Backend, colors: Colors, size: int, pinned: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An RGBA palette that starts with `pinned`, and each colour's nearest entry in it."""
    needs_clear = colors.rgba[0, 3] == 0 and not (pinned[:, 3] == 0).any()
    fixed = np.concatenate([pinned, CLEAR]) if needs_clear else pinned
    needs_opaque = colors.rgba[-1, 3] == 255 and not (pinned[:, 3] == 255).any()
    if len(fixed) + needs_opaque > size:
        raise ValueError(
            f"n_colors is {size}, but the pinned, clear and opaque colours need "
            f"{len(fixed) + needs_opaque} entries."
        )
    free = colors.rgba[:0]
    if len(colors.rgba) <= size:
        free = _not_among(colors.rgba, fixed)
    if len(colors.rgba) > size or len(fixed) + len(free) > size:
        free = _trained(backend, colors, size, fixed, rng)
    for attempts_left in range(8, -1, -1):
        palette = np.concatenate([fixed, _in_order(_not_among(free, fixed))])
        labels = nearest_entries(backend, colors, palette)
        is_used = np.bincount(labels, minlength=len(palette)) > 0
        is_used[: len(fixed)] = True
        spare = size - is_used.sum()
        errors = squared_errors(colors, palette, labels) * colors.counts if spare else np.zeros(1)
        if not errors.any() or not attempts_left:
            break
        # Rounding can merge entries or strand them. Those go to the colours that are served worst.
        worst = np.argsort(-errors, kind="stable")[: min(spare, np.count_nonzero(errors))]
        free = np.concatenate([palette[is_used][len(fixed) :], colors.rgba[worst]])
    return palette[is_used], (np.cumsum(is_used) - 1)[labels]


def _trained(
    backend: Backend, colors: Colors, size: int, fixed: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """k-means centres as colours, less those that stand for `fixed` ones."""
    points, weights, is_opaque = pooled(colors, max(CELLS_PER_ENTRY * size, FEWEST_CELLS))
    anchors, size = colors.points_of(fixed), min(size, len(points) + len(fixed))
    all_weights = np.append(weights, np.full(len(fixed), PINNING * weights.sum()))
    rows = backend.load(np.concatenate([points, anchors]), all_weights, EUCLIDEAN)
    seeds = rows.take(seeding.d2_seeds(rows, size, 1, rng)).astype(np.float32)
    found = local_search.search(
        Lloyd(rows, Monitor()), seeds, ITERATIONS, PATIENCE, rng, TRIAL_GAIN
    )
    palette, labels = to_colors(found.centers, colors.space), backend.to_host(found.labels)

    is_free = np.ones(size, bool)
    for anchor in anchors:
        is_free[
            np.where(is_free, np.square(found.centers - anchor).sum(axis=1), np.inf).argmin()
        ] = False
    # An entry that mostly serves opaque pixels is opaque, and so is at least one.
    opaque = np.bincount(labels[: len(weights)], weights * is_opaque, size)
    palette[opaque > 0.25 * np.bincount(labels, all_weights, size), 3] = 255
    if opaque.any() and is_free.any() and not (fixed[:, 3] == 255).any():
        palette[np.where(is_free, opaque, -1).argmax(), 3] = 255
    return palette[is_free]


def _not_among(palette: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distinct colours of `palette` that `others` lacks."""
    if not len(palette):
        return palette
    return to_rgba(np.setdiff1d(to_codes(palette), to_codes(others) if len(others) else []))


def _in_order(palette: np.ndarray) -> np.ndarray:
    """By alpha, which keeps a PNG's list of alphas short, then from dark to light."""
    return palette[np.lexsort([palette[:, :3] @ [0.2126, 0.7152, 0.0722], palette[:, 3]])]
