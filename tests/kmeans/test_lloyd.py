"""Lloyd's algorithm against a float64 reference and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from gpukm import KMeans
from gpukm.datasets.placement import placed_rows
from gpukm.kmeans.fit import refilled
from gpukm.kmeans.lloyd import Lloyd, measured
from gpukm.kmeans.monitor import Monitor
from tests import reference
from tests.data import blobs


def lloyd(init, device, **parameters):
    return KMeans(len(init), init=init, algorithm="lloyd", device=device, **parameters)


@pytest.mark.parametrize(("d", "k"), [(3, 7), (36, 20), (100, 90)])
@pytest.mark.parametrize("weighted", [False, True])
def test_same_result_as_scikit_learn(device, d, k, weighted):
    X = blobs(700, d, dtype=np.float64)
    weights = np.random.default_rng(1).random(len(X)) + 0.1 if weighted else None
    ours = lloyd(X[:k], device).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(k, init=X[:k]).fit(X, sample_weight=weights)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)


@pytest.mark.parametrize("tol", [0, 1e-3, 1e-1])
def test_the_tolerance_stops_where_scikit_learn_does(device, tol):
    X = blobs(1500, 3, dtype=np.float64)
    theirs = cluster.KMeans(5, init=X[:5], tol=tol).fit(X)
    ours = KMeans(5, init=X[:5], tol=tol, algorithm="elkan", device=device).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)


@pytest.mark.parametrize("max_iter", [1, 3, 9])
def test_labels_belong_to_the_centres_however_early_it_stops(any_device, max_iter):
    X = blobs(900, 36, spread=0.2)
    model = lloyd(X[:12], any_device, max_iter=max_iter, tol=0).fit(X)
    assert model.n_iter_ == max_iter
    assert_allclose(model.cluster_centers_, reference.lloyd(X, X[:12], max_iter), atol=1e-6)
    assert_array_equal(model.labels_, reference.labels(X, model.cluster_centers_))


@pytest.mark.parametrize(("n", "d", "k"), [(140_000, 2, 6), (30_000, 20, 6), (6000, 64, 200)])
def test_cpu_pruning_over_many_tiles_changes_nothing(n, d, k):
    X = blobs(n, d, dtype=np.float64)
    ours, theirs = lloyd(X[:k], "cpu").fit(X), cluster.KMeans(k, init=X[:k]).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)


def test_a_huge_row_that_passes_through_a_cluster_leaves_no_trace():
    small = np.random.default_rng(0).random((20_000, 2))
    X = np.vstack([small, [[4e17, 0], [6e17, 0]]])
    model = lloyd(np.array([[0.0, 0], [1e18, 0]]), "cpu", tol=0).fit(X)
    assert_allclose(model.cluster_centers_[0], small.mean(axis=0), rtol=1e-12)


def test_sums_are_wide(device):
    X = np.full((400_000, 1), 201, np.float32)
    assert lloyd(X[:1] - 1, device).fit(X).cluster_centers_.tolist() == [[201]]


def test_one_cluster_holding_most_rows(device):
    X = blobs(3000, 36, groups=1)
    X[::700] += 50
    model = lloyd(X[:2], device).fit(X)
    assert np.bincount(model.labels_).tolist() == [5, 2995]
    assert_allclose(model.cluster_centers_, reference.lloyd(X, X[:2], 1), atol=1e-5)


def test_weights(device):
    X, weights = [[0], [4]], [3, 1]
    model = KMeans(1, device=device).fit(X, sample_weight=weights)
    assert model.cluster_centers_.tolist() == [[1]]
    assert (model.inertia_, model.score(X, sample_weight=weights)) == (12, -12)


@pytest.mark.parametrize("d", [3, 36])
@pytest.mark.parametrize("max_iter", [1, 300])
def test_far_centres_are_moved_as_scikit_learn_moves_them(device, d, max_iter):
    X = blobs(300, d, dtype=np.float64)
    init = np.vstack([X[:3], X[:2] + 1e6])
    ours = lloyd(init, device, max_iter=max_iter).fit(X)
    theirs = cluster.KMeans(5, init=init, max_iter=max_iter).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)


def test_an_empty_cluster_never_takes_a_weightless_row(device):
    X = np.array([[0.0], [1], [2], [90]])
    model = lloyd(np.array([[0.0], [-50]]), device).fit(X, sample_weight=[1, 1, 1, 0])
    assert model.cluster_centers_.tolist() == [[0.5], [2]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("memory_limit", [None, 2**17], ids=["resident", "streamed"])
def test_unused_centres_of_a_finished_fit_go_to_the_farthest_rows(device, metric, memory_limit):
    X = blobs(3000, 12)
    centers, monitor = X[[0, 1, 0, 2, 1]], Monitor()
    farthest = reference.distances(X, centers, metric).min(axis=1).argsort()[:-3:-1]
    with placed_rows(X, None, device, metric, memory_limit) as rows:
        result = refilled(rows, measured(rows, centers), 5, monitor)
        found, labels = rows.backend.fetch(result.centers, result.labels)
    assert_array_equal(found[[0, 1, 3]], X[:3])
    assert labels[farthest].tolist() == [2, 4] and monitor.passes == 1
    assert_array_equal(labels, reference.distances(X, found, metric).argmin(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fewer_distinct_rows_than_clusters(device, stage, dtype, algorithm, init):
    distinct = blobs(5, 3, dtype=dtype)
    model = KMeans(8, init=init, n_init=1, algorithm=algorithm, random_state=0, device=device)
    with pytest.warns(ConvergenceWarning, match=r"\(5\)") as caught:
        model.fit(np.tile(distinct, (200, 1)))
    assert len(caught) == 1 and model.n_iter_ < 30
    assert np.isfinite(model.cluster_centers_).all()
    assert_allclose(model.cluster_centers_[model.labels_[:5]], distinct, rtol=1e-12)


@pytest.mark.parametrize("d", [3, 36])
def test_same_seed_same_bytes(device, stage, d):
    X = blobs(500, d, dtype=np.float64)
    first, second = (KMeans(9, random_state=3, max_iter=5, device=device).fit(X) for _ in range(2))
    assert first.cluster_centers_.tobytes() == second.cluster_centers_.tobytes()
    assert first.inertia_ == second.inertia_


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
@pytest.mark.parametrize(("n", "d", "k"), [(100_000, 5, 20), (12_000, 96, 300)])
def test_same_bytes_at_any_thread_count(n, d, k, algorithm):
    X, results = blobs(n, d, dtype=np.float64), set()
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            model = KMeans(k, random_state=0, max_iter=6, algorithm=algorithm, device="cpu").fit(X)
        results.add((model.cluster_centers_.tobytes(), model.inertia_))
    assert len(results) == 1


def test_a_refilled_cluster_is_not_overshot(device):
    X = np.array([[0.0], [1], [2], [10]])
    with placed_rows(X, None, device) as rows:
        for iterations in (1, 9):
            found = Lloyd(rows).run(np.array([[0.0], [-100]]), iterations, relaxation=1.6)
            assert rows.backend.to_host(found.centers).tolist() == [[1], [10]]
