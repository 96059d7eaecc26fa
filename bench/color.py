"""The speed of colour quantization on the CPU, beside libimagequant, pngquant and scikit-learn."""

import os
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn import cluster, datasets

import gpukm
from bench.measure import Line, timed

FOLDER_IMAGES = 1000
QUANTIZE = [sys.executable, "-m", "gpukm", "quantize", "-q", "--device", "cpu"]
DITHER = ["--dither", "floyd-steinberg"]


def images() -> dict[str, np.ndarray]:
    from matplotlib.figure import Figure
    from skimage import data

    figure = Figure(figsize=(12.8, 8))
    plots = figure.subplots(2, 2).ravel()
    plots[0].imshow(data.coffee())
    plots[1].contourf(data.moon(), 12)
    for axes in plots[2:]:
        axes.plot(
            np.random.default_rng(0).normal(size=(200, 6)).cumsum(axis=0), label=list("abcdef")
        )
        axes.legend()
    with tempfile.TemporaryFile() as file:
        figure.savefig(file, format="png")
        screenshot = np.asarray(Image.open(file).convert("RGB"))
    radius = np.hypot(*(np.indices((300, 451)) - np.array([150, 225])[:, None, None]))
    sprite = np.dstack([data.chelsea(), (255 * (148 - radius) / 30).clip(0, 255).astype(np.uint8)])
    large = np.asarray(
        Image.fromarray(data.rocket()).resize((6000, 4000), Image.Resampling.BICUBIC)
    )
    grain = np.random.default_rng(0).integers(-3, 4, large.shape, np.int8)
    return {
        "icon": np.asarray(Image.fromarray(data.astronaut()).resize((64, 64))),
        "sprite": sprite,
        "astronaut": data.astronaut(),
        "china": datasets.load_sample_image("china.jpg"),
        "flower": datasets.load_sample_image("flower.jpg"),
        "hubble": data.hubble_deep_field(),
        "screenshot": screenshot,
        "retina": data.retina(),
        "enlarged rocket": (large + grain).clip(0, 255).astype(np.uint8),
    }


def libimagequant(rgba: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    import imagequant

    height, width = rgba.shape[:2]
    indices, palette = imagequant.quantize_raw_rgba_bytes(rgba.tobytes(), width, height, 0.0, k)
    return np.uint8(palette).reshape(-1, 4), np.frombuffer(indices, np.uint8).reshape(height, width)


def over(background: int, pixels: np.ndarray) -> np.ndarray:
    alpha = pixels[..., 3:] / 255 if pixels.shape[-1] == 4 else 1.0
    return pixels[..., :3] * alpha + background * (1 - alpha)


def quality(image: np.ndarray, palette: np.ndarray, indices: np.ndarray) -> tuple[float, float]:
    """PSNR and mean CIEDE2000, over black and white, on an even grid of at most 300,000 pixels."""
    from skimage.color import deltaE_ciede2000, rgb2lab

    step = int(np.ceil(np.sqrt(indices.size / 300_000)))
    image, shown = image[::step, ::step], palette[indices[::step, ::step]]
    pairs = [(over(level, image), over(level, shown)) for level in (0, 255)[: image.shape[2] - 2]]
    mse = np.mean([np.square(a - b).mean() for a, b in pairs])
    difference = np.mean(
        [deltaE_ciede2000(rgb2lab(a / 255), rgb2lab(b / 255)).mean() for a, b in pairs]
    )
    return 10 * np.log10(255**2 / mse), difference


def compare(name: str, image: np.ndarray, k: int) -> tuple[Line, list[float]]:
    rgba = np.asarray(Image.fromarray(image).convert("RGBA"))
    ours, seconds = timed(lambda: gpukm.quantize(image, k, device="cpu"), 1)
    theirs, their_seconds = timed(lambda: libimagequant(rgba, k), 1)
    tuned = gpukm.quantize(image, k, space="perceptual", device="cpu")
    psnr, difference = quality(image, *theirs)
    own, perceptual = (quality(image, result.palette, result.indices) for result in (ours, tuned))
    gaps = [own[0] - psnr, own[1] / difference - 1, perceptual[1] / difference - 1]
    work = f"{name}, {image.shape[1]} x {image.shape[0]}, {k} colours"
    return Line(work, "libimagequant", seconds, their_seconds, note=described(gaps)), gaps


def described(gaps: list[float]) -> str:
    return "PSNR {:+.2f} dB; CIEDE2000 {:+.1%}, with space='perceptual' {:+.1%}".format(*gaps)


def write_crops(folder: Path, pictures: list[np.ndarray]) -> None:
    """Crops of 128 to 384 pixels a side."""
    rng = np.random.default_rng(0)
    for number in range(FOLDER_IMAGES):
        picture, (height, width) = pictures[number % len(pictures)], rng.integers(128, 385, 2)
        top, left = rng.integers(np.subtract(picture.shape[:2], (height, width)))
        crop = picture[top : top + height, left : left + width]
        Image.fromarray(crop).save(folder / f"{number}.png", compress_level=1)


def compare_folder(folder: Path, is_dithered: bool) -> Line:
    """Whole commands. pngquant gets a process per core, each with one thread, its quickest way."""
    files, cores = sorted(folder.glob("*.png")), os.cpu_count() or 1
    run_pngquant = partial(subprocess.check_call, env=os.environ | {"OMP_NUM_THREADS": "1"})
    options = ["-f", "--ext", ".theirs", *["--nofs"] * (not is_dithered), "256"]
    with tempfile.TemporaryDirectory() as output, ThreadPoolExecutor(cores) as pool:
        command = [*QUANTIZE, str(folder), "-o", output, *DITHER * is_dithered]
        seconds = timed(lambda: subprocess.check_call(command))[1]
        jobs = [["pngquant", *options, *files[i::cores]] for i in range(cores)]
        theirs = timed(lambda: list(pool.map(run_pngquant, jobs)))[1]
        written = Path(output).iterdir(), folder.glob("*.theirs")
        sizes = [sum(path.stat().st_size for path in paths) for paths in written]
    work = f"a folder of {len(files):,} images, 256 colours, {'un' * (not is_dithered)}dithered"
    return Line(
        work, "pngquant", seconds, theirs, note=f"output size {sizes[0] / sizes[1] - 1:+.1%}"
    )


def compare_one_file(image: np.ndarray) -> Line:
    """Whole commands, dithered. Python may keep its bytecode, as in an installed package."""
    variables = {name: own for name, own in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as scratch:
        source, output = f"{scratch}/in.png", ["-f", "-o", f"{scratch}/out.png"]
        Image.fromarray(image).save(source, compress_level=1)
        commands = [*QUANTIZE, source, *output, *DITHER], ["pngquant", *output, source]
        times = [timed(partial(subprocess.check_call, each, env=variables))[1] for each in commands]
    work = f"one file of {image.shape[1]} x {image.shape[0]}, 256 colours, dithered"
    return Line(work, "pngquant", *times)


def compare_calls(pictures: dict[str, np.ndarray]) -> Iterator[Line]:
    """Undithered, from an array to a palette and indices."""
    results = [compare(name, image, k) for name, image in pictures.items() for k in (16, 256)]
    lines, gaps = [line for line, _ in results], np.array([gaps for _, gaps in results])
    yield from lines
    times = np.exp(np.log([(line.ours, line.theirs) for line in lines]).mean(axis=0))
    yield Line(
        "mean of the above (times geometric)", "libimagequant", *times, note=described(gaps.mean(0))
    )

    image = pictures["astronaut"]
    seconds = timed(lambda: gpukm.quantize(image, 256, device="cpu"))[1]
    theirs = timed(
        lambda: cluster.KMeans(256, random_state=0).fit(np.float32(image.reshape(-1, 3)))
    )[1]
    yield Line("astronaut, 256 colours", "scikit-learn on all pixels", seconds, theirs)


def compare_commands(pictures: dict[str, np.ndarray]) -> Iterator[Line]:
    for name in ("icon", "enlarged rocket"):
        yield compare_one_file(pictures[name])
    names = ("astronaut", "china", "flower", "hubble", "screenshot", "retina")
    with tempfile.TemporaryDirectory() as folder:
        write_crops(Path(folder), [pictures[name] for name in names])
        for is_dithered in (False, True):
            yield compare_folder(Path(folder), is_dithered)


def run(options: Namespace) -> Iterator[Line]:
    if all(map(find_spec, ("imagequant", "skimage", "matplotlib"))):
        pictures = images()
        yield from compare_calls(pictures)
        if shutil.which("pngquant"):
            yield from compare_commands(pictures)
