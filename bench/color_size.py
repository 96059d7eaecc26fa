"""File sizes beside pngquant's, at equal SSIMULACRA 2 and at the same --quality.

No constant in gpukm was chosen on these images. The screenshots and icons come from Debian's
gnome-user-docs and oxygen-icon-theme, installed or else unpacked into the --public folder.
"""

import io
import shutil
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import gpukm
from bench.measure import Line
from gpukm.color.result import encode

SIDE = 384  # larger images are cropped, since the scorer is slow
COUNTS = (16, 32, 64, 128, 256)
QUALITIES = (50, 80)
SCREENSHOTS = (
    "shell-appts-classic",
    "shell-exit-expanded",
    "shell-appmenu-shell",
    "nautilus-icons",
)
ICONS = ("apps/k3b", "apps/kmail2", "devices/camera-photo", "places/user-home")


class Result(NamedTuple):
    score: float
    size: int


def charts() -> Iterator[Image.Image]:
    from matplotlib.figure import Figure

    rng, grid = np.random.default_rng(7), np.linspace(-3, 3, 60)
    for draw in (
        lambda axes: axes.stackplot(
            range(12), rng.random((6, 12)), labels=list("abcdef"), alpha=0.8
        ),
        lambda axes: axes.hexbin(*rng.normal(size=(2, 5000)), gridsize=18, label="counts"),
        lambda axes: [
            axes.plot(grid, np.sinc(grid * n), "o-", ms=3, label=n) for n in (1, 2, 3, 4)
        ],
    ):
        figure, file = Figure(figsize=(SIDE / 100, 3), layout="constrained"), io.BytesIO()
        draw(axes := figure.subplots())
        axes.legend(loc="upper right")
        figure.savefig(file, format="png")
        yield Image.open(file)


def images(root: Path) -> dict[str, list[Image.Image]]:
    from skimage import data
    from sklearn.datasets import load_sample_image

    photographs = [data.astronaut(), data.chelsea(), data.coffee(), load_sample_image("china.jpg")]
    screenshots = [root / f"usr/share/help/C/gnome-help/figures/{name}.png" for name in SCREENSHOTS]
    icons = [root / f"usr/share/icons/oxygen/base/256x256/{name}.png" for name in ICONS]
    return {
        "photographs": [Image.fromarray(pixels) for pixels in photographs],
        "screenshots": [Image.open(path) for path in screenshots if path.exists()],
        "charts": list(charts()),
        "sprites with alpha": [Image.open(path) for path in icons if path.exists()],
    }


def as_png(image: Image.Image) -> bytes:
    """Only the pixels, so that neither side has a profile to apply or keep."""
    file, pixels = io.BytesIO(), np.asarray(image.convert("RGBA"))
    top, left = (max(0, (side - SIDE) // 2) for side in pixels.shape[:2])
    Image.fromarray(pixels[top : top + SIDE, left : left + SIDE]).save(
        file, "PNG", compress_level=1
    )
    return file.getvalue()


def judged(original: bytes, written: bytes) -> Result:
    """With alpha, the worse score over a dark and a light ground, as the reference tool takes."""
    from ssimulacra2 import compute_ssimulacra2

    def over(level: int, data: bytes) -> io.BytesIO:
        image, file = Image.open(io.BytesIO(data)).convert("RGBA"), io.BytesIO()
        ground = Image.new("RGBA", image.size, (level, level, level, 255))
        Image.alpha_composite(ground, image).convert("RGB").save(file, "BMP")
        return file

    is_opaque = Image.open(io.BytesIO(original)).getextrema()[3][0] == 255
    levels = (25, 230)[is_opaque:]
    scores = [compute_ssimulacra2(over(level, original), over(level, written)) for level in levels]
    return Result(min(scores), len(written))


def ours(original: bytes, is_dithered: bool, count: int, quality: int | None = None) -> Result:
    """What `gpukm quantize --strip` writes."""
    image, dither = Image.open(io.BytesIO(original)), "floyd-steinberg" if is_dithered else None
    result = gpukm.quantize(image, count, quality=quality, dither=dither, space="perceptual")
    return judged(original, encode(result, "png", is_marked=False))


def theirs(original: bytes, is_dithered: bool, count: int, quality: int = 100) -> Result:
    options = ["--strip", f"--quality=0-{quality}", *["--nofs"] * (not is_dithered), str(count)]
    return judged(original, subprocess.check_output(["pngquant", *options, "-"], input=original))


def sizes_at_equal_score(*curves: list[Result]) -> list[float]:
    """Each curve's geometric mean size over the scores that both reach: a Bjøntegaard delta."""
    points = [np.array(sorted(curve)).T for curve in curves]
    low, high = max(scores[0] for scores, _ in points), min(scores[-1] for scores, _ in points)
    common = np.linspace(low, high, 50)
    return [np.exp(np.interp(common, scores, np.log(sizes)).mean()) for scores, sizes in points]


def as_line(work: str, pairs: list, note: str) -> Line:
    own, other = np.exp(np.log(pairs).mean(axis=0)) / 1000
    return Line(work, "pngquant", own, other, "kB", f"size {own / other - 1:+.1%}; {note}")


def compare(kind: str, originals: list[bytes], is_dithered: bool) -> Iterator[Line]:
    work = f"{len(originals)} {kind}, {'un' * (not is_dithered)}dithered"
    pairs = [
        sizes_at_equal_score(
            *([side(each, is_dithered, k) for k in COUNTS] for side in (ours, theirs))
        )
        for each in originals
    ]
    each = ", ".join(f"{own / other - 1:+.0%}" for own, other in pairs)
    yield as_line(f"{work}, equal score", pairs, f"image by image {each}")

    both = [
        (ours(original, is_dithered, 256, quality), theirs(original, is_dithered, 256, quality))
        for original in originals
        for quality in QUALITIES
    ]
    gain = np.mean([own.score - other.score for own, other in both])
    wins = sum(own.score >= other.score and own.size <= other.size for own, other in both)
    note = f"score {gain:+.1f}; no larger and no worse in {wins} of {len(both)}"
    sizes = [(own.size, other.size) for own, other in both]
    yield as_line(f"{work}, --quality {' and '.join(map(str, QUALITIES))}", sizes, note)


def run(options: Namespace) -> Iterator[Line]:
    if shutil.which("pngquant") and all(map(find_spec, ("ssimulacra2", "skimage", "matplotlib"))):
        for kind, found in images(options.public or Path("/")).items():
            for is_dithered in (False, True) if found else ():
                yield from compare(kind, [as_png(image) for image in found], is_dithered)
