"""Colours as points whose squared distance is the error to minimise.

With alpha, that is the mean of the errors seen over black and over white. Both come out of one
Euclidean distance if colours are premultiplied about mid-grey and alpha is a fourth coordinate.
"""

import numpy as np

SPACES = ("srgb", "oklab")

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
_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4)

# Mid-grey, and half the distance from black to white.
_MIDDLE = {"srgb": np.full(3, 127.5), "oklab": np.array([127.5, 0, 0])}
_RADIUS = {space: float(np.linalg.norm(middle)) for space, middle in _MIDDLE.items()}


def to_points(rgba: np.ndarray, space: str, has_alpha: bool) -> np.ndarray:
    """float32 points about mid-grey, on a scale where black to white is 255."""
    points = np.empty((len(rgba), 3 + has_alpha), np.float32)
    for start in range(0, len(rgba), 2**16):
        colors, out = rgba[start : start + 2**16], points[start : start + 2**16]
        values = colors[:, :3].T
        if space == "oklab":
            values = 255 * _TO_LAB @ np.cbrt(_TO_CONES @ _LINEAR[values])
        np.subtract(values, _MIDDLE[space][:, None], out=out.T[:3])
        if has_alpha:
            alpha = colors[:, 3] / 255
            out.T[:3] *= alpha
            out[:, 3] = (alpha - 0.5) * _RADIUS[space]
    return points


def to_colors(points: np.ndarray, space: str) -> np.ndarray:
    """The 8-bit RGBA colours at `points`."""
    points = points.astype(np.float64)
    alpha = (
        points[:, 3:] / _RADIUS[space] + 0.5 if points.shape[1] == 4 else np.ones((len(points), 1))
    )
    values = points[:, :3] / np.maximum(alpha, 1e-9) + _MIDDLE[space]
    if space == "oklab":
        roots = np.linalg.solve(_TO_LAB, values.T / 255)
        values = np.interp(np.linalg.solve(_TO_CONES, roots**3).T, _LINEAR, np.arange(256))
    return np.rint(np.column_stack([values, 255 * alpha]).clip(0, 255)).astype(np.uint8)
