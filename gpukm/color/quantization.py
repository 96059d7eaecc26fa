"""`quantize` and `learn_palette`."""

import os
from collections.abc import Iterable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gpukm.backends import arrays
from gpukm.backends.numpy.color_pools import Counted, merge_counts, pool_colors
from gpukm.backends.pixels import (
    FULL_STRENGTH,
    Dither,
    Palette,
    Pixels,
    Pools,
    mean_squared_error,
    to_codes,
    to_points,
    to_rgba,
)
from gpukm.backends.protocol import Backend
from gpukm.backends.select import choose_backend
from gpukm.color.decoding import as_picture
from gpukm.color.palette import Learner, as_problem, learn, pool_count
from gpukm.color.palette_files import MOST_COLORS, as_palette
from gpukm.color.picture import Picture
from gpukm.color.quality import (
    Quality,
    QualityError,
    as_quality,
    fewest_colors,
    palette_error,
    quality_of,
)
from gpukm.color.result import Quantized
from gpukm.color.spaces import SPACES, space_named
from gpukm.datasets.parameters import as_generator, check_choice, check_count

DITHERS = ("floyd-steinberg", "ordered")
# For a shared palette each image is first pooled by itself, this much more finely.
FINER_POOLS = 4
NO_COLORS = np.empty(0, np.uint32)


class Recipe(NamedTuple):
    """Checked settings. Colours are codes."""

    size: int
    space: str
    seed: int
    pinned: np.ndarray = NO_COLORS
    palette: np.ndarray | None = None
    dither: Dither | None = None
    quality: Quality | None = None

    @property
    def needs_srgb(self) -> bool:
        """Colours that the caller names are sRGB, so the image must be too."""
        return self.palette is not None or len(self.pinned) > 0


def quantize(
    image: Any,
    n_colors: int = 256,
    *,
    quality: int | tuple[int, int] | None = None,
    dither: str | None = None,
    dither_strength: float = 1.0,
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
        The most entries. An image with no more colours than this loses nothing, unless `quality`
        asks for less.
    quality : int, or a pair (least, target), from 0 to 100, optional
        Use the fewest colours that reach the target, on pngquant's scale. If `n_colors` cannot
        reach the least, raise `ValueError`.
    dither : None, "floyd-steinberg" or "ordered", default=None
        With None, each pixel gets its nearest entry.
    dither_strength : float from 0 to 1, default=1
        Less gives less grain and a smaller file, but more banding.
    space : "srgb", "oklab" or "perceptual", default="srgb"
        Where distances are measured. sRGB gives the highest PSNR. "perceptual", the command
        line's default, gives the best-looking file for its size.
    palette : sequence of colours, or the path of a .json, .gpl or image file, optional
        Use exactly these sRGB entries, in this order, and ignore `n_colors`.
    pinned : sequence of colours, optional
        Entries that a learned palette must start with. A colour is 3 or 4 integers, a string
        such as "#ff8800", or a CSS name.
    random_state : int, Generator, RandomState or None, default=0
        Only a palette of more than 1,024 entries draws on it.
    device : str, default="auto"
        As for `KMeans`.

    Returns
    -------
    Quantized

    Examples
    --------
    >>> result = quantize(np.array([[0, 2], [200, 204]], np.uint8), 2)
    >>> result.palette.tolist(), result.indices.tolist()
    ([[1, 1, 1], [202, 202, 202]], [[0, 0], [1, 1]])
    """
    recipe = as_recipe(
        n_colors, space, pinned, random_state, palette, dither, dither_strength, quality
    )
    backend = choose_backend(device, image).backend
    picture = as_picture(image, in_srgb=recipe.needs_srgb)
    (result,) = quantize_pictures(backend, [picture], recipe, arrays.gpu_of(image) is None)
    check_quality(result, recipe)
    has_frames = len(result.indices) > 1 or len(getattr(image, "shape", ())) == 4
    with backend.active():
        indices = arrays.like(image, result.indices if has_frames else result.indices[0])
    source = image if isinstance(image, str | os.PathLike) else getattr(image, "filename", None)
    path = Path(os.fsdecode(source)).absolute() if source else None
    return Quantized(
        result.palette, indices, result.mse, backend.name, picture.appearance, path, result.quality
    )


def learn_palette(
    images: Iterable[Any],
    n_colors: int = 256,
    *,
    quality: int | tuple[int, int] | None = None,
    space: str = "srgb",
    pinned: Any = (),
    random_state: Any = 0,
    device: str = "auto",
) -> np.ndarray:
    """One sRGB palette for many images or frames, which are read one at a time.

    Every pixel counts once. The parameters are those of `quantize`, whose `palette` takes the
    result.

    Returns
    -------
    uint8 ndarray of shape (colours, 3), or (colours, 4) if any has alpha

    Examples
    --------
    >>> learn_palette((np.full((8, 8), grey, np.uint8) for grey in (10, 20, 250)), 2).tolist()
    [[15, 15, 15], [250, 250, 250]]
    """
    recipe = as_recipe(n_colors, space, pinned, random_state, quality=quality)
    backend = choose_backend(device).backend
    each = [images] if isinstance(images, str | os.PathLike | Image.Image) else images
    frames = (as_picture(image, in_srgb=True).frames for image in each)
    codes, reached = shared_palette(backend, frames, recipe)
    _check_reached(reached, len(codes), recipe)
    return _as_rows(codes)


def as_recipe(
    n_colors: Any,
    space: str,
    pinned: Any,
    random_state: Any,
    palette: Any = None,
    dither: str | None = None,
    strength: Any = 1.0,
    quality: Any = None,
) -> Recipe:
    check_choice("space", space, SPACES)
    if check_count("n_colors", n_colors) > MOST_COLORS:
        raise ValueError(f"n_colors is {n_colors:,}; the limit is {MOST_COLORS:,}.")
    if not isinstance(strength, Real) or not 0 <= float(strength) <= 1:
        raise ValueError(f"dither_strength must be a number from 0 to 1, not {strength!r}.")
    if dither is None and 0 < float(strength) < 1:
        raise ValueError("dither_strength needs a method; add dither='floyd-steinberg'.")
    method = None if dither is None else check_choice("dither", dither, DITHERS)
    steps = round(float(strength) * FULL_STRENGTH)
    pins = to_codes(as_palette(() if pinned is None else pinned, "pinned"))
    pins = np.array(list(dict.fromkeys(pins.tolist())), np.uint32)
    given = None
    if palette is not None:
        if len(pins):
            raise ValueError("pinned colours need a learned palette; add them to palette instead.")
        # As they are, since a clear entry may have any colour.
        if not len(given := as_palette(palette, "palette").view("<u4")[:, 0]):
            raise ValueError("palette has no colours.")
    seed = int(as_generator(random_state).integers(2**63))
    dithering = Dither(method, steps) if method and steps else None
    return Recipe(int(n_colors), space, seed, pins, given, dithering, as_quality(quality))


def quantize_pictures(
    backend: Backend, pictures: Sequence[Picture], recipe: Recipe, on_host: bool = True
) -> list[Quantized]:
    """Pictures share their launches, and each gets the result that it would get alone."""
    space, count = space_named(recipe.space), len(pictures)
    with backend.active():
        pixels: Pixels = backend.load_pixels([picture.frames for picture in pictures], space)
        is_pooled = recipe.palette is None or recipe.quality is not None
        pools = pixels.pool(pool_count(recipe.size)) if is_pooled else []
        if recipe.palette is None:
            palettes = _learned(backend, pixels, pools, recipe)
        else:
            palettes = [Palette(recipe.palette * (recipe.palette >= 2**24))] * count
        painted = pixels.paint(palettes, recipe.dither, on_host)
    results = []
    for i, (picture, (codes, _), (indices, error)) in enumerate(
        zip(pictures, palettes, painted, strict=True)
    ):
        reached = quality_of(palette_error(pools[i], codes, space)) if recipe.quality else None
        rows = _as_rows(codes if recipe.palette is None else recipe.palette)
        mse = mean_squared_error(error, indices.size)
        results.append(
            Quantized(rows, indices, mse, backend.name, picture.appearance, None, reached)
        )
    return results


def shared_palette(
    backend: Backend, images: Iterable[Any], recipe: Recipe
) -> tuple[np.ndarray, int | None]:
    """The codes of one palette for all these frames, and its quality if one is asked for."""
    space, most = space_named(recipe.space), pool_count(recipe.size)
    counted: list[Counted] = []
    for frames in images:
        with backend.active():
            pixels = backend.load_pixels([frames], space)
            (own,) = pixels.pool(FINER_POOLS * most)
        counted.append(Counted(own.codes, own.weights))
        if sum(len(part.codes) for part in counted) >= 2 * len(counted[0].codes):
            counted = [merge_counts(counted)]
    if not counted:
        raise ValueError("there are no images to learn a palette from.")
    colors = merge_counts(counted)
    pools = pool_colors(colors, to_points(colors.codes, space), most)
    with backend.active():
        codes = _learned(backend, pixels, [pools], recipe)[0].codes
    return codes, quality_of(palette_error(pools, codes, space)) if recipe.quality else None


def _learned(backend: Backend, pixels: Pixels, pools: list[Pools], recipe: Recipe) -> list[Palette]:
    space = space_named(recipe.space)
    learner = Learner(backend, pixels, space, recipe.seed)
    problems = [as_problem(own, recipe.pinned, space) for own in pools]
    if recipe.quality is None:
        return learn(learner, problems, recipe.size)
    palettes = []
    for problem in problems:

        def of_size(size: int, problem: Any = problem) -> Palette:
            return learn(learner, [problem], size)[0]

        palettes.append(fewest_colors(problem, recipe.size, recipe.quality.target, space, of_size))
    return palettes


def check_quality(result: Quantized, recipe: Recipe) -> None:
    _check_reached(result.quality, len(result.palette), recipe)


def _check_reached(reached: int | None, colors: int, recipe: Recipe) -> None:
    if recipe.quality and reached is not None and reached < recipe.quality.least:
        raise QualityError(
            f"{colors:,} colours reach quality {reached}, and the least asked for is "
            f"{recipe.quality.least}."
        )


def _as_rows(codes: np.ndarray) -> np.ndarray:
    rows = to_rgba(codes)
    return rows if (rows[:, 3] < 255).any() else rows[:, :3].copy()
