"""The calls that the dry run measures. To add one, write its maker and list it in `CASES`.

A maker takes the `cupy` module, puts its input on the device, and returns the call.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import gpukm
from bench.data import like_embeddings
from bench.dry_run import color

Call = Callable[[], Any]


def _rows(cupy: Any, *shape: int) -> Any:
    return cupy.empty(shape, np.float16)


def _centers(k: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((k, d), np.float32)


def default_fit(n: int, d: int, k: int, cupy: Any) -> Call:
    return partial(gpukm.KMeans(k, random_state=0, device="cuda").fit, _rows(cupy, n, d))


def lloyd(n: int, d: int, k: int, cupy: Any) -> Call:
    model = gpukm.KMeans(k, init=_centers(k, d), max_iter=25, tol=0, device="cuda")
    return partial(model.fit, _rows(cupy, n, d))


def greedy_seeding(n: int, d: int, k: int, cupy: Any) -> Call:
    return partial(gpukm.kmeans_plusplus, _rows(cupy, n, d), k, random_state=0, device="cuda")


def batched(problems: int, n: int, d: int, k: int, cupy: Any) -> Call:
    X = _rows(cupy, problems, n, d)
    return partial(gpukm.batched_kmeans, X, k, random_state=0, device="cuda")


def predict(n: int, d: int, k: int, cupy: Any) -> Call:
    model = gpukm.KMeans.from_centers(_centers(k, d), device="cuda")
    return partial(model.predict, _rows(cupy, n, d))


def duplicates(n: int, d: int, cupy: Any) -> Call:
    """From the host, which projects the rows: on one thread, so that the meter sees all of it."""
    X = like_embeddings(n, d)
    return threadpool_limits.wrap(1)(partial(gpukm.find_duplicates, X, device="cuda"))


class Case(NamedTuple):
    name: str
    maker: Callable[[Any], Call]


FIRST_FIT = Case(
    "a first fit over a warm one, 1M x 768, k = 4,096", partial(default_fit, 10**6, 768, 4096)
)
CASES = [
    Case("default fit, 1M x 768, k = 4,096", partial(default_fit, 10**6, 768, 4096)),
    Case("default fit, 1M x 1,024, k = 16,384", partial(default_fit, 10**6, 1024, 16384)),
    Case("default fit, 10M x 96, k = 65,536", partial(default_fit, 10**7, 96, 65536)),
    Case("25 Lloyd iterations, 16M x 3, k = 64", partial(lloyd, 16 * 10**6, 3, 64)),
    Case("25 Lloyd iterations, 8,192 x 128, k = 1,024", partial(lloyd, 8192, 128, 1024)),
    Case("greedy seeding, 1M x 768, k = 4,096", partial(greedy_seeding, 10**6, 768, 4096)),
    Case("batched, 32 x 65,536 x 128, k = 1,024", partial(batched, 32, 65536, 128, 1024)),
    Case("batched, 4,096 x 1,024 x 8, k = 16", partial(batched, 4096, 1024, 8, 16)),
    Case("near-duplicates, 20,000 x 384, in 200 cells", partial(duplicates, 20_000, 384)),
    Case("near-duplicates, 200,000 x 384, in 632 cells", partial(duplicates, 200_000, 384)),
    Case("predict, 100 x 768, k = 4,096", partial(predict, 100, 768, 4096)),
    Case("quantize, a 24-megapixel image on the device, dithered", color.large_image),
    Case("quantize, 1,000 images of 256 x 256 on the host, dithered", color.small_images),
]
