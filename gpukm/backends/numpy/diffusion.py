"""Floyd-Steinberg in array steps. `Palette` in backends/pixels.py gives the rules.

Pixel (y, x) needs only pixels with a smaller x + 2y, so each such diagonal is one step. Lines are
the outermost axis of every array, so that a step works on contiguous memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukm.backends.numpy.entries import BARRED, OPAQUE_ROWS, Entries, augmented
from gpukm.backends.pixels import (
    BUSY_SHARE,
    FLAT_SHARE,
    FULL_STRENGTH,
    MASKING,
    MOST_REACH,
    OPAQUE,
    REACH_NEIGHBOR,
    channels_of,
)

# Images are diffused together, padded to one size, while that adds no more than this share.
MOST_PADDING = 0.35
MOST_GROUP_PIXELS = 2**21
# Which rows of `augmented` a step carries with alpha. 6 is padding, and is zero.
ALPHA_ROWS = [0, 1, 2, 3, 4, 5, 6, 6]


class Diffused(NamedTuple):
    """One image's part in error diffusion."""

    numbers: np.ndarray  # (frames, height, width): each pixel's distinct colour
    codes: np.ndarray
    points: np.ndarray
    fixed: np.ndarray  # the entry of each colour that is not dithered, or -1
    entries: Entries


def diffuse(images: list[Diffused], strength: int) -> list[np.ndarray]:
    """Each pixel's entry. Small images take their steps together, which shares Python's time."""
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
    """How much of the carried error each pixel accepts, or -1 if it is not dithered."""
    red, green, blue, alpha = channels_of(image.codes)
    lumas = ((2 * red + 5 * green + blue - 1020) * alpha // 255).astype(np.int16)
    shares = np.full(4 * 2040 + 1, FULL_STRENGTH)  # by activity
    if usual := image.entries.usual_error:
        shares = (shares - MASKING * np.arange(len(shares)) // usual).clip(BUSY_SHARE, FLAT_SHARE)
    shares = (shares * strength // FULL_STRENGTH).astype(np.int16)
    is_fixed = image.fixed >= 0
    for numbers, frame in zip(image.numbers, out, strict=True):
        luma, activity = lumas[numbers], np.zeros(numbers.shape, np.int16)
        for values, total in ((luma, activity), (luma.T, activity.T)):
            steps = np.abs(values[1:] - values[:-1])
            total[1:] += steps
            total[:-1] += steps
        frame[:] = np.where(is_fixed[numbers], -1, shares[activity])


class _Tables(NamedTuple):
    """float32 rows of one width, which `_sweep` looks up."""

    colors: np.ndarray  # by colour number
    entries: np.ndarray  # by image and entry
    reaches: np.ndarray  # the same
    matrices: np.ndarray  # (images, width, entries)


def _tables(images: list[Diffused]) -> _Tables:
    is_opaque = all(image.codes[0] >= OPAQUE and image.entries.is_opaque.all() for image in images)
    rows, k = OPAQUE_ROWS if is_opaque else ALPHA_ROWS, max(len(i.entries.codes) for i in images)
    colors = np.zeros((7, sum(len(image.codes) for image in images)), np.float32)
    entries, reaches, matrices = np.zeros((3, len(images), 7, k), np.float32)
    matrices[:, 4] = 4 * BARRED
    first = 0
    for i, (_, codes, points, fixed, own) in enumerate(images):
        size, last = len(own.codes), first + len(codes)
        colors[:6, first:last] = augmented(codes, points)
        # A colour that is not dithered sits on its entry, and so has no error to pass on.
        colors[:4, first + np.flatnonzero(fixed >= 0)] = own.points[:, fixed[fixed >= 0]]
        entries[i, :4, :size], matrices[i, :6, :size] = own.points, own.matrix
        reach = np.sqrt(own.neighbors()[1][:, REACH_NEIGHBOR]).astype(int)
        reaches[i, :4, :size] = reach.clip(max=MOST_REACH)
        first = last
    by_entry = (table[:, rows].mT.reshape(-1, len(rows)).copy() for table in (entries, reaches))
    return _Tables(colors[rows].T.copy(), *by_entry, matrices[:, rows].copy())  # type: ignore[call-arg]


def _diffuse_group(images: list[Diffused], strength: int) -> list[np.ndarray]:
    """Padding must pass on no error, so it has the colour of its image's first entry."""
    frames = [len(image.numbers) for image in images]
    _, height, width = np.max([image.numbers.shape for image in images], axis=0).tolist()
    numbers = np.empty((height, width, sum(frames)), np.int32)
    shares = np.full(numbers.shape, -1, np.int16)
    padded = [
        image._replace(
            codes=np.append(image.codes, image.entries.codes[0]),
            points=np.hstack([image.points, image.entries.points[:, :1]]),
            fixed=np.append(image.fixed, 0),
        )
        for image in images
    ]
    first_color, views = 0, []
    for i, image in enumerate(padded):
        own = slice(sum(frames[:i]), sum(frames[: i + 1]))
        box = np.s_[: image.numbers.shape[1], : image.numbers.shape[2], own]
        views.append(numbers[box].transpose(2, 0, 1))
        numbers[:, :, own] = first_color + len(image.codes) - 1
        np.add(image.numbers, first_color, out=views[-1])
        _shares(image, strength, shares[box].transpose(2, 0, 1))
        first_color += len(image.codes)
    biases = [image.entries.usual_error**2 * strength // FULL_STRENGTH for image in images]
    owners = np.repeat(np.arange(len(images)), frames)
    _sweep(numbers, shares, _tables(padded), np.array(biases, np.float32)[owners], owners)
    for image, view in zip(images, views, strict=True):
        fixed = image.fixed[image.numbers]  # two faint colours can share a point
        np.copyto(view, fixed, where=fixed >= 0)
    return views


def _sweep(
    numbers: np.ndarray, shares: np.ndarray, tables: _Tables, biases: np.ndarray, owners: np.ndarray
) -> None:
    """Turn colour numbers of shape (height, width, frames) into entries, in place.

    `biases` has each frame's lean toward its neighbours' entries, and `owners` its image.
    """
    height, width, frames = numbers.shape
    colors, entries, reaches, matrices = tables
    images, size, k = matrices.shape
    longest, stride = min(height, width // 2 + 1), max(width - 2, 1)
    matrices = matrices[owners] if images > 1 else matrices[0]
    numbers, shares = numbers.reshape(-1, frames), shares.reshape(-1, frames)
    factors = np.append(np.arange(FULL_STRENGTH + 1), 0) / (16 * FULL_STRENGTH)
    factors = factors.astype(np.float32).repeat(size).reshape(-1, size)
    # The last four diagonals, by line + 1. A missing neighbour's label points past the scores.
    errors = np.zeros((4, height + 1, frames, size), np.float32)
    scores = np.zeros(longest * frames * k + 1, np.float32)
    labels = np.full((4, height + 1, frames), len(scores))
    near = np.empty((2, longest, frames), np.intp)
    score_rows = k * np.arange(longest * frames).reshape(longest, frames)
    first_entries, leans = (np.tile(each, (longest, 1)) for each in (k * owners, biases))
    from_above = np.array([np.roll([0, 1, 5, 3], turn) for turn in range(4)], np.float32)
    is_biased = biases.any()
    for step in range(width + 2 * (height - 1)):
        top, bottom = max(0, (step - width + 2) // 2), min(height - 1, step // 2) + 1
        now, last = step % 4, (step - 1) % 4
        errors[now, max(top - 1, 0) : top + 1] = 0  # lines that have just ended
        if top >= bottom:
            continue
        first, count = top * (width - 2) + step, bottom - top
        diagonal = slice(first, first + (count - 1) * stride + 1, stride)
        own, above = slice(top + 1, bottom + 1), slice(top, bottom)

        share = shares[diagonal].astype(np.intp)
        value = 7 * errors[last, own]
        value += (from_above[now] @ errors[:, above].reshape(4, -1)).reshape(value.shape)
        value *= factors.take(share, axis=0)
        np.rint(value, out=value)
        value += colors.take(numbers[diagonal], axis=0)

        table = scores[: count * frames * k].reshape(count, frames, k)
        if images > 1:
            np.matmul(value.swapaxes(0, 1), matrices, out=table.swapaxes(0, 1))
        else:
            np.matmul(value.reshape(-1, size), matrices, out=table.reshape(-1, k))
        if is_biased:
            np.add(labels[last, own], score_rows[:count], out=near[0, :count])
            np.add(labels[now - 2, above], score_rows[:count], out=near[1, :count])
            lowered = scores.take(places := near[:, :count].copy(), mode="clip")
            lowered -= leans[:count] * (share >= 0)
            scores.put(places, lowered, mode="clip")
        numbers[diagonal] = chosen = table.argmin(axis=2, out=labels[now, own])

        chosen = chosen + first_entries[:count]
        value -= entries.take(chosen, axis=0)
        limit = reaches.take(chosen, axis=0)
        np.minimum(value, limit, out=value)
        np.maximum(value, np.negative(limit, out=limit), out=errors[now, own])
