"""The dry run's images. Each has a real photograph's pools, so the host does its usual work."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import gpukm
from bench.dry_run.stubs import STUBS, stub
from gpukm.backends.cuda.pixels import POOL_ROWS, RANKS, TOTALS
from gpukm.backends.numpy.pixels import NumpyPixels
from gpukm.backends.pixels import Pools
from gpukm.backends.select import choose_backend
from gpukm.color.batch import TASK_FILES
from gpukm.color.picture import Picture
from gpukm.color.quantization import as_recipe, quantize_pictures
from gpukm.color.spaces import space_named

SETTINGS = {"space": "perceptual", "dither": "floyd-steinberg"}


def large_image(cupy: Any) -> Callable[[], Any]:
    return partial(gpukm.quantize, cupy.empty((4000, 6000, 3), np.uint8), **SETTINGS, device="cuda")


def small_images(cupy: Any) -> Callable[[], Any]:
    """What `gpukm quantize` does between decoding and encoding."""
    pictures = [Picture(np.full((1, 256, 256, 3), 9, np.uint8)) for _ in range(1000)]
    recipe = as_recipe(256, pinned=(), random_state=0, **SETTINGS)

    def call() -> None:
        for start in range(0, len(pictures), TASK_FILES):
            backend = choose_backend("cuda").backend
            quantize_pictures(backend, pictures[start : start + TASK_FILES], recipe)

    return call


@cache
def _photograph(most: int) -> Pools:
    from sklearn.datasets import load_sample_image

    pixels = NumpyPixels([load_sample_image("china.jpg")[None]], space_named(SETTINGS["space"]))
    return pixels.pool(most)[0]


@stub
def sum_pools(given: Any) -> None:
    pools = _photograph(given.most)
    for own in given.tallies.reshape(given.grid[1], -1):
        own[0], own[RANKS : RANKS + TOTALS] = (
            pools.distinct - 1,
            (len(pools.codes) - 1, 0, pools.opaque),
        )
        rows = own[RANKS + TOTALS :].reshape(POOL_ROWS, -1)
        rows[:, : len(pools.codes)] = np.vstack([pools.codes, pools.weights, pools.sums])


@stub
def seed_palettes(given: Any) -> None:
    chosen = np.linspace(0, given.sizes.min() - 1, given.k).astype(int)
    given.seeds[:] = given.points[:, chosen].reshape(given.seeds.shape)
    given.meter.notes["palette seeds"] = given.seeds


def _also(kernel: str, work: Callable[[Any, np.ndarray], None]) -> None:
    """Add to a k-means kernel's stub, in the fit of a palette only."""
    usual = STUBS.get(kernel, lambda given: None)

    def both(given: Any) -> None:
        usual(given)
        if "palette seeds" in given.meter.notes:
            work(given, given.meter.notes["palette seeds"])

    STUBS[kernel] = both


def _keep_seeds(given: Any, seeds: np.ndarray) -> None:
    taken = given.wide if given.narrow is None else given.narrow
    taken[:] = seeds.reshape(taken.shape)


def _label_evenly(given: Any, seeds: np.ndarray) -> None:
    """Each problem's own labels, since the kernel that would unstack them has no stub."""
    labels = given.labels.reshape(given.grid[1], -1)
    labels[:] = np.arange(labels.shape[1]) * given.k // labels.shape[1]


_also("take_rows", _keep_seeds)
_also("assign_and_sum", _label_evenly)
