"""KMeans as a scikit-learn estimator."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpukm
from gpukm import KMeans, MiniBatchKMeans
from tests.data import blobs

NOT_LIKE_REPEATING = "as in scikit-learn, weights change the random draws"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": NOT_LIKE_REPEATING,
    "check_sample_weight_equivalence_on_sparse_data": NOT_LIKE_REPEATING,
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        KMeans(2, device="cpu"),
        KMeans(2, algorithm="lloyd", device="cpu"),
        MiniBatchKMeans(2, device="cpu"),
        gpukm.KMedians(2, n_init=1, device="cpu"),
        gpukm.KMedoids(2, device="cpu"),
        gpukm.KPrototypes(2, n_init=1, device="cpu"),
        gpukm.SpectralClustering(2, n_neighbors=5, device="cpu"),
        gpukm.DBSCAN(device="cpu"),
    ],
    expected_failed_checks=lambda estimator: (
        EXPECTED_FAILURES if hasattr(estimator, "init") else {}
    ),
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "DBSCAN", "k_means", "kmeans_plusplus"]
)
def test_signatures_extend_scikit_learns(name):
    ours = inspect.signature(getattr(gpukm, name)).parameters
    for parameter in inspect.signature(getattr(cluster, name)).parameters.values():
        assert ours[parameter.name].kind == parameter.kind
        assert ours[parameter.name].default == parameter.default or parameter.name == "algorithm"


def test_pipelines_frames_and_feature_names():
    frame = pd.DataFrame(blobs(80, 3), columns=list("abc"), index=range(100, 180))
    pipeline = make_pipeline(StandardScaler(), KMeans(2, random_state=0))
    distances = clone(pipeline.set_output(transform="pandas")).fit_transform(frame)
    assert list(distances.columns) == ["kmeans0", "kmeans1"]
    assert distances.index.equals(frame.index)
    model = KMeans(2).fit(frame)
    assert list(model.feature_names_in_) == list("abc")
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("cba")])


def test_a_model_fitted_on_a_gpu_opens_without_cupy(emulate, install_cupy):
    emulate()
    X = blobs(200, 36)
    model = KMeans(4, random_state=0).fit(X)
    stored = pickle.dumps(model)
    install_cupy(None)
    assert model.device_ == "cuda:0"
    assert_array_equal(pickle.loads(stored).predict(X), model.labels_)


def test_several_starts_keep_the_best():
    X = np.array([[0.0], [1], [10], [11], [20], [21]])
    starts = iter([X[[0, 1, 2]], X[[0, 2, 4]], X[[0, 1, 3]]])
    model = KMeans(3, init=lambda X, k, random_state: next(starts), n_init=3).fit(X)
    assert model.inertia_ == 1.5
    assert next(starts, None) is None


def test_an_init_array_runs_once():
    X = blobs(50, 2)
    with pytest.warns(RuntimeWarning, match="one init"):
        KMeans(3, init=X[:3], n_init=4).fit(X)


def test_global_random_state_is_left_alone():
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    KMeans(3, init="random").fit(blobs(50, 2))
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_generators_are_accepted(make):
    X = blobs(200, 2)
    first, second = (gpukm.k_means(X, 9, random_state=make(0)) for _ in range(2))
    assert_array_equal(first[0], second[0])


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = KMeans(3)
    with pytest.raises(ValueError):
        model.fit(blobs(2, 2))
    with pytest.raises(NotFittedError):
        model.predict(blobs(2, 2))
    X = blobs(30, 2)
    labels = model.fit_predict(X)
    with pytest.raises(ValueError):
        model.fit(np.full((9, 5), np.nan))
    assert_array_equal(model.predict(X), labels)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_clusters", 0),
        ("n_clusters", 2.5),
        ("init", "best"),
        ("init", [[0, np.nan], [1, 1]]),
        ("n_init", 0),
        ("max_iter", 0),
        ("tol", -1),
        ("tol", np.nan),
        ("algorithm", "fast"),
        ("device", "gpu"),
        ("metric", "manhattan"),
        ("effort", 0),
        ("init_size", 1),
        ("random_state", "seven"),
        ("max_cluster_size", 4),
        ("max_cluster_size", 5.5),
        ("outlier_factor", 0.5),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        KMeans(2).set_params(**{name: value}).fit(blobs(9, 2))
