"""Rows that do not fit: streaming and checkpoints."""

import shutil
import signal
import subprocess
import sys

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans, MiniBatchKMeans, open_dataset
from gpukm.backends.numpy.rows import NumpyBackend
from gpukm.datasets import placement
from gpukm.kmeans import checkpoint
from tests import reference
from tests.data import blobs
from tests.helpers import FIXTURES, awkward, finds_every_group, grid_of_groups, peak_bytes, tune


def shards(folder, X, count=3):
    for number, part in enumerate(np.array_split(X, count)):
        np.save(folder / f"{number}.npy", part)
    return open_dataset(folder)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_streamed_lloyd_is_resident_lloyd(device, tmp_path, metric):
    X, weights = blobs(1500, 36, dtype=np.float64), np.linspace(0, 1, 1500)
    settings = {"init": np.vstack([X[:5], -1e3 * np.abs(X[:1])]), "metric": metric, "max_iter": 4}
    resident = KMeans(6, device="cpu", **settings).fit(X, sample_weight=weights)
    dataset = shards(tmp_path, X)
    model = KMeans(6, device=device, memory_limit="600kB", **settings).fit(
        dataset, sample_weight=weights
    )
    assert model.streamed_ and not resident.streamed_
    assert_allclose(model.cluster_centers_, resident.cluster_centers_, atol=1e-12)
    assert_array_equal(model.labels_, resident.labels_)
    assert_array_equal(model.predict(dataset), resident.labels_)
    assert_allclose(model.transform(dataset), resident.transform(X), atol=1e-9)
    assert model.score(dataset, sample_weight=weights) == pytest.approx(-resident.inertia_)


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_shards_ordered_by_topic(device, tmp_path, stage, estimator):
    X, means = grid_of_groups(3, 300)
    model = estimator(9, memory_limit="200kB", max_iter=5, random_state=0, device=device)
    model.fit(shards(tmp_path, X, 9))
    assert model.streamed_ and finds_every_group(model, means)
    assert_array_equal(model.labels_, reference.labels(X, model.cluster_centers_))


@pytest.mark.parametrize("kind", ["plain", "tiny far clusters", "uneven weights"])
def test_the_streamed_default_is_as_good_as_the_resident_one(stage, kind):
    X, weights = awkward(kind)
    resident, streamed = (
        KMeans(40, memory_limit=limit, random_state=0, device="cpu").fit(X, sample_weight=weights)
        for limit in (None, "3MB")
    )
    assert streamed.streamed_ and streamed.inertia_ < 1.02 * resident.inertia_


def test_a_small_card_streams_what_it_cannot_hold(emulate):
    card, X = emulate(capacity=10**6), blobs(8000, 36)
    model = KMeans(3, init=X[:3], max_iter=1, memory_limit="500kB").fit(X)
    assert model.streamed_ and card.peak < 500_000 < X.nbytes


def test_memory_does_not_grow_with_the_rows_beyond_their_labels(tmp_path):
    peaks = []
    for copies in (2, 20):
        dataset = shards(tmp_path, np.tile(blobs(20_000, 16, dtype=np.float16), (copies, 1)))
        model = KMeans(8, max_iter=3, memory_limit="4MB", random_state=0, device="cpu")
        peaks.append(
            peak_bytes(lambda model=model, dataset=dataset: model.fit(dataset)) - 12 * len(dataset)
        )
    assert peaks[1] < max(peaks[0], 4e6)


@pytest.mark.parametrize("limit", ["much", -1, "1 parsec", 10])
def test_a_bad_memory_limit_is_named(limit):
    with pytest.raises(ValueError, match="memory_limit"):
        KMeans(2, memory_limit=limit).fit(blobs(9, 2))


@pytest.mark.parametrize(
    "settings",
    [
        {"metric": "cosine", "max_iter": 6},
        {"algorithm": "lloyd", "n_init": 3, "max_iter": 3, "metric": "cosine"},
        {"init": "random", "n_init": 2, "effort": 0.2, "max_iter": 4},
    ],
    ids=str,
)
def test_resuming_from_any_checkpoint_gives_the_same_bytes(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    tune(monkeypatch, two_level_clusters=10, group_size=1, cheap_work=0)
    X, path, copies = blobs(4000, 5), tmp_path / "fit.npz", []
    model = KMeans(
        20, checkpoint=path, memory_limit="1MB", random_state=0, device="cpu", **settings
    )
    offer = checkpoint.Checkpoint.offer

    def copying(self, *arguments):
        offer(self, *arguments)
        copies.append(path.read_bytes())

    def outcome():
        model.fit(X)
        return (
            model.cluster_centers_.tobytes(),
            model.labels_.tobytes(),
            model.inertia_,
            model.n_iter_,
        )

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "offer", copying)
        unbroken = outcome()
    assert len(copies) >= 9 and not path.exists()
    for saved in [*copies[:: len(copies) // 4], copies[-1]]:
        path.write_bytes(saved)
        assert outcome() == unbroken


def test_a_killed_process_resumes_where_it_was(tmp_path):
    script = (
        "import os, signal, sys, gpukm; from tests.data import blobs\n"
        "gpukm.KMeans(9, algorithm='lloyd', checkpoint=sys.argv[1], random_state=0, device='cpu',\n"
        "  callback=lambda entry: entry.number == 9 and os.kill(os.getpid(), signal.SIGKILL)\n"
        ").fit(blobs(50_000, 4))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script, tmp_path / "a"]).returncode == -signal.SIGKILL
    )
    X, settings = blobs(50_000, 4), {"algorithm": "lloyd", "random_state": 0, "device": "cpu"}
    with pytest.raises(ValueError, match="checkpoint of a fit with other"):
        KMeans(9, checkpoint=tmp_path / "a", **settings).fit(X[1:])
    resumed, unbroken = (KMeans(9, checkpoint=tmp_path / name, **settings).fit(X) for name in "ab")
    assert resumed.cluster_centers_.tobytes() == unbroken.cluster_centers_.tobytes()


def test_another_file_is_never_taken_for_a_checkpoint(tmp_path):
    np.savez(tmp_path / "mine.npz", x=[1])
    with pytest.raises(ValueError, match="not a gpukm checkpoint"):
        KMeans(2, checkpoint=tmp_path / "mine.npz").fit(blobs(9, 2))
    assert np.load(tmp_path / "mine.npz")["x"] == 1


def test_a_format_1_checkpoint_resumes(tmp_path):
    path = shutil.copy(FIXTURES / "checkpoint-format-1.npz", tmp_path)
    X, passes = np.arange(1024.0).reshape(512, 2) ** 2 % 251, []
    KMeans(
        4, algorithm="lloyd", tol=0, random_state=0, memory_limit="1MB", device="cpu",
        checkpoint=path, callback=lambda entry: passes.append(entry.number),
    ).fit(X)  # fmt: skip
    assert passes[0] == 3


@pytest.mark.parametrize("kind", ["plain", "heavy tails", "uneven weights"])
@pytest.mark.parametrize("record_rows", [2**20, 2**12], ids=["whole record", "thinned"])
def test_the_result_does_not_depend_on_free_memory(tmp_path, monkeypatch, stage, kind, record_rows):
    X, weights = awkward(kind)
    monkeypatch.setattr(NumpyBackend, "batch_values", 2**17)
    monkeypatch.setattr(NumpyBackend, "record_rows", record_rows)
    monkeypatch.setattr(placement, "WORKING_BYTES", 0)
    dataset, fits = shards(tmp_path, X.astype(np.float32)), []
    for free in (10**10, 10**6):
        monkeypatch.setattr(NumpyBackend, "usable_bytes", lambda self, free=free: free)
        model = KMeans(40, effort=0.4, random_state=0, device="cpu")
        fits.append(model.fit(dataset, sample_weight=weights))
    assert [fit.streamed_ for fit in fits] == [False, True]
    assert fits[0].cluster_centers_.tobytes() == fits[1].cluster_centers_.tobytes()


def test_every_placement_does_as_well_on_heavy_tails(tmp_path, stage):
    X = np.random.default_rng(5).standard_cauchy((20_000, 4))
    chunked, settings = dask.array.from_array(X, (5000, -1)), {"random_state": 5, "device": "cpu"}
    resident = KMeans(30, **settings).fit(X).inertia_
    for rows, options in [
        (X, {"checkpoint": tmp_path / "a"}),
        (X, {"memory_limit": "2MB"}),
        (chunked, {}),
    ]:
        with dask.config.set(scheduler="synchronous"):
            assert KMeans(30, **settings, **options).fit(rows).inertia_ < 1.05 * resident


def test_a_format_1_checkpoint_resumes_in_training(tmp_path):
    path = shutil.copy(FIXTURES / "checkpoint-format-1-training.npz", tmp_path)
    X, seen = np.arange(4000.0).reshape(2000, 2) ** 2 % 251, []
    settings = {"random_state": 0, "memory_limit": "100kB", "device": "cpu"}
    resumed = KMeans(4, checkpoint=path, callback=seen.append, **settings).fit(X)
    assert (
        seen[0].stage == "mini-batch"
        and 1 < seen[0].number == len(resumed.history_) - len(seen) + 1
    )
    assert resumed.inertia_ < 1.01 * KMeans(4, **settings).fit(X).inertia_
