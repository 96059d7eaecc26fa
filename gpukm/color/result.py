"""An indexed image, and how it is written."""

import math
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpukm.backends.arrays import as_numpy
from gpukm.color import profiles
from gpukm.color.gif import encode_gif
from gpukm.color.picture import Appearance
from gpukm.color.png_writer import encode_png
from gpukm.io.atomic import check_outputs, replacing

MOST_FILE_COLORS = 256
DEFAULT_DURATION = 100
FILE_FORMATS = {".png": "png", ".apng": "png", ".gif": "gif"}
ROUNDED_ALPHA = "GIF has no partial transparency, so alpha was rounded."


@dataclass(frozen=True, eq=False)
class Quantized:
    """What `quantize` returns.

    Attributes
    ----------
    palette : uint8 ndarray of shape (colours, 3), or (colours, 4) if any has alpha
    indices : array of shape (height, width), or (frames, height, width)
        uint8, or uint16 with more than 256 colours; on the device if the image was.
    mse : float
        The mean squared error of `palette[indices]` per 8-bit channel, from 0 to 255². With alpha,
        it is the mean of the errors over black and over white.
    device : str
        Where the work ran.
    quality : int or None
        The palette's quality on pngquant's scale, if `quality` was given.
    """

    palette: np.ndarray
    indices: Any = field(repr=False)
    mse: float
    device: str
    appearance: Appearance = field(default=Appearance(), repr=False)
    source: Path | None = None
    quality: int | None = None

    @property
    def psnr(self) -> float:
        """`mse` as a peak signal-to-noise ratio in decibels; infinite if nothing was lost."""
        return as_psnr(self.mse)

    def to_image(self, frame: int = 0) -> Image.Image:
        """One frame as a Pillow image: indexed, or RGB(A) with more than 256 colours."""
        indices, palette, look = _frames(self)[frame], self.palette, self.appearance
        if look.cicp and profiles.can_convert(look.cicp):  # Pillow cannot carry the tag
            palette, look = profiles.in_srgb(palette, look)
        if len(palette) > MOST_FILE_COLORS:
            image = Image.fromarray(palette[indices])
        else:
            image = Image.fromarray(indices)
            image.putpalette(palette[:, :3].tobytes())
            if palette.shape[1] == 4:
                image.info["transparency"] = palette[:, 3].tobytes().rstrip(b"\xff")
        if look.icc_profile:
            image.info["icc_profile"] = look.icc_profile
        return image

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an indexed .png or .gif, atomically, and never over the file that was read."""
        path = Path(path)
        if path.suffix.lower() not in FILE_FORMATS:
            raise ValueError(f"cannot write {path}: an indexed image must be .png or .gif.")
        check_outputs([path], [self.source] if self.source and self.source.exists() else [])
        try:
            data = encode(self, FILE_FORMATS[path.suffix.lower()], is_marked=True)
        except ValueError as error:
            raise ValueError(f"cannot write {path}: {error}") from None
        with replacing(path) as (draft,):
            draft.write_bytes(data)


def as_psnr(mse: float) -> float:
    return 10 * math.log10(255**2 / mse) if mse else math.inf


def file_palette(palette: np.ndarray, file_format: str) -> np.ndarray:
    """RGBA entries, as this format holds them."""
    rgba = np.full((len(palette), 4), 255, np.uint8)
    rgba[:, : palette.shape[1]] = palette
    return with_plain_alpha(rgba) if file_format == "gif" else rgba


def with_plain_alpha(pixels: np.ndarray) -> np.ndarray:
    """Pixels or entries that have alpha, each made opaque or clear."""
    rounded = pixels.copy()
    rounded[..., -1] = 255
    rounded *= pixels[..., -1:] >= 128
    return rounded


def has_partial_alpha(pixels: np.ndarray) -> bool:
    return pixels.shape[-1] % 2 == 0 and bool(
        ((pixels[..., -1] > 0) & (pixels[..., -1] < 255)).any()
    )


def encode(result: Quantized, file_format: str, is_marked: bool) -> bytes:
    if len(result.palette) > MOST_FILE_COLORS:
        raise ValueError(
            f"an indexed file holds 256 colours, not {len(result.palette)}. "
            "Use to_image().save() for a full-colour file."
        )
    frames, palette, look = _frames(result), result.palette, result.appearance
    look = look._replace(durations=look.durations or (DEFAULT_DURATION,) * len(frames))
    if file_format == "png":
        return encode_png(frames, file_palette(palette, "png"), look, is_marked)
    if has_partial_alpha(palette):
        warnings.warn(ROUNDED_ALPHA, stacklevel=3)
    palette, look = profiles.in_srgb(palette, look)  # browsers ignore a GIF's profile
    return encode_gif(frames, file_palette(palette, "gif"), look, is_marked)


def _frames(result: Quantized) -> np.ndarray:
    indices = as_numpy(result.indices)
    return indices.reshape(-1, *indices.shape[-2:])
