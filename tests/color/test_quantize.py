"""Colour quantization of arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster

from gpukm import learn_palette, quantize
from gpukm.backends.pixels import RADIUS, to_codes, to_points
from gpukm.color.spaces import SPACES, space_named, to_colors
from tests import reference
from tests.color.pictures import PHOTO, ramp, rgba, shown, sprite

DITHERS = [None, "floyd-steinberg", "ordered"]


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
    space=st.sampled_from(["srgb", "perceptual"]),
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
@pytest.mark.parametrize("space", ["srgb", "perceptual"])
def test_clear_stays_clear_and_opaque_stays_opaque(device, dither, space):
    image = sprite()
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
    frames = np.random.default_rng(0).integers(1, 254, (2, *shape, 1), np.uint8)
    frames[1] += frames[1] == frames[0]  # an unchanged pixel would keep its entry
    result = quantize(frames, palette=["black", "white"], dither="floyd-steinberg", device=device)
    for frame, indices in zip(frames, result.indices, strict=True):
        assert_array_equal(indices, reference.floyd_steinberg(frame[..., 0]))


def test_oklab_matches_its_published_values():
    oklab = space_named("oklab")
    colors = to_codes(np.uint8([[255, 0, 0], [255, 255, 255], [0, 0, 255]]))
    lab = to_points(colors, oklab)[:3].T / (2 * RADIUS) + [0.5, 0, 0]
    assert_allclose(lab, [[0.628, 0.225, 0.126], [1, 0, 0], [0.452, -0.032, -0.312]], atol=1e-3)


@pytest.mark.parametrize("space", [*map(space_named, SPACES)], ids=SPACES)
def test_points_lead_back_to_their_colours(space):
    colors = np.random.default_rng(0).integers(64, 256, (2000, 4), np.uint8)
    back = to_colors(to_points(to_codes(colors), space).T, space)
    assert_allclose(back[:, None].view(np.uint8).astype(int), colors, atol=3)


@pytest.mark.parametrize("dither", DITHERS)
@pytest.mark.parametrize("space", ["srgb", "perceptual"])
def test_the_error_is_that_of_the_pixels_returned(device, dither, space):
    for image in (sprite(20), PHOTO[::20, ::20]):
        result = quantize(image, 6, dither=dither, space=space, device=device)
        errors = []
        for ground in (0, 255):
            true, seen = (
                (each[..., :3] - ground) * each[..., 3:] / 255
                for each in (rgba(image).astype(float), rgba(shown(result)).astype(float))
            )
            errors.append(np.square(true - seen).mean())
        assert result.mse == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("dither", DITHERS[1:])
def test_less_strength_gives_less_grain(dither):
    plain = quantize(ramp(), 8, device="cpu").indices
    changed = [
        (
            quantize(ramp(), 8, dither=dither, dither_strength=s, device="cpu").indices != plain
        ).mean()
        for s in (0, 0.4, 0.8, 1)
    ]
    assert changed[0] == 0 and (np.diff(changed) > 0).all()


def test_a_learned_palette_dithers_a_gradient_but_not_a_plain_background():
    image = np.hstack([ramp(), np.full((24, 200), 250, np.uint8)])
    plain, dithered = (shown(quantize(image, 8, dither=d, device="cpu")) for d in DITHERS[:2])
    errors = [
        np.abs((each[..., 0] - image.astype(float)).reshape(3, 8, -1, 4).mean(axis=(1, 3))).mean()
        for each in (plain, dithered)
    ]
    assert (dithered[:, 256:] == 250).all() and errors[1] < 0.4 * errors[0]


@pytest.mark.parametrize("space", ["srgb", "perceptual"])
def test_quality_takes_the_fewest_colours_that_reach_it(space):
    image, options = PHOTO[::12, ::12], {"space": space, "device": "cpu"}
    results = [quantize(image, quality=target, **options) for target in (10, 30, 50)]
    sizes = [len(result.palette) for result in results]
    assert sizes == sorted(set(sizes)) and sizes[-1] < 256
    for target, result, size in zip((10, 30, 50), results, sizes, strict=True):
        assert target < result.quality <= target + 35  # pngquant overshoots as far
        with pytest.raises(ValueError, match=f"the least asked for is {result.quality}"):
            quantize(image, size * 4 // 5, quality=(result.quality, 100), **options)


def test_the_quality_scale_is_pngquants():
    """pngquant 2.17 reports these qualities for the same image and counts."""
    for colors, expected in ((8, 10), (16, 65), (32, 90), (64, 97)):
        assert abs(quantize(ramp(), colors, quality=100).quality - expected) <= 2
    assert quantize(ramp(), quality=(100, 100)).psnr == np.inf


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
    monkeypatch.setattr("gpukm.backends.numpy.pixels.NUMBERED_PIXELS", 0)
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
        (ramp(), {"dither": "ordered", "dither_strength": 2}, "from 0 to 1"),
        (ramp(), {"dither_strength": 0.5}, "needs a method"),
        (ramp(), {"quality": (80, 60)}, "rising pair"),
        (ramp(), {"quality": 0.8}, "integer from 0 to 100"),
        (ramp(), {"space": "hsv"}, "space"),
        (ramp(), {"palette": [[0, 0, 256]]}, "palette has"),
        (ramp(), {"pinned": ["red", "blue"], "n_colors": 1}, "need 2 entries"),
    ],
)
def test_bad_input_is_described(image, options, message):
    with pytest.raises(ValueError, match=message):
        quantize(image, **options)


def test_a_palette_too_long_for_merged_seeds_gets_the_default_fit(monkeypatch):
    image = PHOTO[::14, ::14]
    merged = quantize(image, 40, pinned="red", device="cpu")
    monkeypatch.setattr("gpukm.color.palette.MOST_MERGED_SEEDS", 8)
    result = quantize(image, 40, pinned="red", device="cpu")
    assert len(result.palette) == 40 and result.mse == pytest.approx(merged.mse, rel=0.1)


@settings(max_examples=40)
@given(seed=st.integers(0, 9999), spare=st.integers(0, 3), quality=st.sampled_from([None, 0, 60]))
def test_pins_and_alpha_fit_in_the_shortest_palettes(seed, spare, quality):
    rng = np.random.default_rng(seed)
    image = rng.choice([0, 1, 254, 255], (3, 4, 4)).astype(np.uint8)
    pins = np.unique(rgba(rng.choice([0, 1, 255], (3, 4))), axis=0)
    size = len(pins) + 2 + spare
    result = quantize(image, size, pinned=pins, quality=quality, space="perceptual", device="cpu")
    assert len(result.palette) <= size
    assert_array_equal(rgba(result.palette)[: len(pins)], pins)
    for level in (0, 255):
        assert (rgba(shown(result))[image[..., 3] == level, 3] == level).all()
