"""The spaces in which colours are compared, and the way back from points to colours."""

from functools import cache

import numpy as np

from gpukm.backends.pixels import MATRIX_BITS, RADIUS, Space, to_codes

SPACES = ("srgb", "oklab", "perceptual")
# "perceptual" is Oklab with two changes, which make files 2% smaller at equal SSIMULACRA 2. A
# screen's stray light hides steps near black, which a cube root would magnify. And errors
# of hue show more in large areas than Oklab's distances say.
FLARE = 0.004
CHROMA = 1.3

# Björn Ottosson's Oklab: linear sRGB to cone responses, and their cube roots to L, a and b.
_TO_CONES = np.array(
    [
        [0.4122214708, 0.5363325363, 0.0514459929],
        [0.2119034982, 0.6806995451, 0.1073969566],
        [0.0883024619, 0.2817188376, 0.6299787005],
    ]
)
_TO_LAB = np.array(
    [
        [0.2104542553, 0.7936177850, -0.0040720468],
        [1.9779984951, -2.4285922050, 0.4505937099],
        [0.0259040371, 0.7827717662, -0.8086757660],
    ]
)
_FROM_CONES = np.linalg.inv(_TO_CONES)
# The fixed-point scales of a response and of its root. The darkest grey's response is 80 units.
_RESPONSE = 2**18
_ROOT = 2**15
_MATRIX_SCALE = 2**MATRIX_BITS * 2 * RADIUS / _ROOT


def srgb_to_linear(values: np.ndarray) -> np.ndarray:
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(light: np.ndarray) -> np.ndarray:
    light = light.clip(0, 1)
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


@cache
def space_named(name: str) -> Space | None:
    if name == "srgb":
        return None
    cones = _RESPONSE * _TO_CONES[:, :, None] * srgb_to_linear(np.arange(256) / 255)
    flare, chroma = (FLARE, CHROMA) if name == "perceptual" else (0, 1)
    roots = np.arange(_RESPONSE + 3, dtype=np.float32)  # rounding may pass the top
    roots += flare * _RESPONSE
    np.cbrt(roots, out=roots)
    roots -= roots[0]
    roots *= _ROOT / roots[_RESPONSE]
    matrix = _MATRIX_SCALE * _TO_LAB * [[1], [chroma], [chroma]]
    return Space(
        np.rint(cones).astype(np.int32),
        np.rint(roots, out=roots).astype(np.uint16),
        np.rint(matrix).astype(np.int32),
        flare,
    )


def to_colors(points: np.ndarray, space: Space | None) -> np.ndarray:
    """The codes of the 8-bit colours at `points`, of shape (count, 3), or (count, 4) with alpha."""
    points = points.astype(np.float64)
    alpha = 1 - points[:, 3:] / RADIUS if points.shape[1] == 4 else np.ones((len(points), 1))
    values = points[:, :3] / np.maximum(alpha, 1e-9)
    if space is None:
        values = values / 8 + 127.5
    else:
        lab = values / (2 * RADIUS) + [0.5, 0, 0]
        black, white = np.cbrt([space.flare, 1 + space.flare])
        roots = black + (white - black) * lab @ np.linalg.inv(space.matrix / _MATRIX_SCALE).T
        values = 255 * linear_to_srgb((roots * roots * roots - space.flare) @ _FROM_CONES.T)
    return to_codes(np.rint(np.hstack([values, 255 * alpha]).clip(0, 255)).astype(np.uint8))
