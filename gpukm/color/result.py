"""An indexed image, and how it is written."""

import math
import os
import struct
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from gpukm.backends.arrays import as_numpy
from gpukm.color.decoding import Appearance, to_srgb
from gpukm.io.atomic import check_outputs, replacing

MOST_FILE_COLORS = 256
DEFAULT_DURATION = 100


@dataclass(frozen=True, eq=False)
class Quantized:
    """What `quantize` returns.

    Attributes
    ----------
    palette : uint8 ndarray of shape (colours, 3), or (colours, 4) if any has alpha
    indices : array of shape (height, width), or (frames, height, width)
        uint8, or uint16 with more than 256 colours; on the device if the image was.
    mse : float
        The mean squared error per sRGB channel, from 0 to 255², before any dithering. With alpha,
        it is the mean of the errors over black and over white.
    device : str
        Where the work ran.
    """

    palette: np.ndarray
    indices: Any = field(repr=False)
    mse: float
    device: str
    appearance: Appearance = field(default=Appearance(), repr=False)
    source: Path | None = None

    @property
    def psnr(self) -> float:
        """`mse` as a peak signal-to-noise ratio in decibels; infinite if nothing was lost."""
        return 10 * math.log10(255**2 / self.mse) if self.mse else math.inf

    def to_image(self, frame: int = 0) -> Image.Image:
        """One frame as a Pillow image: indexed, or RGB(A) with more than 256 colours."""
        indices = self._frames()[frame]
        is_small = len(self.palette) <= MOST_FILE_COLORS
        image = (
            _indexed(indices, self.palette) if is_small else Image.fromarray(self.palette[indices])
        )
        if self.appearance.icc_profile:
            image.info["icc_profile"] = self.appearance.icc_profile
        return image

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an indexed .png or .gif, atomically, and never over the file that was read."""
        path = Path(path)
        encoders = {".png": self._png, ".apng": self._png, ".gif": self._gif}
        if path.suffix.lower() not in encoders:
            raise ValueError(f"cannot write {path}: an indexed image must be .png or .gif.")
        if len(self.palette) > MOST_FILE_COLORS:
            raise ValueError(
                f"cannot write {path}: an indexed file holds 256 colours, not {len(self.palette)}. "
                "Use to_image().save() for a full-colour file."
            )
        check_outputs([path], [self.source] if self.source and self.source.exists() else [])
        (first, *rest), options = encoders[path.suffix.lower()]()
        if rest:
            durations = list(self.appearance.durations or [DEFAULT_DURATION] * (1 + len(rest)))
            options |= {"save_all": True, "append_images": rest, "duration": durations}
        with replacing(path) as (draft,):
            first.save(draft, **options)

    def _frames(self) -> np.ndarray:
        indices = as_numpy(self.indices)
        return indices.reshape(-1, *indices.shape[-2:])

    def _png(self) -> tuple[list[Image.Image], dict[str, Any]]:
        look, chunks = self.appearance, PngImagePlugin.PngInfo()
        for name, values in ((b"gAMA", look.gamma and [look.gamma]), (b"cHRM", look.chromaticity)):
            if values:
                chunks.add(name, struct.pack(f">{len(values)}I", *(round(1e5 * v) for v in values)))
        options = {"icc_profile": look.icc_profile, "dpi": look.dpi, "pnginfo": chunks}
        images = [_indexed(indices, self.palette) for indices in self._frames()]
        return images, {"format": "PNG", "loop": look.plays, **options}

    def _gif(self) -> tuple[list[Image.Image], dict[str, Any]]:
        frames, colors, look = self._frames(), self.palette[:, :3], self.appearance
        options: dict[str, Any] = {"format": "GIF", "optimize": False}
        if look.icc_profile:  # a GIF has no profile
            colors = np.asarray(to_srgb(Image.fromarray(colors[None]), look.icc_profile, "RGB"))[0]
        if len(frames) > 1 and look.plays != 1:
            options["loop"] = max(look.plays - 1, 0)
        alpha = self.palette[:, 3] if self.palette.shape[1] == 4 else np.array([255])
        if ((alpha > 0) & (alpha < 255)).any():
            warnings.warn("GIF has no partial transparency, so alpha was rounded.", stacklevel=3)
        if (is_clear := alpha < 128).any():
            clear = int(alpha.argmin())
            frames = np.where(is_clear, clear, np.arange(len(alpha))).astype(np.uint8)[frames]
            options |= {"transparency": clear, "disposal": 2}
        return [_indexed(indices, colors) for indices in frames], options


def _indexed(indices: np.ndarray, palette: np.ndarray) -> Image.Image:
    image = Image.fromarray(indices)
    image.putpalette(palette[:, :3].tobytes())
    if palette.shape[1] == 4:
        image.info["transparency"] = palette[:, 3].tobytes().rstrip(b"\xff")
    return image
