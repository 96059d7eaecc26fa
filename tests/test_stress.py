"""Threads, processes, long runs, kills and damaged files."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

import gpukm
from gpukm import KMeans
from tests.data import blobs


def fitted_bytes(seed, device="cpu", n=30_000):
    X = blobs(n, 12, seed=seed)
    model = KMeans(9, algorithm="lloyd", max_iter=3, random_state=seed, device=device).fit(X)
    return model.cluster_centers_.tobytes() + model.nearest_centers(X, 2)[1].tobytes()


def test_fits_on_several_threads_at_once(device):
    jobs = range(4), [device] * 4, [30_000 if device == "cpu" else 150] * 4
    alone, threads = list(map(fitted_bytes, *jobs)), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fitted_bytes, *jobs)) == alone
    assert threadpool_info() == threads


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_fits_in_worker_processes(method):
    alone = [fitted_bytes(seed) for seed in range(2)]  # starts threads, which a fork leaves behind
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert list(pool.map(fitted_bytes, range(2), timeout=120)) == alone


def test_a_thousand_fits_leave_nothing_behind():
    def fit_many(seeds):
        for seed in seeds:
            X = blobs(20 + seed % 50, 2, seed=seed)
            KMeans(2, algorithm="lloyd", max_iter=1, random_state=seed, device="cpu").fit(X)
        gc.collect()
        return (
            tracemalloc.get_traced_memory()[0],
            psutil.Process().num_fds(),
            threading.active_count(),
        )

    tracemalloc.start()
    before, after = fit_many(range(100)), fit_many(range(100, 1100))
    tracemalloc.stop()
    assert after[0] - before[0] < 50_000 and after[1] <= before[1] and after[2] <= before[2]


@pytest.mark.parametrize(
    "call",
    [
        lambda X: (
            KMeans(3, max_cluster_size=40, effort=0.1, random_state=0).fit(X).nearest_rows(X, 2)
        ),
        lambda X: gpukm.batched_kmeans(X.reshape(2, 50, 36), 2, max_iter=2, random_state=0),
        lambda X: gpukm.DBSCAN(8).fit(X),
    ],
)
def test_device_memory_comes_back_without_the_garbage_collector(emulate, call):
    card = emulate()
    gc.disable()
    try:
        call(blobs(100, 36))
        assert card.free == card.capacity
    finally:
        gc.enable()


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_kill_while_writing_leaves_every_file_whole(tmp_path, run, step):
    np.save(tmp_path / "X.npy", blobs(50, 2))
    arguments = ["fit", str(tmp_path / "X.npy"), "-o", str(tmp_path / "out"), "-k"]
    run(*arguments, 2)
    script = (
        f"import os, sys; from gpukm.cli import main; real, calls = os.{step}, []\n"
        "def dying(*given):\n"
        "    calls.append(given)\n"
        "    return real(*given) if len(calls) < 3 else os.kill(os.getpid(), 9)\n"
        f"os.{step} = dying; main(sys.argv[1:])"
    )
    killed = subprocess.run([sys.executable, "-c", script, *arguments, "3"])
    assert killed.returncode == -signal.SIGKILL
    k, out = 2 if step == "fsync" else 3, tmp_path / "out"
    assert gpukm.load(out / "model.npz").n_clusters == k
    assert all(len(np.unique(np.load(path), axis=0)) == k for path in out.glob("*.npy"))
    assert run(*arguments, 3)[0] == 0 and not list(out.glob("*.part"))


def test_damaged_files_are_refused_by_name_in_bounded_time_and_memory(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "tests.damage", tmp_path],
        capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"},
    )  # fmt: skip
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(int(line.split()[1]) > 0 for line in result.stdout.splitlines())
