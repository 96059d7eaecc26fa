"""A decoded image, and the canvas on which an animation's frames are put together."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

MOST_PIXELS = 500_000_000  # in all frames together
MOST_FRAMES = 50_000
ROUNDED = "rounding to 8 bits"
# What becomes of a frame's rectangle before the next is drawn, numbered as in APNG.
KEEP, CLEAR, RESTORE = range(3)


class Appearance(NamedTuple):
    """What must travel with the pixels for them to look the same."""

    icc_profile: bytes | None = None  # always an RGB one
    gamma: float | None = None
    chromaticity: tuple[float, ...] | None = None
    dpi: tuple[float, float] | None = None
    durations: tuple[float, ...] = ()  # of each frame, in milliseconds
    plays: int = 0  # 0 is for ever
    cicp: bytes | None = None  # ITU-T H.273: primaries, transfer, matrix and range
    light_levels: tuple[tuple[bytes, bytes], ...] = ()  # a high dynamic range PNG's chunks


class Picture(NamedTuple):
    frames: Any  # uint8, of shape (frames, height, width, channels)
    appearance: Appearance = Appearance()
    changes: tuple[str, ...] = ()  # what was done to the file's own values


class Patch(NamedTuple):
    """One frame of an animation, as a file stores it."""

    rgba: np.ndarray
    top: int
    left: int
    is_blended: bool
    disposal: int


def check_size(frames: int, height: int, width: int) -> None:
    size = f"{width:,} x {height:,}" + f" x {frames:,} frames" * (frames > 1)
    if not frames * height * width:
        raise ValueError(f"the image is empty ({size}).")
    if frames * height * width > MOST_PIXELS or frames > MOST_FRAMES:
        raise ValueError(
            f"the image is {size}; the limits are {MOST_PIXELS:,} pixels "
            f"and {MOST_FRAMES:,} frames."
        )


def compose(patches: Iterable[Patch], count: int, height: int, width: int) -> np.ndarray:
    """Whole RGBA frames, as a browser shows them. The canvas starts clear."""
    check_size(count, height, width)
    frames = np.empty((count, height, width, 4), np.uint8)
    canvas = np.zeros(frames.shape[1:], np.uint8)
    for frame, (rgba, top, left, is_blended, disposal) in zip(frames, patches, strict=True):
        box = np.s_[top : top + rgba.shape[0], left : left + rgba.shape[1]]
        frame[:] = canvas
        rgba = rgba[: frame[box].shape[0], : frame[box].shape[1]]
        if is_blended and rgba.size:
            rgba = np.asarray(Image.alpha_composite(*map(Image.fromarray, (frame[box], rgba))))
        frame[box] = rgba
        if disposal != RESTORE:
            canvas[box] = rgba if disposal == KEEP else 0
    return frames


def bounding_box(mask: np.ndarray) -> tuple[slice, slice]:
    """Around the true pixels. A file needs a pixel in every frame, so with none it is the first."""
    rows, columns = (np.flatnonzero(mask.any(axis=axis)).tolist() or [0] for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def to_8_bits(values: np.ndarray, top: float) -> tuple[np.ndarray, tuple[str, ...]]:
    """Levels from 0 to `top`, rounded to 8 bits, and a note if that lost anything."""
    flat, levels, is_exact = values.reshape(-1), np.empty(values.size, np.uint8), True
    for start in range(0, len(flat), 2**18):
        scaled = np.multiply(flat[start : start + 2**18], 255 / top, dtype=np.float32)
        levels[start : start + 2**18] = rounded = np.rint(scaled)
        is_exact = is_exact and np.abs(scaled - rounded).max() < 1e-3
    return levels.reshape(values.shape), () if is_exact else (ROUNDED,)
