"""What a backend offers for 8-bit pixels, and the integer rules that every backend follows.

A colour's code is red + 2^8 green + 2^16 blue + 2^24 alpha, and 0 for every fully clear pixel.
Its point is four integers whose squared distance is the error to minimise. All arithmetic on them
is exact, so every backend gives the same pools and the same pixels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

OPAQUE = 0xFF000000  # the lowest code of an opaque colour
# From mid-grey to white, and from opaque to clear. In sRGB it makes a level 8 units.
RADIUS = 1767
MATRIX_BITS = 16
# An 8 x 8 Bayer matrix has this many thresholds.
MIX_LEVELS = 64
# Ordered dithering mixes an entry with one of this many nearest others.
NEIGHBORS = 6
# An entry passes on no more error than the distance to this neighbour, nor than half the range.
# What no nearby entry can pay back would only smear, or burst out as a stray dot.
REACH_NEIGHBOR = 3
MOST_REACH = 1020
FULL_STRENGTH = 256
# The share of carried error, out of FULL_STRENGTH, that the busiest and the flattest pixels accept,
# and how fast it falls as a pixel's differences from its neighbours outgrow the usual error.
BUSY_SHARE = 100
FLAT_SHARE = 240
MASKING = 160


class Space(NamedTuple):
    """Tables from 8-bit RGB to a perceptual space. Without them, the space is sRGB."""

    cones: np.ndarray  # int32 (cone, channel, level): each channel's part of each cone's response
    roots: np.ndarray  # uint16: the cube root of each response, from black's to white's
    matrix: np.ndarray  # int32 (3, 3): from roots to a point, times 2^MATRIX_BITS
    flare: float  # the light that was added to each response before its root


class Pools(NamedTuple):
    """An image's colours in cells of a tree that halves alpha, green, red and blue in turn.

    A fork is a node with pixels in both halves. Forks are ranked by `fork_ranks`, and all those of
    the highest ranks are cut, as long as there are at most as many pools as were asked for.
    """

    codes: np.ndarray  # of each pool's middle pixel, in the tree's order
    weights: np.ndarray  # int64: its pixels
    sums: np.ndarray  # int64 (4, pools): of their points
    distinct: int  # colours in the image; if no more than the pools, `codes` has them all
    clear: int  # pixels
    opaque: int


class PoolRows(NamedTuple):
    """Several images' pools, then their fixed colours, padded to one length with weight 0.

    `Pixels.seeds` cuts each tree into `cell_count` cells, at the forks whose halves would
    cost the most to merge. Then it merges the cheapest pairs of cells, `merge_count` at a time,
    until k are left (Ward 1963; Equitz 1989). These seeds need only a few Lloyd iterations.
    """

    codes: np.ndarray  # (images, length)
    points: np.ndarray  # float32 (images, length, 3 or 4): whole numbers, so that sums are exact
    weights: np.ndarray  # float64, and whole numbers too
    sizes: np.ndarray  # int64 (images, 2): the pools, and those with the fixed colours


def cell_count(k: int) -> int:
    """Three cells an entry would lower the error by 1%, and take twice as long."""
    return 2 * k + 64


def merge_count(cells: int, k: int) -> int:
    return min(cells - k, max((cells - k) // 2, k // 16 + 1))


class Dither(NamedTuple):
    method: str  # "floyd-steinberg" or "ordered"
    strength: int  # out of FULL_STRENGTH


class Palette(NamedTuple):
    codes: np.ndarray
    # The root mean square distance to an entry. Given it, Floyd-Steinberg eases off where the
    # image's own detail hides banding, and leans toward the entries to the left and above, which
    # compress better. With 0 it is the plain method.
    usual_error: int = 0


class Painted(NamedTuple):
    indices: Any  # (frames, height, width), on the device
    squared_error: int  # the sum of `squared_error` over the pixels


class Pixels(Protocol):
    """Images that share their launches, each of shape (frames, height, width, 1 to 4 channels)."""

    def pool(self, most: int) -> list[Pools]: ...

    def seeds(self, rows: PoolRows, k: int) -> Any:
        """k starting centres for each image in `rows`, one image after another, on the device."""

    def paint(
        self, palettes: Sequence[Palette], dither: Dither | None, on_host: bool
    ) -> list[Painted]:
        """Give each pixel an entry of its image's palette.

        An opaque pixel takes only an opaque entry, if there is one. A pixel that is clear or equals
        an entry is not dithered, and soaks up all error. One that has not changed since the
        previous frame keeps its entry.
        """


def index_dtype(palettes: Sequence[Palette]) -> np.dtype:
    return np.dtype(np.uint8 if max(len(each.codes) for each in palettes) <= 256 else np.uint16)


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


def channels_of(codes: np.ndarray) -> np.ndarray:
    """int32 of shape (4, colours)."""
    return to_rgba(codes).T.astype(np.int32, order="C")


def to_points(codes: np.ndarray, space: Space | None) -> np.ndarray:
    """int32 of shape (4, colours).

    With alpha, the error is the mean of those seen over black and over white. Both come out of one
    distance if colours are premultiplied about mid-grey and alpha is a fourth coordinate.
    """
    points = channels_of(codes)
    color, alpha = points[:3], points[3]
    if space is None:
        color *= 8
        color -= 1020
    else:
        levels = color.astype(np.intp)
        responses = sum(space.cones[:, channel].take(levels[channel], 1) for channel in range(3))
        roots = space.roots.take(responses)
        color[:] = 2 ** (MATRIX_BITS - 1)
        for cone in range(3):
            color += space.matrix[:, cone, None] * roots[cone]
        color >>= MATRIX_BITS
        color[0] -= RADIUS
    if (alpha < 255).any():
        color[:] = (color * alpha + 127) // 255
    alpha[:] = ((255 - alpha) * RADIUS + 127) // 255
    return points


def squared_error(codes: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """The sum over R, G and B of the squared errors over black and over white, times 255²."""
    true, seen = channels_of(codes), channels_of(shown)
    if true[3].min() == seen[3].min() == 255:
        true -= seen
        return np.square(true[:3], out=true[:3]).sum(axis=0, dtype=np.int32) * np.int64(2 * 255**2)
    over_black = (true[:3] * true[3] - seen[:3] * seen[3]).astype(np.int64)
    over_white = over_black + 255 * (seen[3] - true[3])
    return (np.square(over_black) + np.square(over_white)).sum(axis=0)


def mean_squared_error(total: int, pixels: int) -> float:
    """Per channel and in levels, from a sum of `squared_error`."""
    return total / (6 * 255**2 * pixels)
