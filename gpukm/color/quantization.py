"""`quantize` and `learn_palette`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpukm.backends import arrays
from gpukm.backends.pixels import Mix, Pixels, merge_counts
from gpukm.backends.select import choose_backend
from gpukm.color import mapping
from gpukm.color.decoding import as_picture
from gpukm.color.palette import learn
from gpukm.color.palette_files import MOST_COLORS, as_palette
from gpukm.color.result import Quantized
from gpukm.color.spaces import SPACES
from gpukm.datasets.parameters import as_generator, check_choice, check_count

DITHERS = ("floyd-steinberg", "ordered")


def quantize(
    image: Any,
    n_colors: int = 256,
    *,
    dither: str | None = None,
    space: str = "srgb",
    palette: Any = None,
    pinned: Any = (),
    random_state: Any = 0,
    device: str = "auto",
) -> Quantized:
    """Reduce an image to a palette and an index for each pixel.

    Parameters
    ----------
    image : path, Pillow image, or array on the host or a GPU
        An array has shape (height, width), (height, width, channels) or (frames, height, width,
        channels), with 1 to 4 channels. uint16 runs to 65,535, floats to 1, and the rest to 255.
    n_colors : int from 1 to 65,536, default=256
        The most entries. An image with no more colours than this loses nothing.
    dither : None, "floyd-steinberg" or "ordered", default=None
        With None, each pixel gets its nearest entry.
    space : "srgb" or "oklab", default="srgb"
        Where distances are measured.
    palette : sequence of colours, or the path of a .json, .gpl or image file, optional
        Use exactly these sRGB entries, in this order, and ignore `n_colors`.
    pinned : sequence of colours, optional
        Entries that a learned palette must start with. A colour is 3 or 4 integers, a string
        such as "#ff8800", or a CSS name.
    random_state : int, Generator, RandomState or None, default=0
    device : str, default="auto"
        As for `KMeans`.

    Examples
    --------
    >>> result = quantize(np.array([[0, 2], [200, 204]], np.uint8), 2)
    >>> result.palette.tolist(), result.indices.tolist()
    ([[1, 1, 1], [202, 202, 202]], [[0, 0], [1, 1]])
    """
    check_choice("space", space, SPACES)
    if dither is not None:
        check_choice("dither", dither, DITHERS)
    size, rng, known = _check_size(n_colors), as_generator(random_state), _as_pinned(pinned)
    if palette is not None:
        if len(known):
            raise ValueError("pinned colours need a learned palette; add them to palette instead.")
        if not len(known := as_palette(palette, "palette")):
            raise ValueError("palette has no colours.")
    backend = choose_backend(device, image).backend
    picture = as_picture(image, in_srgb=len(known) > 0)
    with backend.active():
        pixels: Pixels = backend.load_pixels(picture.frames)
        colors = mapping.as_colors(pixels.codes, pixels.counts, space, known)
        if palette is None:
            entries, labels = learn(backend, colors, size, known, rng)
        else:
            entries, labels = known, mapping.nearest_entries(backend, colors, known)
        dtype = np.dtype(np.uint8 if len(entries) <= 256 else np.uint16)
        in_srgb = (
            colors
            if space == "srgb"
            else mapping.as_colors(pixels.codes, pixels.counts, "srgb", known)
        )
        errors = mapping.squared_errors(in_srgb, entries, labels)
        if dither is None or not errors.any():
            indices = pixels.paint(Mix(labels, labels, np.zeros(len(labels), np.uint8)), dtype)
        elif dither == "ordered":
            indices = pixels.paint(mapping.ordered_mix(colors, entries, labels), dtype)
        else:
            indices = pixels.diffuse(mapping.diffusion(colors, entries, labels), dtype)
        has_frames = len(indices) > 1 or len(getattr(image, "shape", ())) == 4
        indices = arrays.like(image, indices if has_frames else indices[0])
        mse = float((errors * pixels.counts).sum() / (3 * pixels.counts.sum()))
    source = image if isinstance(image, str | os.PathLike) else getattr(image, "filename", None)
    path = Path(os.fsdecode(source)).absolute() if source else None
    return Quantized(_trimmed(entries), indices, mse, backend.name, picture.appearance, path)


def learn_palette(
    images: Iterable[Any],
    n_colors: int = 256,
    *,
    space: str = "srgb",
    pinned: Any = (),
    random_state: Any = 0,
    device: str = "auto",
) -> np.ndarray:
    """One sRGB palette for many images or frames, which are read one at a time.

    Every pixel counts once. The parameters are those of `quantize`, whose `palette` takes the
    result.

    Examples
    --------
    >>> learn_palette((np.full((8, 8), grey, np.uint8) for grey in (10, 20, 250)), 2).tolist()
    [[15, 15, 15], [250, 250, 250]]
    """
    check_choice("space", space, SPACES)
    size, rng, known = _check_size(n_colors), as_generator(random_state), _as_pinned(pinned)
    backend = choose_backend(device).backend
    counted: list[tuple[np.ndarray, np.ndarray]] = []
    for image in [images] if isinstance(images, str | os.PathLike | Image.Image) else images:
        frames = as_picture(image, in_srgb=True).frames
        with backend.active():
            pixels: Pixels = backend.load_pixels(frames)
        counted.append((pixels.codes, pixels.counts))
        if sum(len(codes) for codes, _ in counted) >= 2 * len(counted[0][0]):
            counted = [merge_counts(counted)]
    if not counted:
        raise ValueError("there are no images to learn a palette from.")
    with backend.active():
        colors = mapping.as_colors(*merge_counts(counted), space, known)
        return _trimmed(learn(backend, colors, size, known, rng)[0])


def _check_size(n_colors: Any) -> int:
    if check_count("n_colors", n_colors) > MOST_COLORS:
        raise ValueError(f"n_colors is {n_colors:,}; the limit is {MOST_COLORS:,}.")
    return int(n_colors)


def _as_pinned(pinned: Any) -> np.ndarray:
    colors = as_palette(() if pinned is None else pinned, "pinned")
    return (
        colors[np.sort(np.unique(colors, axis=0, return_index=True)[1])] if len(colors) else colors
    )


def _trimmed(palette: np.ndarray) -> np.ndarray:
    return palette if (palette[:, 3] < 255).any() else palette[:, :3].copy()
