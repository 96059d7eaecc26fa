"""Matches colours to palette entries: the nearest, an ordered mix, or by error diffusion.

Points are small integers, so float32 holds every score exactly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.pixels import (
    BUSY_SHARE,
    FLAT_SHARE,
    FULL_STRENGTH,
    MASKING,
    MIX_LEVELS,
    MOST_REACH,
    NEIGHBORS,
    OPAQUE,
    REACH_NEIGHBOR,
    Palette,
    Space,
    channels_of,
    to_points,
)

TILE_SCORES = 2**17  # few enough to stay in the cache
BARRED = 2.0**26  # more than any squared distance
# Images are diffused together, padded to one size, while that adds no more than this share.
MOST_PADDING = 0.35
MOST_GROUP_PIXELS = 2**21


class Entries:
    """A palette, ready for scoring."""

    def __init__(self, palette: Palette, space: Space | None) -> None:
        self.codes, self.usual_error = palette
        self.points = to_points(self.codes, space)
        self.is_opaque = self.codes >= OPAQUE
        barred = ~self.is_opaque * BARRED * self.is_opaque.any()
        rows = [-2 * self.points, np.square(self.points).sum(axis=0), barred]
        self.matrix = np.vstack(rows).astype(np.float32)  # scores the columns of `_augmented`

    def equal_to(self, codes: np.ndarray) -> np.ndarray:
        """For ascending codes, the first entry that equals each, or -1."""
        found = np.full(len(codes), -1, np.int32)
        own, first = np.unique(self.codes, return_index=True)
        places = codes.searchsorted(own).clip(max=len(codes) - 1)
        is_present = codes[places] == own
        found[places[is_present]] = first[is_present]
        return found

    def nearest(self, codes: np.ndarray, points: np.ndarray) -> np.ndarray:
        def label(tile: slice) -> np.ndarray:
            values = _augmented(codes[tile], points[:, tile]).T
            step = max(1, TILE_SCORES // len(self.codes))
            parts = (values[start : start + step] for start in range(0, len(values), step))
            return np.concatenate([(part @ self.matrix).argmin(axis=1) for part in parts])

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


def _augmented(codes: np.ndarray, points: np.ndarray) -> np.ndarray:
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


class Diffused(NamedTuple):
    """One image's part in error diffusion."""

    numbers: np.ndarray  # (frames, height, width): each pixel's distinct colour
    codes: np.ndarray
    points: np.ndarray
    fixed: np.ndarray  # the entry of each colour that is not dithered, or -1
    entries: Entries


def diffuse(images: list[Diffused], strength: int) -> list[np.ndarray]:
    """Floyd-Steinberg. Small images take their steps together, which shares Python's time."""
    results: dict[int, np.ndarray] = {}
    for group in _groups([image.numbers.shape for image in images]):
        results.update(
            zip(group, _diffuse_group([images[i] for i in group], strength), strict=True)
        )
    return [results[i] for i in range(len(images))]


def _groups(shapes: list[tuple[int, ...]]) -> Iterator[list[int]]:
    """The largest image left, with those that fit in its outline and waste least."""
    frames, heights, widths = np.array(shapes).T
    left = np.argsort(-heights * widths, kind="stable").tolist()
    while left:
        group = [left.pop(0)]
        for other in list(left):
            trial = [*group, other]
            padded = frames[trial].sum() * heights[trial].max() * widths[trial].max()
            real = (frames * heights * widths)[trial].sum()
            if padded <= min((1 + MOST_PADDING) * real, MOST_GROUP_PIXELS):
                group.append(left.pop(left.index(other)))
        yield group


def _shares(image: Diffused, strength: int, out: np.ndarray) -> None:
    """How much of the carried error each pixel accepts."""
    if not image.entries.usual_error:
        out[:] = strength
        return
    red, green, blue, alpha = channels_of(image.codes)
    lumas = ((2 * red + 5 * green + blue - 1020) * alpha // 255).astype(np.int16)
    activities = MASKING * np.arange(4 * 2040 + 1) // image.entries.usual_error
    shares = (FULL_STRENGTH - activities).clip(BUSY_SHARE, FLAT_SHARE) * strength // FULL_STRENGTH
    for numbers, frame in zip(image.numbers, out, strict=True):
        luma, activity = lumas[numbers], np.zeros(numbers.shape, np.int16)
        for values, total in ((luma, activity), (luma.T, activity.T)):
            steps = np.abs(values[1:] - values[:-1])
            total[1:] += steps
            total[:-1] += steps
        frame[:] = shares.astype(np.int16)[activity]


def _diffuse_group(images: list[Diffused], strength: int) -> list[np.ndarray]:
    frames = [len(image.numbers) for image in images]
    _, height, width = np.max([image.numbers.shape for image in images], axis=0).tolist()
    k = max(len(image.entries.codes) for image in images)
    numbers = np.zeros((sum(frames), height, width), np.int32)
    shares = np.zeros(numbers.shape, np.int16)
    matrices = np.zeros((len(images), 6, k), np.float32)
    matrices[:, 4] = 4 * BARRED
    entries = np.zeros((5, len(images), k), np.float32)
    # Colour 0 pads. Like every colour that is not dithered, it passes on no error.
    tables, views = [np.zeros((8, 1), np.float32)], []
    for i, image in enumerate(images):
        first, size = sum(frames[:i]), len(image.entries.codes)
        view = np.s_[first : first + frames[i], : image.numbers.shape[1], : image.numbers.shape[2]]
        np.add(image.numbers, sum(table.shape[1] for table in tables), out=numbers[view])
        _shares(image, strength, shares[view])
        views.append(view)
        rows = [_augmented(image.codes, image.points), image.fixed < 0, image.fixed.clip(min=0)]
        tables.append(np.vstack(rows, dtype=np.float32, casting="unsafe"))
        reach = np.sqrt(image.entries.neighbors()[1][:, REACH_NEIGHBOR]).clip(max=MOST_REACH)
        matrices[i, :, :size] = image.entries.matrix
        entries[:4, i, :size], entries[4, i, :size] = image.entries.points, np.floor(reach)
    biases = [image.entries.usual_error**2 * strength // FULL_STRENGTH for image in images]
    owners = np.repeat(np.arange(len(images)), frames)
    _sweep(numbers, shares, np.hstack(tables), matrices, entries, np.array(biases, "f4"), owners)
    return [numbers[view] for view in views]


def _sweep(
    numbers: np.ndarray,
    shares: np.ndarray,
    colors: np.ndarray,
    matrices: np.ndarray,
    entries: np.ndarray,
    biases: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Turn colour numbers into entries, in place. `owners` has each frame's image.

    Pixel (y, x) needs only pixels with a smaller x + 2y, so each such diagonal is one array step.
    """
    frames, height, width = numbers.shape
    k, longest = entries.shape[2], min(height, width // 2 + 1)
    matrix = matrices[owners] if len(matrices) > 1 else matrices
    entries, first_entries, bias = entries.reshape(5, -1), k * owners[:, None], biases[owners, None]
    numbers, shares = numbers.reshape(frames, -1), shares.reshape(frames, -1)
    # The last four diagonals, by line + 1. A missing neighbour's label points past the scores.
    errors = np.zeros((4, 4, frames, height + 1), np.float32)
    scores = np.zeros(frames * longest * k + 1, np.float32)
    labels = np.full((4, frames, height + 1), len(scores))
    score_rows, is_biased = k * np.arange(frames * longest), biases.any()
    stride = max(width - 2, 1)
    for step in range(width + 2 * (height - 1)):
        top, bottom = max(0, (step - width + 2) // 2), min(height - 1, step // 2) + 1
        now, last, earlier, earliest = step % 4, (step - 1) % 4, (step - 2) % 4, (step - 3) % 4
        errors[now, :, :, max(top - 1, 0) : top + 1] = 0  # lines that have just ended
        if top >= bottom:
            continue
        first, count = top * (width - 2) + step, bottom - top
        diagonal = slice(first, first + (count - 1) * stride + 1, stride)
        own, above = slice(top + 1, bottom + 1), slice(top, bottom)

        carried = 7 * errors[last, :, :, own]
        carried += 3 * errors[last, :, :, above]
        carried += 5 * errors[earlier, :, :, above]
        carried += errors[earliest, :, :, above]
        carried *= shares[:, diagonal] * np.float32(1 / (16 * FULL_STRENGTH))
        color = colors.take(numbers[:, diagonal], axis=1)
        value, is_dithered = color[:4], color[6]
        value += np.rint(carried, out=carried)

        table = scores[: frames * count * k].reshape(frames, count, k)
        np.matmul(color[:6].transpose(1, 2, 0), matrix, out=table)
        if is_biased:
            rows = score_rows[: frames * count].reshape(frames, count)
            near = np.array([labels[last, :, own], labels[earlier, :, above]]) + rows
            scores.put(near, scores.take(near, mode="clip") - bias, mode="clip")
        chosen = table.argmin(axis=2)
        np.copyto(chosen, color[7], "unsafe", is_dithered == 0)

        entry = entries.take(chosen + first_entries, axis=1)
        limit = entry[4] * is_dithered
        value -= entry[:4]
        np.maximum(np.minimum(value, limit, out=value), -limit, out=errors[now, :, :, own])
        numbers[:, diagonal] = labels[now, :, own] = chosen
