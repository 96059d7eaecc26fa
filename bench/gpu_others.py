"""The steps on a card that need no peer: their yardstick is a measured copy, or a fixed time."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import gpukm
from bench.gpu_card import CHECKED_ROWS, DTYPES, Card, Shape, check_labels, judged
from bench.measure import Line
from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.select import choose_backend
from gpukm.datasets.placement import LEAST_LIMIT

# Gigabytes each, so that neither the cache nor the host's share of a call matters.
BANDWIDTH_SHAPES = [Shape(16 * 10**6, 128, 1024, 0.8), Shape(4 * 10**6, 768, 4096, 0.8)]
STREAMED = Shape(4 * 10**6, 256, 1024, 0.8)
STREAMED_ITERATIONS = 4
COPY_BYTES = 2**30
TOY_COPY_BYTES = 2**16
# The smaller one gives a figure even if the larger runs out of time.
DUPLICATE_SHAPES = [Shape(10**6, 768), Shape(10**7, 768, target=1)]
DUPLICATE_SECONDS = 30
THRESHOLD = 0.95
COPY_PERIOD = 20
IMAGE_SECONDS = 0.01
FIRST_FIT = """
import sys, time, cupy, numpy, gpukm
n, d, k = map(int, sys.argv[1:])
model, X = gpukm.KMeans(k, device="cuda"), numpy.random.rand(n, d).astype("float32")
started = time.perf_counter()
model.fit(X)
print(time.perf_counter() - started)
"""


def _copy_rate(card: Card, from_host: bool) -> float:
    """Bytes a second over the link from pinned memory, or read and written within the card."""
    cupy, size = card.cupy, TOY_COPY_BYTES if card.is_toy else COPY_BYTES
    target = cupy.empty(size, np.uint8)
    if from_host:
        pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
        return size / card.timed(partial(target.set, pinned))[1]
    source = cupy.zeros(size, np.uint8)
    return 2 * size / card.timed(partial(target.data.copy_from_device, source.data, size))[1]


def _against_copy(
    work: str, against: str, seconds: float, size: int, rate: float, target: float
) -> Line:
    note = f"{size / seconds / 1e9:.3g} of {rate / 1e9:.3g} GB/s"
    return judged(Line(work, against, seconds, size / rate, note=note), target)


def _operations(backend: Any, X: Any, k: int) -> dict[str, tuple[Callable[[], Any], int]]:
    """Each memory-bound operation, with the bytes that it cannot avoid reading and writing."""
    (n, d), rng = X.shape, np.random.default_rng(0)
    rows = backend.load(X, None, EUCLIDEAN, check=True)
    labels = backend.from_host(rng.integers(k, size=n, dtype=np.int32))
    centers = backend.from_host(rng.standard_normal((k, d)))
    half = backend.from_host(np.flatnonzero(rng.random(n) < 0.5))
    return {
        "sums": (partial(rows.sums, labels, k), X.nbytes + labels.nbytes),
        "residuals": (partial(rows.residuals, centers, labels), X.nbytes + labels.nbytes + 8 * n),
        # Loaded afresh, since rows remember their moments.
        "moments": (lambda: backend.load(X, None, EUCLIDEAN).moments(), X.nbytes),
        "subset": (partial(rows.subset, half, None), 2 * len(half) * X[0].nbytes + half.nbytes),
    }


def bandwidth(card: Card) -> Iterator[Line]:
    backend, rate = choose_backend("cuda").backend, _copy_rate(card, from_host=False)
    for shape, dtype in card.cases(BANDWIDTH_SHAPES):
        X = card.rows(shape, dtype)
        with backend.active():
            for name, (call, size) in _operations(backend, X, shape.k).items():
                work, seconds = shape.work(name, dtype), card.timed(call)[1]
                yield _against_copy(work, "a copy on the card", seconds, size, rate, shape.target)


def streamed(card: Card) -> Iterator[Line]:
    rate = _copy_rate(card, from_host=True)
    for shape, dtype in card.cases([STREAMED], toy_rows=600):
        X = card.rows(shape, dtype).get()
        model = gpukm.KMeans(shape.k, init=X[: shape.k], max_iter=STREAMED_ITERATIONS, tol=0)
        model.set_params(device="cuda", memory_limit=max(X.nbytes // 2, LEAST_LIMIT))
        model.set_params(callback=lambda _: False).fit(X)  # so each pass is timed as it ends
        np.testing.assert_equal(model.streamed_, True)
        check_labels(X, model.cluster_centers_, model.labels_)
        ends = [entry.seconds for entry in model.history_]  # the first includes compiling
        seconds, work = float(np.diff(ends).mean()), shape.work("a streamed iteration", dtype)
        yield _against_copy(work, "the link", seconds, X.nbytes, rate, shape.target)


def _check_duplicates(X: Any, keep: np.ndarray, duplicate_of: np.ndarray) -> None:
    """Every planted copy is gone, and a sample of the removed rows do match kept ones."""
    np.testing.assert_equal(keep[COPY_PERIOD - 1 :: COPY_PERIOD].sum(), 0)
    np.testing.assert_equal(keep[duplicate_of[~keep]].all(), True)
    for row in np.flatnonzero(~keep)[-CHECKED_ROWS:]:
        a, b = (X[int(own)].get().astype(np.float64) for own in (row, duplicate_of[row]))
        np.testing.assert_array_less(THRESHOLD - 1e-12, a @ b / math.sqrt((a @ a) * (b @ b)))


def duplicates(card: Card) -> Iterator[Line]:
    for shape, dtype in card.cases(DUPLICATE_SHAPES):
        X = card.rows(shape, dtype, COPY_PERIOD)
        started = time.perf_counter()  # too slow to call twice
        found = gpukm.find_duplicates(X, THRESHOLD, device="cuda")
        seconds, keep = time.perf_counter() - started, found.keep.get()
        _check_duplicates(X, keep, found.duplicate_of.get())
        del X, found
        work = shape.work(f"near-duplicates at {THRESHOLD}", dtype)
        line = Line(work, "", seconds, np.nan, note=f"one call; {(~keep).sum():,} removed")
        if not math.isnan(shape.target):
            line = line._replace(against="the target", theirs=DUPLICATE_SECONDS)
        yield judged(line, shape.target)


def image(card: Card) -> Iterator[Line]:
    """A photograph, enlarged, with added grain."""
    (width, height), colors = ((24, 16), 4) if card.is_toy else ((6000, 4000), 256)
    photograph = import_module("sklearn.datasets").load_sample_image("china.jpg")
    enlarged = np.asarray(import_module("PIL.Image").fromarray(photograph).resize((width, height)))
    grain = np.random.default_rng(0).integers(-3, 4, enlarged.shape, np.int16)
    pixels = (enlarged + grain).clip(0, 255).astype(np.uint8)
    for dtype in ("uint8", *DTYPES):
        values = pixels if dtype == "uint8" else (pixels / np.float32(255)).astype(dtype)
        call = partial(gpukm.quantize, card.cupy.asarray(values), colors, device="cuda")
        result, seconds, first = card.timed(call)
        last = result.indices[-1].get()
        errors = np.square(pixels[-1, :, None] - result.palette.astype(np.int32)).sum(axis=2)
        np.testing.assert_array_equal(errors[np.arange(width), last], errors.min(axis=1))
        work = f"quantize: {width:,} x {height:,} to {colors} colours, {dtype}"
        note = f"first call {first:.2g} s"
        yield judged(Line(work, "the target", seconds, IMAGE_SECONDS, note=note), 1)


def others(card: Card) -> Iterator[Line]:
    """Seeding, the silhouette, and the first fit in a process. None has a target."""
    shape, dtype = card.cases([Shape(10**6, 128, 1024)])[-1]
    X = card.rows(shape, dtype)
    labels = gpukm.KMeans(shape.k, random_state=0, device="cuda").fit(X).labels_
    calls = {
        "plain D² seeding": partial(gpukm.kmeans_plusplus, X, shape.k, n_local_trials=1),
        "exact silhouette": partial(gpukm.metrics.silhouette_score, X, labels),
    }
    for name, call in calls.items():
        seconds = card.timed(partial(call, device="cuda"))[1]
        yield Line(shape.work(name, dtype), "", seconds, np.nan)
    shape = shape._replace(n=min(shape.n, 100_000))
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"CUPY_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        for state in ("an empty", "a warm"):
            script = [sys.executable, "-c", FIRST_FIT, *map(str, shape[:3])]
            seconds = float(subprocess.check_output(script, env=settings))
            work = shape.work(f"the first fit in a process, with {state} kernel cache", dtype)
            yield Line(work, "", seconds, np.nan)
