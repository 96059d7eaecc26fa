"""The targets on a card besides single fits: batches, seeding, the silhouette, images, start-up."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from sklearn.datasets import load_sample_image

import gpukm
from bench.gpu import ITERATIONS, Card
from bench.measure import Line, nearest

BATCHES = [(32, 65_536, 128, 1024), (4096, 1024, 8, 16)]
SHAPE = 10**6, 128, 1024
FIRST_FIT = """
import time, cupy, numpy, gpukm
model, X = gpukm.KMeans(1024, device="cuda"), numpy.random.rand(100_000, 128).astype("float32")
started = time.perf_counter()
model.fit(X)
print(time.perf_counter() - started)
"""


def batches(card: Card) -> Iterator[Line]:
    for count, n, d, k in BATCHES:
        for _, rows, _ in card.cases([(count * n, d, k)], 1):
            X, work = rows.reshape(count, n, d), f"{count:,} x {n:,} x {d}, k = {k:,}, {rows.dtype}"
            start = X[:, :k].clone()
            fit = partial(gpukm.batched_kmeans, X, k, random_state=0, device=card.where)
            yield Line(f"batched, default: {work}", "", card.timed(fit)[1], np.nan)
            result, seconds, _ = card.timed(partial(fit, init=start, max_iter=ITERATIONS))
            last = (own[-1].cpu().numpy() for own in (X, result.cluster_centers))
            np.testing.assert_array_equal(result.labels[-1].cpu(), nearest(*last)[0])
            yield Line(f"batched Lloyd: {work}", "", seconds, np.nan)
            if find_spec("flash_kmeans"):
                peer = partial(_flash_kmeans, X, start)
                yield card.against(f"batched Lloyd: {work}", "flash_kmeans", seconds, peer)


def _flash_kmeans(X: object, start: object) -> None:
    import_module("flash_kmeans").batch_kmeans_Euclid(
        X, start.shape[1], max_iters=ITERATIONS, tol=0.0, init_centroids=start.clone()
    )


def single_calls(card: Card) -> Iterator[Line]:
    work, X, k = next(card.cases([SHAPE], 10))
    model = gpukm.KMeans(k, random_state=0, device=card.where).fit(X)
    photograph = np.tile(load_sample_image("china.jpg"), (9, 9, 1))
    calls = {
        f"plain D² seeding: {work}": partial(gpukm.kmeans_plusplus, X, k, n_local_trials=1),
        f"exact silhouette: {work}": partial(gpukm.metrics.silhouette_score, X, model.labels_),
        "quantize: 22 megapixels, 256 colours": partial(
            gpukm.quantize, card.torch.from_numpy(photograph).to(card.where), 256
        ),
    }
    for name, call in calls.items():
        yield Line(name, "", card.timed(partial(call, device=card.where))[1], np.nan)


def run(options: Namespace) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"CUPY_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        for state in ("an empty", "a warm"):
            seconds = float(
                subprocess.check_output([sys.executable, "-c", FIRST_FIT], env=settings)
            )
            yield Line(
                f"the first fit in a process, with {state} kernel cache", "", seconds, np.nan
            )
    card = Card("cuda", options.seconds)
    yield from batches(card)
    yield from single_calls(card)
