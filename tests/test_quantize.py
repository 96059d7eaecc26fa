"""Colour quantization of arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn import cluster
from sklearn.datasets import load_sample_image

from gpukm import learn_palette, quantize
from gpukm.color.spaces import to_colors, to_points
from tests import reference

PHOTO = load_sample_image("china.jpg")
DITHERS = [None, "floyd-steinberg", "ordered"]


def shown(result):
    return result.palette[result.indices]


def ramp(height=24, width=256):
    return np.tile(np.arange(width, dtype=np.uint8), (height, 1))


@pytest.mark.parametrize("k", [1, 16, 300])
def test_each_pixel_gets_its_nearest_entry(device, k):
    image = PHOTO[::14, ::14]
    result = quantize(image, k, device=device)
    assert result.palette.shape == (k, 3) and result.palette.dtype == np.uint8
    assert result.indices.dtype == (np.uint8 if k <= 256 else np.uint16)
    assert_array_equal(
        result.indices.ravel(), reference.labels(image.reshape(-1, 3), result.palette)
    )
    assert result.mse == pytest.approx(np.square(shown(result) - image.astype(float)).mean())


def test_a_whole_photograph_is_as_good_as_full_k_means():
    result, pixels = quantize(PHOTO, 32, device="cpu"), PHOTO.reshape(-1, 3)
    assert_array_equal(result.indices.ravel(), reference.labels(pixels, result.palette))
    centers = cluster.KMeans(32, random_state=0).fit(pixels[::7]).cluster_centers_.round()
    assert result.mse < 1.02 * reference.inertia(pixels, centers) / pixels.size


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 12), st.integers(1, 12), st.integers(1, 4)),
    colors=st.integers(1, 16),
    dither=st.sampled_from(DITHERS),
    space=st.sampled_from(["srgb", "oklab"]),
    seed=st.integers(0, 999),
)
@pytest.mark.filterwarnings("error")
def test_few_colours_are_kept_exactly(device, shape, colors, dither, space, seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(1, 255, (colors, shape[2]), np.uint8)[rng.integers(colors, size=shape[:2])]
    result = quantize(image, 16, dither=dither, space=space, device=device)
    assert_array_equal(
        shown(result), image[..., [[0, 0, 0], [0, 0, 0, 1], [0, 1, 2], [0, 1, 2, 3]][shape[2] - 1]]
    )
    assert len(result.palette) == len(np.unique(image.reshape(-1, shape[2]), axis=0))
    assert result.psnr == np.inf


def test_two_colours_at_every_alpha_use_the_whole_palette():
    image = np.zeros((2, 256, 4), np.uint8)
    image[0, :, 0], image[1, :, 2], image[..., 3] = 255, 255, np.arange(256)
    result = quantize(image, 256, device="cpu")
    assert len(np.unique(result.palette, axis=0)) == len(np.unique(result.indices)) == 256


@pytest.mark.parametrize("dither", DITHERS)
@pytest.mark.parametrize("space", ["srgb", "oklab"])
def test_clear_stays_clear_and_opaque_stays_opaque(device, dither, space):
    radius = np.hypot(*(np.indices((40, 40)) - 20))
    image = np.dstack(
        [PHOTO[:400:10, :400:10], (255 * (18 - radius) / 8).clip(0, 255).astype(np.uint8)]
    )
    result = quantize(image, 12, dither=dither, space=space, device=device)
    assert np.count_nonzero(result.palette[:, 3] == 0) == 1
    for level in (0, 255):
        assert (shown(result)[image[..., 3] == level, 3] == level).all()
    assert np.abs(shown(result)[..., 3] - image[..., 3].astype(int)).mean() < 20


@pytest.mark.parametrize("dither", DITHERS[1:])
def test_dithering_keeps_a_ramps_average_and_a_flat_blocks_colour(device, dither):
    image, greys = (
        np.hstack([ramp(), np.full((24, 40), 85, np.uint8)]),
        [[v] * 3 for v in (0, 85, 170, 255)],
    )
    plain, dithered = (
        shown(quantize(image, palette=greys, dither=d, device=device))[..., 0]
        for d in (None, dither)
    )
    assert (dithered[:, 256:] == 85).all()

    def blurred_error(picture):
        return np.abs((picture - image.astype(float)).reshape(3, 8, -1, 8).mean(axis=(1, 3))).mean()

    assert blurred_error(dithered) < 0.15 * blurred_error(plain)


@pytest.mark.parametrize("shape", [(9, 1), (7, 2), (1, 9), (6, 3), (45, 70)])
def test_floyd_steinberg_matches_a_plain_scan(device, shape):
    frames = np.random.default_rng(0).integers(1, 255, (2, *shape, 1), np.uint8)
    result = quantize(frames, palette=["black", "white"], dither="floyd-steinberg", device=device)
    for frame, indices in zip(frames, result.indices, strict=True):
        assert_array_equal(indices, reference.floyd_steinberg(frame[..., 0]))


def test_oklab_matches_its_published_values_and_inverts():
    colors = np.array([[255, 0, 0, 255], [255, 255, 255, 255], [0, 0, 255, 255]], np.uint8)
    lab = to_points(colors, "oklab", False) / 255 + [0.5, 0, 0]
    assert (
        lab.round(3).tolist()
        == np.array([[0.628, 0.225, 0.126], [1, 0, 0], [0.452, -0.032, -0.312]]).tolist()
    )
    colors = np.random.default_rng(0).integers(1, 256, (2000, 4), np.uint8)
    assert_array_equal(to_colors(to_points(colors, "oklab", True), "oklab"), colors)


def test_pinned_colours_come_first_and_the_rest_adapt(device):
    image = PHOTO[::14, ::14]
    result = quantize(image, 8, pinned=["#ff00ff", (250, 250, 250), "magenta"], device=device)
    assert (
        result.palette[:2].tolist() == [[255, 0, 255], [250, 250, 250]] and len(result.palette) == 8
    )
    assert result.mse < 1.1 * quantize(image, 6, device="cpu").mse


def test_a_shared_palette_is_that_of_all_the_pixels(device):
    parts = np.split(PHOTO[:420:12, ::12], 5)
    palette = learn_palette(iter(parts), 10, device=device)
    assert_array_equal(palette, quantize(np.vstack(parts), 10, device=device).palette)


def test_a_small_bright_detail_gets_an_entry():
    image = PHOTO.copy()
    image[:8, :8] = [0, 255, 0]
    assert shown(quantize(image, 64, device="cpu"))[0, 0].tolist() == [0, 255, 0]


def test_counting_in_pieces_changes_nothing(monkeypatch):
    image = np.dstack([PHOTO, PHOTO[..., 0] | 1])[::2, ::2]
    whole = quantize(image, 8, device="cpu")
    monkeypatch.setattr("gpukm.backends.numpy.pixels.SORTED_PIXELS", 1000)
    assert_array_equal(shown(quantize(image, 8, device="cpu")), shown(whole))


def test_a_device_image_is_answered_on_the_device(cuda):
    image = np.ascontiguousarray(PHOTO[::20, ::20])
    result = quantize(cuda.asarray(image), 8)
    assert result.device == "cuda:0"
    assert_array_equal(
        result.indices.get(), quantize(image, palette=result.palette, device="cpu").indices
    )


def test_other_element_types_are_scaled():
    for image in (ramp() / 255, ramp().astype(np.uint16) * 257, ramp().tolist()):
        assert_array_equal(shown(quantize(image, device="cpu"))[..., 0], ramp())


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((3, 20, 20), np.uint8), {}, r"channels.*\(3, 20, 20\)"),
        (np.zeros((0, 4, 3), np.uint8), {}, "empty"),
        (np.full((2, 2), 200.0), {}, "from 0 to 1"),
        (np.full((2, 2), np.nan), {}, "nan"),
        (np.broadcast_to(np.uint8(0), (30_000, 30_000)), {}, "limits"),
        (ramp(), {"n_colors": 0}, "n_colors"),
        (ramp(), {"dither": "noise"}, "dither"),
        (ramp(), {"space": "hsv"}, "space"),
        (ramp(), {"palette": [[0, 0, 256]]}, "palette has"),
        (ramp(), {"pinned": ["red", "blue"], "n_colors": 1}, "need 2 entries"),
    ],
)
def test_bad_input_is_described(image, options, message):
    with pytest.raises(ValueError, match=message):
        quantize(image, **options)
