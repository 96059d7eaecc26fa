"""MiniBatchKMeans."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster

from gpukm import MiniBatchKMeans
from tests import reference
from tests.data import blobs
from tests.helpers import grid_of_groups


def test_fit_is_exact_and_no_worse_than_scikit_learn(device):
    X = blobs(3000, 36, groups=30)
    model = MiniBatchKMeans(30, batch_size=256, max_iter=3, random_state=0, device=device).fit(X)
    theirs = cluster.MiniBatchKMeans(30, batch_size=256, max_iter=3, random_state=0).fit(X)
    assert (model.n_iter_, model.n_steps_) == (theirs.n_iter_, theirs.n_steps_) == (3, 35)
    assert_array_equal(model.labels_, reference.labels(X, model.cluster_centers_))
    assert model.inertia_ == pytest.approx(reference.inertia(X, model.cluster_centers_))
    assert model.inertia_ <= theirs.inertia_


def test_partial_fit_keeps_running_means_as_scikit_learn_does(device):
    X, weights = blobs(600, 36, dtype=np.float64), np.linspace(0.1, 2, 600)
    ours = MiniBatchKMeans(7, init=X[:7], reassignment_ratio=0, device=device)
    theirs = cluster.MiniBatchKMeans(7, init=X[:7], reassignment_ratio=0)
    for batch in (slice(0, 200), slice(200, 201), slice(201, 600)):
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[batch], sample_weight=weights[batch])))
        theirs.partial_fit(X[batch], sample_weight=weights[batch])
        assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
        assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.n_steps_ == 3


def test_a_batch_too_large_for_one_step_counts_each_row_once(device, monkeypatch):
    for backend in ("numpy.rows.NumpyBackend", "cuda.rows.CudaBackend"):
        monkeypatch.setattr(f"gpukm.backends.{backend}.batch_values", 100)
    X = blobs(101, 3, dtype=np.float64)
    model = MiniBatchKMeans(1, device=device).partial_fit(X)
    assert_allclose(model.cluster_centers_[0], X.mean(axis=0))


def test_partial_fit_goes_on_from_fit():
    X = blobs(2000, 3)
    model = MiniBatchKMeans(5, random_state=0).fit(X)
    before = model.cluster_centers_
    assert 0 < np.abs(model.partial_fit(X[:20].astype(int)).cluster_centers_ - before).max() < 0.2
    assert model.cluster_centers_.dtype == np.float32


def test_a_dead_centre_is_reassigned(device):
    X = blobs(400, 3)
    model = MiniBatchKMeans(4, init=np.vstack([X[:3], X[:1] + 1e3]), random_state=0, device=device)
    assert len(set(model.partial_fit(X).labels_)) == 4


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_all_labels_are_used_among_few_distinct_rows(device, init):
    X = np.tile(blobs(16, 3), (100, 1))
    model = MiniBatchKMeans(12, init=init, batch_size=200, random_state=0, device=device).fit(X)
    assert len(set(model.labels_)) == 12


def test_each_stopping_rule():
    X = blobs(5000, 3)

    def steps(**rule):
        return (
            MiniBatchKMeans(5, batch_size=100, max_iter=8, random_state=0, **rule).fit(X).n_steps_
        )

    assert steps(max_no_improvement=None) == 400
    assert steps(max_no_improvement=2) < steps(max_no_improvement=30) < 400
    assert steps(max_no_improvement=None, tol=0.01) < 400


def test_without_labels_the_inertia_is_an_estimate():
    X = blobs(5000, 3)
    model = MiniBatchKMeans(5, compute_labels=False, random_state=0).fit(X)
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(-model.score(X), rel=0.1)
    assert_array_equal(model.fit_predict(X), model.predict(X))


@pytest.mark.parametrize("far", [1e6, 1e60])
def test_a_far_row_of_no_weight_changes_nothing(device, far):
    X, weights = np.array([0.0] * 20 + [3.0] * 20 + [far])[:, None], np.r_[np.ones(40), 0]
    for method in ("fit", "partial_fit"):
        model = MiniBatchKMeans(2, random_state=0, tol=1e-3, device=device)
        getattr(model, method)(X, sample_weight=weights)
        assert_allclose(np.sort(model.cluster_centers_[:, 0]), [0, 3], atol=1e-9)


@pytest.mark.parametrize("size", [100, 700])
def test_a_stream_sorted_by_cluster_does_as_well_as_a_shuffled_one(size):
    X, means = grid_of_groups(4, 300, 6)
    model = MiniBatchKMeans(16, random_state=0, device="cpu")
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    assert -model.score(X) < 1.05 * reference.inertia(X, means)


def test_float64_rows_get_float64_centres(device):
    X = np.tile([[0.1, 0.7], [1 / 3, 5.3]], (300, 1)) + 1e-3 * blobs(
        600, 2, 1, spread=0, dtype=float
    )
    whole = MiniBatchKMeans(2, init=X[:2], max_iter=1, device=device).fit(X)
    assert_allclose(whole.cluster_centers_, reference.lloyd(X, X[:2], 1), rtol=1e-13)
    noise = blobs(600, 2, 1, dtype=float)
    one = MiniBatchKMeans(1, max_iter=1, device=device).fit(noise)
    assert_allclose(one.cluster_centers_[0], noise.mean(axis=0), rtol=1e-13)


def test_tol_stops_about_where_scikit_learn_does():
    X, settings = blobs(20_000, 8), {"batch_size": 200, "max_no_improvement": None, "tol": 1e-3}
    ours, theirs = (
        np.median([kind(8, random_state=seed, **settings).fit(X).n_steps_ for seed in range(5)])
        for kind in (MiniBatchKMeans, cluster.MiniBatchKMeans)
    )
    assert theirs / 1.5 < ours < 1.5 * theirs
