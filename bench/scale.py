"""Streaming and Dask on the CPU. It writes 1.5 GB to the temporary folder."""

import json
import math
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil

import gpukm
from bench import data
from bench.measure import Case, Line, change, timed

SHARDS = 20
SHARD_ROWS = 100_000
CLUSTERS = 256
LIMIT = "400MB"


def write_shards(folder: Path, base: np.ndarray) -> list[Path]:
    """Noisy copies of the embeddings, with the shards in order of their first coordinate."""
    rng = np.random.default_rng(0)
    noise = 0.5 * base.std(axis=0) * rng.standard_normal((SHARD_ROWS, base.shape[1]), np.float32)
    paths = [folder / f"part_{number}.npy" for number in range(SHARDS)]
    for path, topic in zip(paths, np.array_split(base[base[:, 0].argsort()], SHARDS), strict=True):
        rows = topic[rng.integers(len(topic), size=SHARD_ROWS)] + noise
        np.save(path, rows.astype(np.float16))
    return paths


def fit_command(paths: list[Path], limit: str) -> tuple[dict, float]:
    """The command's summary, and its peak resident memory in MB."""
    output = paths[0].parent / "_out"
    options = ["-k", CLUSTERS, "-o", output, "--memory-limit", limit, "--device", "cpu", "--quiet"]
    command = [sys.executable, "-m", "gpukm", "fit", *map(str, [*paths, *options])]
    with psutil.Popen(command) as process:  # the system's own peak would include this process's
        peak = 0
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0, command
    return json.loads((output / "summary.json").read_text()), peak / 1e6


def streaming(base: np.ndarray) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        paths = write_shards(Path(folder), base)
        work = f"{SHARDS * SHARD_ROWS:,} x {base.shape[1]} float16, k = {CLUSTERS}"
        streamed, peak = fit_command(paths, LIMIT)
        quarter, quarter_peak = fit_command(paths[::4], LIMIT)
        note = f"the process, with a limit of {LIMIT}; a quarter of the rows: {quarter_peak:.0f} MB"
        yield Line(f"memory: {work}", "", peak, math.nan, "MB", note)
        resident = fit_command(paths, "16GB")[0]
        assert (streamed["placement"], resident["placement"]) == ("streamed", "resident")
        gap = change(streamed["inertia"], resident["inertia"])
        note = (
            f"resident: {resident['seconds']:.3g} s; inertia {gap} against resident; "
            f"a quarter of the rows, {quarter['placement']}: {quarter['seconds']:.3g} s"
        )
        yield Line(f"streamed fit: {work}", "", streamed["seconds"], math.nan, note=note)


def workers(base: np.ndarray) -> Iterator[Line]:
    import dask.array
    from distributed import Client, LocalCluster

    X, times = np.tile(base, (4, 1)), []
    X += 0.5 * base.std(axis=0) * np.random.default_rng(0).standard_normal(X.shape, np.float32)
    for count in (2, 1):
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=count, **settings) as cluster, Client(cluster) as client:
            parts = np.array_split(X, 4)
            placed = zip(client.scatter(parts), parts, strict=True)
            array = dask.array.concatenate(
                [dask.array.from_delayed(f, p.shape, p.dtype) for f, p in placed]
            )
            model = gpukm.KMeans(CLUSTERS, random_state=0, device="cpu")
            gpukm.KMeans(8, max_iter=1, device="cpu").fit(array)  # the workers' imports
            times.append(timed(lambda model=model, array=array: model.fit(array), 1e-9)[1])
    gap = change(model.inertia_, model.fit(X).inertia_)
    note = f"one worker: {times[1]:.3g} s; inertia {gap} against resident"
    work = f"two one-thread Dask workers: {data.Data('embeddings', X).work(CLUSTERS)}"
    yield Line(work, "", times[0], math.nan, note=note)


def run(options: Namespace) -> Iterator[Case]:
    base = data.embeddings(options.embeddings, "sentences").X
    yield Case("streaming", partial(streaming, base))
    if find_spec("distributed"):  # last, since it limits the threads of later child processes
        yield Case("Dask", partial(workers, base))
