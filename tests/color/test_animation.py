"""Reading and writing APNG and animated GIF."""

import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

from gpukm import quantize
from tests.color.pictures import PHOTO, chunk, png_file, png_stream, rgba, round_trip, shown


def played(path):
    """The frames and their durations, as Pillow reads them."""
    with Image.open(path) as image:
        frames = ImageSequence.Iterator(image)
        pairs = [(rgba(frame.convert("RGBA")), frame.info.get("duration")) for frame in frames]
    return map(np.array, zip(*pairs, strict=True))


def random_patches(seed, alphas):
    """Each frame's pixels, top, left, disposal and blending, on a canvas of 4 x 5."""
    rng, patches = np.random.default_rng(seed), []
    for number in range(5):
        top, left = rng.integers(3, size=2) * (number > 0)
        pixels = rng.choice([0, 255], (4 - top, 5 - left, 4))
        pixels[..., 3] = rng.choice(alphas, pixels.shape[:2])
        patches.append((pixels, top, left, rng.integers(3), rng.integers(2)))
    return patches


def composed(patches):
    """The APNG specification's rules, on premultiplied floats."""
    canvas, frames = np.zeros((4, 5, 4)), []
    for pixels, top, left, disposal, is_blended in patches:
        before, source = canvas.copy(), premultiplied(pixels)
        canvas[top:, left:] = (
            source + is_blended * (1 - source[..., 3:] / 255) * before[top:, left:]
        )
        frames.append(canvas.copy())
        canvas[top:, left:] = [canvas[top:, left:], 0, before[top:, left:]][disposal]
    return np.array(frames)


def premultiplied(pixels):
    return np.concatenate([pixels[..., :3] * (pixels[..., 3:] / 255), pixels[..., 3:]], axis=-1)


@settings(max_examples=25)
@given(seed=st.integers(0, 9999), has_cover=st.booleans())
def test_apng_frames_are_blended_and_disposed_of(seed, has_cover):
    patches, chunks = (
        random_patches(seed, [0, 100, 255]),
        [chunk(b"acTL", struct.pack(">II", 5, 0))],
    )
    chunks += [chunk(b"IDAT", png_stream(np.full((4, 5, 4), 77)))] * has_cover
    sequence = iter(range(99))
    for number, (pixels, top, left, *operations) in enumerate(patches):
        control = next(sequence), 5 - left, 4 - top, left, top, 1, 10, *operations
        chunks.append(chunk(b"fcTL", struct.pack(">5I2H2B", *control)))
        if number or has_cover:
            chunks.append(chunk(b"fdAT", struct.pack(">I", next(sequence)) + png_stream(pixels)))
        else:
            chunks.append(chunk(b"IDAT", png_stream(pixels)))
    result = quantize(Image.open(io.BytesIO(png_file(5, 4, 8, 6, *chunks))), device="cpu")
    assert_allclose(premultiplied(rgba(shown(result))), composed(patches), atol=2)


@settings(max_examples=25)
@given(seed=st.integers(0, 9999))
def test_gif_frames_are_drawn_and_disposed_of(seed):
    patches = [(*patch[:4], 1) for patch in random_patches(seed, [0, 255])]
    patches[0][0][..., 3] = 255  # a clear ground then shows only through disposal
    table = bytes(255 * (i >> shift & 1) for i in range(16) for shift in range(3))
    data = b"GIF89a" + struct.pack("<HH3B", 5, 4, 0xF3, 7, 0) + table
    for number, (pixels, top, left, disposal, _) in enumerate(patches):
        indices = np.where(pixels[..., 3], pixels[..., :3] // 255 @ [1, 2, 4], 8).astype(np.uint8)
        data += struct.pack("<4BH2B", 0x21, 0xF9, 4, (disposal + 1) << 2 | (number > 0), 5, 8, 0)
        data += struct.pack("<B4H2B", 0x2C, left, top, 5 - left, 4 - top, 0, 8)
        data += Image.fromarray(indices).tobytes("gif", "L") + b"\0"
    result = quantize(Image.open(io.BytesIO(data + b";")), device="cpu")
    assert_array_equal(rgba(shown(result)), composed(patches))


@settings(max_examples=20)
@given(seed=st.integers(0, 9999), alphas=st.sampled_from([(255,), (0, 255), (0, 90, 255)]))
def test_a_written_animation_plays_the_same_frames(tmp_path, seed, alphas):
    rng = np.random.default_rng(seed)
    palette = rgba(np.column_stack([rng.integers(256, size=(8, 3)), rng.choice(alphas, 8)]))
    indices = rng.integers(8, size=(5, 12, 14))
    for number in range(1, 5):
        is_kept = rng.random((12, 14)) >= rng.choice([0, 0.02, 0.5])
        indices[number][is_kept] = indices[number - 1][is_kept]
    for name in ["out.png", "out.gif"][: 2 - (90 in alphas)]:
        quantize(palette[indices], device="cpu").save(tmp_path / name)
        assert_array_equal(rgba(shown(quantize(tmp_path / name, device="cpu"))), palette[indices])
        assert_array_equal(next(played(tmp_path / name)), palette[indices])


@pytest.mark.parametrize("output", ["out.png", "out.gif"])
@pytest.mark.parametrize(
    ("name", "loop", "plays"), [("in.gif", 2, 3), ("in.png", 1, 1), ("in.png", 0, 0)]
)
@pytest.mark.parametrize("background", [(0, 0, 0, 0), (9, 9, 9, 255)])
def test_an_animation_keeps_its_frames_timing_and_looping(
    tmp_path, output, name, loop, plays, background
):
    frames = np.full((3, 12, 12, 4), background, np.uint8)
    for number, color in enumerate([(255, 0, 0, 255), (255, 0, 0, 255), (0, 200, 0, 255)]):
        frames[number, 2:5, 4 * number : 4 * number + 3] = color
    first, *rest = map(Image.fromarray, frames)
    saving = {"save_all": True, "append_images": rest, "duration": [20, 500, 70], "loop": loop}
    written = round_trip(first, tmp_path, name, output, disposal=2 * (name == "in.gif"), **saving)
    assert written.info.get("loop") == (
        plays if output == "out.png" else {0: 0, 1: None, 3: 2}[plays]
    )
    seen = [
        (np.array(f.convert("RGBA")), f.info["duration"]) for f in ImageSequence.Iterator(written)
    ]
    assert [duration for _, duration in seen] == [20, 500, 70]
    for (pixels, _), expected in zip(seen, frames, strict=True):
        assert_array_equal(pixels * (pixels[..., 3:] > 0), expected)


@pytest.mark.parametrize("rate", [24, 30, 60])
@pytest.mark.filterwarnings("ignore:a GIF shows at most")
def test_a_gif_keeps_the_speed_with_delays_that_browsers_honour(tmp_path, rate):
    first, *rest = (Image.new("L", (2, 2), level) for level in range(2 * rate))
    saving = {"save_all": True, "append_images": rest, "duration": 1000 / rate}
    round_trip(first, tmp_path, output="out.gif", **saving)
    frames, durations = played(tmp_path / "out.gif")
    assert durations.min() >= 20 and len(frames) >= 2 * min(rate, 50)
    first.save(tmp_path / "source.png", **saving)
    with Image.open(tmp_path / "source.png") as source:  # older Pillow rounds it to milliseconds
        duration = source.info["duration"]
    assert_allclose(durations.cumsum(), (frames[:, 0, 0, 0] + 1.0) * duration, atol=20)


@pytest.mark.parametrize("name", ["out.png", "out.gif"])
@pytest.mark.parametrize("dither", [None, "floyd-steinberg"])
def test_a_still_background_is_stored_once(tmp_path, name, dither):
    frames = np.repeat(PHOTO[None, ::4, ::4], 8, axis=0)
    for number, frame in enumerate(frames):
        frame[:4, 4 * number :][:, :4] = frame[-4:, -4 * number - 4 :][:, :4] = 0
    sizes = []
    for image in (frames[0], frames):
        quantize(image, 64, dither=dither, device="cpu").save(tmp_path / name)
        sizes.append((tmp_path / name).stat().st_size)
    assert sizes[1] < 1.3 * sizes[0]
