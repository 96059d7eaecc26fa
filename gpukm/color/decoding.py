"""Turns paths, Pillow images and arrays into upright 8-bit frames. Pillow does the decoding."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gpukm.backends import arrays

MOST_PIXELS = 500_000_000  # in all frames together
MOST_FRAMES = 50_000
FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "QOI", "TGA")
SUFFIXES = {
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".gif", ".bmp", ".ppm", ".pgm", ".pbm"),
    *(".pnm", ".webp", ".tif", ".tiff", ".avif", ".qoi", ".tga"),
}
_PILLOW_LIMIT = threading.RLock()


class Appearance(NamedTuple):
    """What must travel with the pixels for them to look the same."""

    icc_profile: bytes | None = None  # always an RGB one
    gamma: float | None = None
    chromaticity: tuple[float, ...] | None = None
    dpi: tuple[float, float] | None = None
    durations: tuple[float, ...] = ()  # of each frame, in milliseconds
    plays: int = 0  # 0 is for ever


class Picture(NamedTuple):
    frames: Any  # uint8, of shape (frames, height, width, channels)
    appearance: Appearance = Appearance()


def as_picture(image: Any, in_srgb: bool) -> Picture:
    """`in_srgb` converts an RGB profile's colours, where otherwise the profile is kept."""
    if isinstance(image, Image.Image):
        return _decode(image, in_srgb)
    if not isinstance(image, str | os.PathLike):
        return Picture(_array_frames(image))
    with open(image, "rb") as file:
        try:
            with _our_pixel_limit():
                opened = Image.open(file, formats=FORMATS)
            return _decode(opened, in_srgb)
        except UnidentifiedImageError:
            cause = f"it is damaged, or not one of {', '.join(FORMATS)}."
        except MemoryError:
            raise MemoryError(f"{os.fspath(image)} is damaged, or too large for memory.") from None
        except Exception as error:  # Pillow's decoders raise many kinds
            cause = str(error) or type(error).__name__
    raise ValueError(f"cannot read {os.fspath(image)}: {cause}")


@contextmanager
def _our_pixel_limit() -> Iterator[None]:
    """Pillow's own limit is global, and too low for a large scan."""
    with _PILLOW_LIMIT:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def _check_size(frames: int, height: int, width: int) -> None:
    size = f"{width:,} x {height:,}" + f" x {frames:,} frames" * (frames > 1)
    if not frames * height * width:
        raise ValueError(f"the image is empty ({size}).")
    if frames * height * width > MOST_PIXELS or frames > MOST_FRAMES:
        raise ValueError(
            f"the image is {size}; the limits are {MOST_PIXELS:,} pixels "
            f"and {MOST_FRAMES:,} frames."
        )


def _decode(image: Image.Image, in_srgb: bool) -> Picture:
    _check_size(1, image.height, image.width)
    # A camera's JPEG may carry previews and depth maps as further frames.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count > 1 and image.format == "TIFF":
        raise ValueError(f"it has {count} pages; save each as a file of its own.")
    _check_size(count, image.height, image.width)
    with ExitStack() as stack:
        if image.height * image.width > (Image.MAX_IMAGE_PIXELS or 0):
            stack.enter_context(_our_pixel_limit())
        if count == 1:
            pixels, appearance = _decode_frame(image, in_srgb)
            return Picture(pixels[None], appearance)
        stack.callback(image.seek, image.tell())
        image.seek(0)
        loop = image.info.get("loop")
        plays = (
            1 if loop is None else loop + (image.format == "GIF" and loop > 0)
        )  # GIF counts repeats
        frames, durations = [], []
        for number in range(bool(image.info.get("default_image")), count):
            image.seek(number)
            _check_size(count, image.height, image.width)
            pixels, appearance = _decode_frame(image, in_srgb, with_alpha=True)
            frames.append(pixels)
            durations.append(image.info.get("duration", 0))
    return Picture(np.stack(frames), appearance._replace(durations=tuple(durations), plays=plays))


def _decode_frame(
    image: Image.Image, in_srgb: bool, with_alpha: bool = False
) -> tuple[np.ndarray, Appearance]:
    image.load()
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    info, profile = image.info, image.info.get("icc_profile") or None
    if image.mode.startswith("I") or image.mode == "F":  # Pillow's own conversion would clip
        deep = np.asarray(image)
        if image.mode != "F" and not 0 <= deep.min() <= deep.max() < 2**16:
            raise ValueError("its values do not fit 16 bits.")
        grey = _to_8_bits(deep if image.mode == "F" else deep.astype(np.uint16))
        if "transparency" in info:
            grey = np.dstack([grey, np.uint8(255) * (deep != info["transparency"])])
        image = Image.fromarray(grey)
    mode = "RGBA" if with_alpha or image.has_transparency_data else "RGB"
    is_rgb_profile = profile is not None and profile[16:20] == b"RGB "
    if profile and (in_srgb or not is_rgb_profile):
        image, profile = to_srgb(image, profile, mode), None
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    keeps_curve = not (in_srgb or info.get("icc_profile") or "srgb" in info)
    curve = (info.get("gamma"), info.get("chromaticity")) if keeps_curve else (None, None)
    dpi = info.get("dpi")
    return pixels, Appearance(
        profile, *curve, dpi if dpi and all(0 < x < 1e6 for x in dpi) else None
    )


def to_srgb(image: Image.Image, profile: bytes, mode: str) -> Image.Image:
    from PIL import ImageCms

    source_mode = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK", b"Lab ": "LAB"}.get(
        profile[16:20]
    )
    if source_mode != "RGB" and source_mode != {"LA": "L", "1": "L"}.get(image.mode, image.mode):
        return image  # a profile for other channels describes nothing, and viewers ignore it
    with_alpha = image.convert("RGBA") if mode == "RGBA" else image
    try:
        source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        plain = (with_alpha if source_mode == "RGB" else image).convert(source_mode)
        converted = ImageCms.profileToProfile(plain, source, target, outputMode="RGB")
    except ImageCms.PyCMSError as error:
        raise ValueError(f"its colour profile cannot be used ({error}).") from error
    assert converted is not None
    if mode == "RGBA":
        converted.putalpha(with_alpha.getchannel("A"))
    return converted


def _array_frames(image: Any) -> Any:
    is_ready = arrays.gpu_of(image) is not None and arrays.element_of(image) == "uint8"
    pixels = image if is_ready else arrays.as_dense(image)
    shape = tuple(pixels.shape)
    full = (1, *shape, 1) if len(shape) == 2 else (1, *shape) if len(shape) == 3 else shape
    if len(full) != 4 or not 1 <= full[3] <= 4:
        raise ValueError(
            "an image array must have shape (height, width), (height, width, channels) or "
            f"(frames, height, width, channels), with 1 to 4 channels, not {shape}."
        )
    _check_size(*full[:3])
    return (pixels if is_ready else _to_8_bits(pixels)).reshape(full)


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """uint16 runs to 65,535, floats and booleans to 1, and other integers to 255."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"an image array must hold real numbers, not {pixels.dtype}.")
    top = 65535 if pixels.dtype.name == "uint16" else 1 if pixels.dtype.kind in "bf" else 255
    low, high = float(pixels.min()), float(pixels.max())
    if not -1e-3 * top <= low <= high <= 1.001 * top:
        raise ValueError(f"{pixels.dtype} pixels must be from 0 to {top}, not {low:g} to {high:g}.")
    scaled = np.multiply(pixels, 255 / top, dtype=np.float32)
    return np.rint(scaled, out=scaled).astype(np.uint8)
