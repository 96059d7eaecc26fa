"""Launches, host waits and bytes moved, counted in the emulated runtime."""

import pytest

import gpukm
from gpukm import KMeans
from gpukm.backends.cuda import plan
from tests.data import blobs
from tests.helpers import tune

N, K = 800, 12


@pytest.fixture
def count(emulate):
    card = emulate()
    KMeans(1).fit(blobs(9, 2))  # the probe runs once

    def counted(call, d):
        X = __import__("cupy").asarray(blobs(N, d, groups=1))
        card.counts.clear()
        call(X)
        return card.counts.copy()

    return counted


@pytest.mark.parametrize(
    ("d", "scanned_rows", "pruning_work", "launches"),
    [(3, 0, 2**33, 4), (36, 2**14, 2**33, 6), (36, 0, 2**33, 11), (36, 0, 0, 13)],
    ids=["fused", "scanned", "sorted", "pruned"],
)
def test_a_lloyd_iteration_moves_nothing(
    count, monkeypatch, d, scanned_rows, pruning_work, launches
):
    monkeypatch.setattr(plan, "SCANNED_ROWS", scanned_rows)
    monkeypatch.setattr(plan, "PRUNING_WORK", pruning_work)
    short, long = (
        count(KMeans(K, init=blobs(K, d, groups=1), max_iter=steps, tol=0).fit, d)
        for steps in (2, 4)
    )
    assert long["launches"] - short["launches"] == 2 * launches
    assert all(long[name] == short[name] for name in ("waits", "uploaded", "downloaded"))
    assert long["waits"] <= 6


def test_predict(count):
    counts = count(KMeans.from_centers(blobs(K, 36)).predict, 36)
    assert counts["launches"] <= 5 and counts["waits"] <= 3


def test_predict_of_few_rows_uploads_the_centres_once(count, monkeypatch):
    monkeypatch.setattr(plan, "FEW_ROWS", 1000)
    model = KMeans.from_centers(blobs(K, 36))
    first, second = count(model.predict, 36), count(model.predict, 36)
    assert first["uploaded"] == 8 * K * 36
    assert (second["launches"], second["waits"], second["uploaded"]) == (2, 1, 0)


def test_a_batch_of_small_problems(count):
    counts = count(lambda X: gpukm.batched_kmeans(X.reshape(16, -1, 2), 3, random_state=0), 2)
    assert (counts["solve_problems"], counts["launches"], counts["waits"]) == (1, 2, 2)


def test_plain_seeding(count):
    counts = count(lambda X: gpukm.kmeans_plusplus(X, K, n_local_trials=1, random_state=0), 36)
    assert counts["launches"] <= 17 and counts["waits"] <= 5


def test_a_default_fit_in_mini_batches(count, monkeypatch):
    tune(monkeypatch, cheap_work=0, affordable_work=0)
    counts = count(KMeans(4, random_state=0).fit, 200)
    assert counts["launches"] <= 4 * counts["absorb_rows"] + 170
    assert counts["waits"] <= 30
    assert counts["uploaded"] + counts["downloaded"] < N * 200 * 4 / 2
