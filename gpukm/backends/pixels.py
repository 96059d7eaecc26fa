"""What a backend offers for 8-bit pixels.

A colour's code is red + 2^8 green + 2^16 blue + 2^24 alpha, and 0 for every fully clear pixel.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpukm.backends.protocol import BackendArray

OPAQUE = 0xFF000000  # the lowest code of an opaque colour
# An 8 x 8 Bayer matrix has this many thresholds.
MIX_LEVELS = 64


class Mix(NamedTuple):
    """For each distinct colour: two palette entries, and how many of 64 pixels get the second."""

    first: np.ndarray
    second: np.ndarray
    level: np.ndarray


class Diffusion(NamedTuple):
    """Floyd-Steinberg in small integers, so that every backend gives the same pixels.

    Points have four coordinates within 512 of zero. An opaque pixel takes only an opaque entry.
    """

    points: np.ndarray  # int16, for each distinct colour
    exact: np.ndarray  # int32: the entry that equals the colour and soaks up all error, or -1
    entries: np.ndarray  # int16, for each palette entry
    is_opaque: np.ndarray  # int32
    reach: np.ndarray  # int32: the most error, in any coordinate, that an entry passes on


class Pixels(Protocol):
    """An array of shape (frames, height, width, channels), with 1 to 4 channels."""

    codes: np.ndarray  # of its distinct colours, ascending
    counts: np.ndarray

    def paint(self, mix: Mix, dtype: np.dtype) -> BackendArray:
        """Each pixel's palette entry, of shape (frames, height, width)."""

    def diffuse(self, diffusion: Diffusion, dtype: np.dtype) -> BackendArray: ...


def bayer_matrix() -> np.ndarray:
    matrix = np.zeros((1, 1), np.uint8)
    while matrix.size < MIX_LEVELS:
        matrix = np.block([[4 * matrix, 4 * matrix + 2], [4 * matrix + 3, 4 * matrix + 1]])
    return matrix


def to_codes(pixels: np.ndarray) -> np.ndarray:
    """Codes for uint8 pixels of shape (count, channels): grey, grey and alpha, RGB or RGBA."""
    count, channels = pixels.shape
    pixels = np.ascontiguousarray(pixels)
    if channels == 3:
        codes = np.empty(count, np.uint32)
        # Overlapping words read each pixel with the next one's red, which the alpha then covers.
        np.bitwise_or(np.ndarray(count - 1, "<u4", pixels, strides=(3,)), OPAQUE, out=codes[:-1])
        codes[-1] = int.from_bytes(pixels[-1].tobytes(), "little") | OPAQUE
        return codes
    if channels == 4:
        codes = pixels.view("<u4")[:, 0]
    else:
        alpha = pixels[:, 1].astype(np.uint32) << 24 if channels == 2 else OPAQUE
        codes = pixels[:, 0] * np.uint32(0x010101) | alpha
    return codes * (codes >= 2**24)


def to_rgba(codes: np.ndarray) -> np.ndarray:
    return codes.astype("<u4")[:, None].view(np.uint8)


def run_starts(ordered: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))


def merge_counts(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """One list of ascending codes and their counts, from several."""
    if len(parts) == 1:
        return parts[0]
    codes, counts = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(codes, kind="stable")  # merges the sorted runs
    codes = codes[order]
    starts = run_starts(codes)
    return codes[starts], np.add.reduceat(counts[order], starts)
