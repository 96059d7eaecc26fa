"""Turns files, Pillow images and arrays into upright 8-bit frames."""

import io
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from gpukm.backends import arrays
from gpukm.color import gif, png_reader, profiles
from gpukm.color.picture import ROUNDED, Appearance, Picture, check_size, to_8_bits

FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "QOI", "TGA")
SUFFIXES = {
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".gif", ".bmp", ".ppm", ".pgm", ".pbm"),
    *(".pnm", ".webp", ".tif", ".tiff", ".avif", ".qoi", ".tga"),
}
CONVERTED = "conversion to sRGB"
# TIFF's and EXIF's tags.
BITS_PER_SAMPLE, PHOTOMETRIC, ORIENTATION, SAMPLE_FORMAT = 258, 262, 274, 339
_PROFILE_MODES = {b"GRAY": "L", b"CMYK": "CMYK", b"Lab ": "LAB"}
_PILLOW_LIMIT = threading.RLock()


def as_picture(image: Any, in_srgb: bool) -> Picture:
    """`in_srgb` converts the colours, where otherwise their profile or tags are kept."""
    if isinstance(image, str | os.PathLike):
        with open(image, "rb") as file:
            return read_picture(file, os.fspath(image), in_srgb)
    if not isinstance(image, Image.Image):
        return Picture(_array_frames(image))
    data = _file_behind(image)
    picture = _read(io.BytesIO(data)) if data else _decode(image)
    return _converted(picture) if in_srgb else picture


def read_picture(file: BinaryIO, name: str, in_srgb: bool) -> Picture:
    try:
        picture = _read(file)
        return _converted(picture) if in_srgb else picture
    except UnidentifiedImageError:
        cause = f"it is damaged, or not one of {', '.join(FORMATS)}."
    except MemoryError:
        raise MemoryError(f"{name} is damaged, or too large for memory.") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        cause = str(error) or type(error).__name__
    raise ValueError(f"cannot read {name}: {cause}")


def _read(file: BinaryIO) -> Picture:
    file = file if file.seekable() else io.BytesIO(file.read())
    head = file.read(4096)
    file.seek(0)
    if head.startswith(png_reader.SIGNATURE):
        return _described(*png_reader.read_png(file.read()))
    if head.startswith(gif.SIGNATURES):
        return gif.read_gif(file.read())
    with _our_pixel_limit():
        image = Image.open(file, formats=FORMATS)
    return _with_avif_tags(_decode(image), head) if image.format == "AVIF" else _decode(image)


def _with_avif_tags(picture: Picture, head: bytes) -> Picture:
    """Pillow passes over an AVIF's depth, and its code points, which count without a profile."""
    frames, look, changes = picture
    codes = re.search(rb"colrnclx\0(.)\0(.)", head, re.DOTALL)
    if codes and not look.icc_profile:
        # 2 means unspecified, which is shown as sRGB.
        cicp = codes[1].replace(b"\2", b"\1") + codes[2].replace(b"\2", b"\x0d") + b"\0\1"
        look = look._replace(cicp=None if cicp == profiles.SRGB_CICP else cicp)
    is_deep = re.search(rb"pixi\0{4}[\1\3][\x09-\x10]", head) is not None
    return Picture(frames, look, changes + (ROUNDED,) * is_deep)


def _file_behind(image: Any) -> bytes | None:
    """The bytes of an opened PNG or GIF, unless its pixels may have been edited since."""
    if image.format not in ("PNG", "GIF") or not (image.tile or image.is_animated):
        return None
    if image.fp is None or image.fp.closed:
        return Path(os.fsdecode(image.filename)).read_bytes() if image.filename else None
    place = image.fp.tell()
    image.fp.seek(0)
    data = image.fp.read()
    image.fp.seek(place)
    return data


@contextmanager
def _our_pixel_limit() -> Iterator[None]:
    """Pillow's own limit is global, and too low for a large scan."""
    with _PILLOW_LIMIT:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def _decode(image: Image.Image) -> Picture:
    check_size(1, image.height, image.width)
    # A camera's JPEG may carry previews and depth maps as further frames.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count > 1 and image.format == "TIFF":
        raise ValueError(f"it has {count} pages; save each as a file of its own.")
    check_size(count, image.height, image.width)
    with ExitStack() as stack:
        if image.height * image.width > (Image.MAX_IMAGE_PIXELS or 0):
            stack.enter_context(_our_pixel_limit())
        if count == 1:
            return _described(_decode_still(image), image)
        stack.callback(image.seek, image.tell())
        frames, durations = [], []
        for number in range(count):
            image.seek(number)
            frames.append(np.asarray(image.convert("RGBA")))
            durations.append(image.info.get("duration", 0))
        look = Appearance(durations=tuple(durations), plays=image.info.get("loop", 0))
        return _described(Picture(np.stack(frames), look), image)


def _decode_still(image: Image.Image) -> Picture:
    bits = np.max(getattr(image, "tag_v2", {}).get(BITS_PER_SAMPLE, 8))
    for decoder, *_, arguments in getattr(image, "tile", ()):
        if decoder in ("ppm", "ppm_plain") and isinstance(arguments, tuple):
            bits = arguments[-1].bit_length()  # of its highest level
    changes: tuple[str, ...] = (ROUNDED,) if bits > 8 else ()
    image.load()
    if image.mode.startswith("I") or image.mode == "F":  # Pillow's own conversion would clip
        deep = np.asarray(image)
        grey, changes = _deep_grey(deep, image)
        if "transparency" in image.info:
            grey = np.dstack([grey, np.uint8(255) * (deep != image.info["transparency"])])
        return Picture(grey.reshape(1, *deep.shape, -1), changes=changes)
    profile = image.info.get("icc_profile") or b""
    if image.mode in ("CMYK", "LAB"):
        fits = _PROFILE_MODES.get(profile[16:20]) == image.mode
        image = profiles.apply_profile(image, profile) if fits else image.convert("RGB")
        changes += (CONVERTED,)
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return Picture(pixels.reshape(1, image.height, image.width, -1), changes=changes)


def _deep_grey(deep: np.ndarray, image: Image.Image) -> tuple[np.ndarray, tuple[str, ...]]:
    tags = getattr(image, "tag_v2", {})
    if image.mode == "F":
        top = 1
    elif image.mode != "I" or image.format == "PPM":
        top = 2 ** int(np.max(tags.get(BITS_PER_SAMPLE, 16))) - 1
    else:
        # Signed and 32-bit integers have no agreed white, and never use their whole range.
        if tags and np.max(tags.get(SAMPLE_FORMAT, 1)) == 1:
            deep = deep.view(np.uint32)
        bits = max(8, int(deep.max()).bit_length())
        top = 2**bits - 1
        if bits not in (8, 16, 32) and deep.min() >= 0:
            message = f"an image of wide integers reaches {deep.max():,}, so {top:,} is white."
            warnings.warn(message, stacklevel=2)
    _check_range(deep, top)
    grey, changes = to_8_bits(deep, top)
    return 255 - grey if tags.get(PHOTOMETRIC) == 0 else grey, changes  # 0 means that 0 is white


def _described(picture: Picture, source: Image.Image | None) -> Picture:
    """The picture turned upright, with the profile, gamma and resolution that `source` has."""
    if source is None:
        return picture
    frames, look, changes = picture
    info, orientation = source.info, source.getexif().get(ORIENTATION, 1)
    dpi = info.get("dpi")
    if orientation in (5, 6, 7, 8):
        frames, dpi = frames.swapaxes(1, 2), dpi and dpi[::-1]
    flips = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}
    frames = np.ascontiguousarray(np.flip(frames, flips.get(orientation, ())))

    # A profile for other channels describes nothing, and viewers ignore it.
    profile = info.get("icc_profile") or b""
    if profile[16:20] == b"GRAY" and frames.shape[3] <= 2 and not look.cicp:
        ramp = Image.fromarray(np.arange(256, dtype=np.uint8)[None])
        greys = np.asarray(profiles.apply_profile(ramp, profile))[0, :, 1]
        shown = np.concatenate([greys[frames[..., :1]], frames[..., 1:]], axis=3)
        frames, changes = shown, changes + (CONVERTED,) * (not np.array_equal(shown, frames))
    if not (profile or "srgb" in info):
        look = look._replace(gamma=info.get("gamma"), chromaticity=info.get("chromaticity"))
    look = look._replace(
        icc_profile=profile if profile[16:20] == b"RGB " else None,
        dpi=tuple(map(float, dpi)) if dpi and all(0 < dots < 1e6 for dots in dpi) else None,  # type: ignore[arg-type]
    )
    return Picture(frames, look, changes)


def _converted(picture: Picture) -> Picture:
    frames, look, changes = picture
    if not (look.icc_profile or look.cicp or look.gamma or look.chromaticity):
        return picture
    if frames.shape[3] <= 2:
        frames = frames[..., [0, 0, 0, 1][: frames.shape[3] + 2]]
    shown, look = profiles.in_srgb(frames, look)
    return Picture(shown, look, changes + (CONVERTED,) * (not np.array_equal(shown, frames)))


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
    check_size(*full[:3])
    if not is_ready and pixels.dtype != np.uint8:
        if pixels.dtype.kind not in "biuf":
            raise ValueError(f"an image array must hold real numbers, not {pixels.dtype}.")
        top = 65535 if pixels.dtype.name == "uint16" else 1 if pixels.dtype.kind in "bf" else 255
        _check_range(pixels, top)
        pixels = to_8_bits(pixels, top)[0]
    return arrays.reshaped(pixels, *full)


def _check_range(pixels: np.ndarray, top: int) -> None:
    low, high = float(pixels.min()), float(pixels.max())
    slack = 1e-3 * top * (pixels.dtype.kind == "f")
    if not -slack <= low <= high <= top + slack:
        raise ValueError(f"{pixels.dtype} pixels must be from 0 to {top}, not {low:g} to {high:g}.")
