"""Every backend gives the same pools and the same pixels, alone or in a batch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from gpukm.backends.pixels import Dither, Palette, to_codes, to_points
from gpukm.backends.select import choose_backend
from gpukm.color.picture import Picture
from gpukm.color.quantization import as_recipe, quantize_pictures
from gpukm.color.spaces import space_named
from tests.color.pictures import PHOTO, ramp, sprite

_FRAMES = np.stack([PHOTO[::22, ::40], PHOTO[::22, ::40], PHOTO[1::22, ::40]])
_FRAMES[1, :5, :5] = 0
IMAGES = [
    np.ascontiguousarray(image)
    for image in (
        PHOTO[None, ::8, ::8],  # more than one chunk of the sort
        sprite(34)[None],
        sprite(33)[None, ..., 2:],
        _FRAMES,
        ramp(1)[None, ..., None],
        PHOTO[None, ::12, :1],
    )
]


def loaded(device, images, space):
    return choose_backend(device).backend.load_pixels(images, space_named(space))


@pytest.mark.parametrize("space", ["srgb", "perceptual"])
def test_pools_hold_every_pixel_once(device, space):
    for image, pools in zip(IMAGES, loaded(device, IMAGES, space).pool(300), strict=True):
        codes = to_codes(image.reshape(-1, image.shape[3]))
        distinct, counts = np.unique(codes, return_counts=True)
        facts = len(distinct), (codes == 0).sum(), (codes >> 24 == 255).sum()
        assert (pools.distinct, pools.clear, pools.opaque) == facts
        assert pools.weights.sum() == len(codes) and np.isin(pools.codes, distinct).all()
        assert_array_equal(pools.sums.sum(axis=1), to_points(codes, space_named(space)).sum(axis=1))
        if len(distinct) <= 300:
            assert_array_equal(pools.weights[pools.codes.argsort()], counts)
        else:
            assert 150 <= len(pools.codes) <= 300
        assert_equal(tuple(pools), tuple(loaded("cpu", [image], space).pool(300)[0]))


@pytest.mark.parametrize(
    ("space", "dither", "usual_error"),
    [
        ("perceptual", None, 0),
        ("perceptual", Dither("ordered", 200), 0),
        ("srgb", Dither("floyd-steinberg", 256), 0),
        ("perceptual", Dither("floyd-steinberg", 230), 150),
    ],
)
def test_a_batch_is_painted_as_each_image_is_alone_on_the_cpu(device, space, dither, usual_error):
    rng, palettes = np.random.default_rng(0), []
    for image, size in zip(IMAGES, (20, 9, 3, 17, 2, 1), strict=True):
        codes = to_codes(image.reshape(-1, image.shape[3]))
        palettes.append(Palette(rng.choice(np.unique(codes), size), usual_error))
    painted = loaded(device, IMAGES, space).paint(palettes, dither, True)
    for image, palette, own in zip(IMAGES, palettes, painted, strict=True):
        assert_equal(
            tuple(own), tuple(loaded("cpu", [image], space).paint([palette], dither, True)[0])
        )


def test_an_images_result_does_not_depend_on_its_batch(device):
    backend = choose_backend(device).backend
    recipe = as_recipe(8, "perceptual", (), 0, dither="floyd-steinberg")
    crops = [PHOTO[None, top::16, ::20][:, : 20 + top] for top in range(3)]
    pictures = [Picture(image) for image in (*crops, IMAGES[1], IMAGES[4])]
    for picture, result in zip(pictures, quantize_pictures(backend, pictures, recipe), strict=True):
        (alone,) = quantize_pictures(backend, [picture], recipe)
        assert_array_equal(result.palette, alone.palette)
        assert_array_equal(result.indices, alone.indices)
