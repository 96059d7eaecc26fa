"""Fits on a real cluster of worker processes, on loopback."""

import json
import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans
from tests import reference
from tests.data import blobs
from tests.helpers import finds_every_group, grid_of_groups, tune

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_lloyd_on_workers_is_lloyd_in_memory(client):
    X, weights = blobs(3000, 8, dtype=np.float64), np.linspace(0, 1, 3000)
    chunked = da.from_array(X, chunks=((1000, 0, 1999, 1), (5, 3)))
    model = KMeans(5, init=X[:5], max_iter=4, device="cpu").fit(chunked, sample_weight=weights)
    assert_allclose(model.cluster_centers_, reference.lloyd(X, X[:5], 4, weights), atol=1e-12)
    labels, distances = model.predict(chunked), model.transform(chunked)
    assert isinstance(labels, da.Array) and isinstance(distances, da.Array)
    assert_array_equal(labels.compute(), model.labels_)
    assert_allclose(
        distances.compute() ** 2, reference.squared_distances(X, model.cluster_centers_)
    )


def test_a_worker_killed_mid_fit_changes_nothing(client, monkeypatch):
    tune(monkeypatch, cheap_work=0, affordable_work=0, most_batches=8)
    X, means = grid_of_groups(4, 500)
    chunked, settings = (
        da.from_array(X, chunks=(2000, 2)),
        {"max_iter": 3, "random_state": 0, "device": "cpu"},
    )
    unbroken = KMeans(16, **settings).fit(chunked)
    assert finds_every_group(unbroken, means)
    victim = min(client.run(os.getpid).values())

    def kill(entry):
        if entry.number == 1:
            os.kill(victim, signal.SIGKILL)

    broken = KMeans(16, callback=kill, **settings).fit(chunked)
    assert broken.cluster_centers_.tobytes() == unbroken.cluster_centers_.tobytes()
    assert_array_equal(broken.labels_, reference.labels(X, broken.cluster_centers_))
    client.wait_for_workers(2, timeout=60)
    assert victim not in client.run(os.getpid).values()


def test_the_command_line_runs_on_a_scheduler(client, run, tmp_path):
    X = blobs(2000, 4)
    np.save(tmp_path / "1.npy", X[:900])
    np.save(tmp_path / "2.npy", X[900:])
    command = [
        "fit",
        tmp_path / "*.npy",
        "-k",
        4,
        "--max-iter",
        2,
        "--device",
        "cpu",
        "-o",
        tmp_path / "out",
    ]
    command += ["--scheduler", client.scheduler.address]
    assert run(*command)[0] == 0
    assert json.loads((tmp_path / "out/summary.json").read_text())["placement"] == "distributed"
    centers, labels = (np.load(tmp_path / f"out/{name}.npy") for name in ("centers", "labels"))
    assert_array_equal(labels, reference.labels(X, centers))
    X[-1, 0] = np.inf
    np.save(tmp_path / "2.npy", X[900:])
    assert "2.npy contains infinity in row 1099" in run(*command)[2]
