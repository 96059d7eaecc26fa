"""Converts colours to sRGB, from an ICC profile, H.273 code points, or gamma and primaries."""

import io

import numpy as np
from PIL import Image

from gpukm.color.picture import Appearance
from gpukm.color.spaces import linear_to_srgb, srgb_to_linear

# x and y of white, red, green and blue, by H.273's number.
_D65 = (0.3127, 0.3290)
_PRIMARIES: dict[int, tuple[float, ...]] = {
    1: (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06),
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
# The exponent of each transfer function. None is sRGB's curve, which browsers use for video's too.
_EXPONENTS = {4: 2.2, 5: 2.8, 8: 1.0, **dict.fromkeys([1, 6, 13, 14, 15])}
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
SRGB_CICP = bytes([1, 13, 0, 1])


def in_srgb(pixels: np.ndarray, look: Appearance) -> tuple[np.ndarray, Appearance]:
    """RGB(A) pixels of any shape as they look, and what is left of `look`. Alpha is kept."""
    plain = Appearance(dpi=look.dpi, durations=look.durations, plays=look.plays)
    if look == plain:
        return pixels, plain
    result = pixels.copy()
    colors = result.reshape(-1, result.shape[-1])[:, :3]
    if look.icc_profile and not look.cicp:  # the PNG specification's order of precedence
        image = Image.fromarray(colors.reshape(-1, pixels.shape[-2], 3))
        colors[:] = np.asarray(apply_profile(image, look.icc_profile)).reshape(-1, 3)
    elif conversion := _conversion(look):
        light, matrix = (table.astype(np.float32) for table in conversion)
        for start in range(0, len(colors), 2**16):
            part = colors[start : start + 2**16]
            part[:] = np.rint(255 * linear_to_srgb(light[part] @ matrix.T))
    return result, plain


def apply_profile(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, source, target, outputMode="RGB")
    except ImageCms.PyCMSError as error:
        raise ValueError(f"its colour profile cannot be used ({error}).") from error
    assert converted is not None
    return converted


def can_convert(cicp: bytes) -> bool:
    return cicp[0] in _PRIMARIES and cicp[1] in _EXPONENTS


def _conversion(look: Appearance) -> tuple[np.ndarray, np.ndarray] | None:
    """Each level's light, and the matrix to sRGB's primaries; None if it is sRGB already."""
    levels = np.arange(256) / 255
    if look.cicp:
        if not can_convert(look.cicp):
            kind = "high dynamic range" if look.cicp[1] in (16, 18) else "in a rare colour space"
            raise ValueError(
                f"it is {kind} (cICP {look.cicp[0]}, {look.cicp[1]}), which cannot be converted "
                "to sRGB; a PNG with a palette of its own, not stripped, keeps it as it is."
            )
        primaries, exponent = _PRIMARIES[look.cicp[0]], _EXPONENTS[look.cicp[1]]
        if not look.cicp[3]:
            levels = ((255 * levels - 16) / 219).clip(0, 1)
    else:
        primaries = look.chromaticity or _PRIMARIES[1]
        # Encoders write 1 / 2.2 to mean sRGB.
        exponent = 1 / look.gamma if look.gamma and abs(2.2 * look.gamma - 1) > 0.02 else None
        if exponent is None and np.allclose(primaries, _PRIMARIES[1], atol=1e-3):
            return None
    try:
        matrix = np.linalg.solve(_to_cones(_PRIMARIES[1]), _to_cones(primaries))
    except np.linalg.LinAlgError:
        matrix = np.eye(3)  # viewers ignore primaries that span nothing
    return srgb_to_linear(levels) if exponent is None else levels**exponent, matrix


def _to_cones(primaries: tuple[float, ...]) -> np.ndarray:
    """From linear RGB to Bradford's responses, scaled so that every white is (1, 1, 1)."""
    x, y = np.reshape(primaries, (4, 2)).T
    responses = _BRADFORD @ np.array([x, y, 1 - x - y])
    white, colors = responses[:, 0], responses[:, 1:]
    return colors * np.linalg.solve(colors, white) / white[:, None]
