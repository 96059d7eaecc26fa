"""Training in a projection: when it is used, and that it costs next to nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm import KMeans
from gpukm.backends.numpy.rows import NumpyBackend
from gpukm.kmeans import checkpoint, fit, projection
from tests import reference
from tests.helpers import tune

N, D, K = 6000, 96, 60


def rows_of(kind):
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(N, D)), rng.integers(K, size=N)
    if kind == "quiet columns":
        X[:, 76:] = 0.8 * rng.normal(size=(K, 20))[groups]
    elif kind != "flat":
        X = (X + rng.normal(size=(K, D))[groups]) * 0.9 ** np.arange(D)
    if kind == "tiny far cluster":
        X[:3, -1] = 12
    return X.astype(np.float32)


@pytest.fixture
def widths(monkeypatch):
    """Makes small fits consider a projection, and lists the widths that they chose."""
    tune(
        monkeypatch,
        cheap_work=0,
        affordable_work=0,
        projected_share=1e9,
        seeding_rows_per_cluster=0,
    )
    chosen, choose = [], fit.projection_for

    def noted(*arguments):
        found = choose(*arguments)
        chosen.append(found and found.axes.shape[1])
        return found

    monkeypatch.setattr(fit, "projection_for", noted)
    return chosen


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kept_bytes", [0, 2**30], ids=["as read", "kept"])
def test_a_falling_spectrum_loses_little(widths, monkeypatch, metric, kept_bytes):
    monkeypatch.setattr(projection, "KEPT_BYTES", kept_bytes)
    X, model = rows_of("falling"), KMeans(K, metric=metric, random_state=0, device="cpu")
    narrow = model.fit(X).inertia_
    assert_array_equal(
        model.labels_, reference.distances(X, model.cluster_centers_, metric).argmin(1)
    )
    assert model.history_[-1].inertia == pytest.approx(narrow, rel=0.1)
    tune(monkeypatch, projected_share=0)
    assert narrow < 1.01 * model.fit(X).inertia_ and widths == [30, None]


def test_a_head_loses_little_and_resumes(widths, monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    X, path, saved = rows_of("falling"), tmp_path / "fit.npz", []
    model = KMeans(K, random_state=0, device="cpu", checkpoint=path)
    whole = model.fit(X).inertia_
    choose = fit.projection_for
    monkeypatch.setattr(fit, "projection_for", lambda *given: choose(*given)._replace(head=4))
    model.set_params(callback=lambda entry: saved.append(path.read_bytes())).fit(X)
    assert whole != model.inertia_ < 1.1 * whole
    centers = model.cluster_centers_.tobytes()
    path.write_bytes(saved[1])
    assert model.fit(X).cluster_centers_.tobytes() == centers


@pytest.mark.parametrize("kind", ["flat", "quiet columns"])
def test_what_needs_every_column_is_left_alone(widths, kind):
    KMeans(K, random_state=0, device="cpu").fit(rows_of(kind))
    assert widths == [None]


@pytest.mark.parametrize("seed", range(4))
def test_a_tiny_far_cluster_in_a_quiet_column_is_found(widths, seed):
    labels = KMeans(K, random_state=seed, device="cpu").fit(rows_of("tiny far cluster")).labels_
    assert (labels[:, None] == labels[:3]).sum() == 9


@pytest.mark.parametrize("kept_bytes", [0, 2**30], ids=["as read", "kept"])
def test_streamed_and_resumed_fits_give_the_same_bytes(widths, monkeypatch, tmp_path, kept_bytes):
    monkeypatch.setattr(projection, "KEPT_BYTES", kept_bytes)
    monkeypatch.setattr(NumpyBackend, "batch_values", 1000 * D)
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    X, path, saved = rows_of("falling"), tmp_path / "fit.npz", []
    resident = KMeans(K, random_state=0, device="cpu").fit(X).cluster_centers_.tobytes()
    model = KMeans(K, random_state=0, device="cpu", checkpoint=path)
    model.set_params(callback=lambda entry: saved.append(path.read_bytes())).fit(X)
    assert model.cluster_centers_.tobytes() == resident and all(widths)
    path.write_bytes(saved[1])
    assert model.fit(X).cluster_centers_.tobytes() == resident


@pytest.mark.parametrize("scale", [0.05, 1e-5])
def test_fine_structure_under_coarse_groups_is_kept(widths, monkeypatch, scale):
    rng = np.random.default_rng(0)
    groups, X = rng.integers(600, size=N), np.zeros((N, D))
    X[:, :8] = rng.normal(size=(300, 8))[groups // 2]
    X[:, 8:] = scale * (rng.normal(size=(600, D - 8))[groups] + 0.05 * rng.normal(size=(N, D - 8)))
    tune(monkeypatch, regret=3)
    assert KMeans(600, random_state=0, device="cpu").fit(X).inertia_ < 0.02 * X.size * scale**2


def test_a_far_row_of_no_weight_does_no_harm(widths):
    X, weights = rows_of("falling").astype(float), np.arange(N) > 0
    near = KMeans(K, random_state=0, device="cpu").fit(X, sample_weight=weights).inertia_
    X[0] = 1e60
    assert (
        KMeans(K, random_state=0, device="cpu").fit(X, sample_weight=weights).inertia_ < 1.01 * near
    )
