"""DBSCAN, against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import cluster

from gpukm import DBSCAN
from gpukm.cluster import grid, grid_dbscan, sweep_dbscan
from tests import reference
from tests.data import blobs
from tests.helpers import peak_bytes


def check_dbscan(X, eps, device, metric="euclidean", weights=None, form=np.asarray, least=4):
    table = reference.distances(X, X, metric).clip(0) * (1 - np.eye(len(X)))
    expected = cluster.DBSCAN(eps, min_samples=least, metric="precomputed")
    model = DBSCAN(eps, min_samples=least, metric=metric, device=device)
    assert_array_equal(
        *(
            own.fit_predict(rows, sample_weight=weights)
            for own, rows in ((model, form(X)), (expected, table))
        )
    )
    assert_array_equal(model.core_sample_indices_, expected.core_sample_indices_)
    assert model.components_.shape == (len(model.core_sample_indices_), X.shape[1])
    return model


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(sweep_dbscan, "CENTER_VALUES", 640)
    monkeypatch.setattr(sweep_dbscan, "FEWEST_PAIRS", 300)
    monkeypatch.setattr(sweep_dbscan, "PAIRS_PER_ROW", 4)


@pytest.mark.parametrize(
    ("d", "metric", "eps"),
    [
        (2, "euclidean", 0.7),
        (3, "cosine", 0.003),
        (12, "euclidean", 3.6),
        (12, "manhattan", 10),
        (12, "cosine", 0.05),
    ],
)
def test_dbscan_gives_scikit_learns_labels(device, small_tiles, d, metric, eps):
    X = blobs(150, d, 4, spread=3)
    X[9] = 0
    labels = check_dbscan(X, eps, device, metric, np.arange(150) % 3 * 0.75).labels_
    assert labels.max() > 0 and labels.min() == -1


@settings(max_examples=40)
@given(
    st.sampled_from([4, 10]),
    st.sampled_from([1, 2, 3, 5, 100]),
    st.sampled_from([1, 4, 40]),
    st.sampled_from([0, 2**24]),
    st.integers(0, 99),
)
def test_the_sweep_on_a_lattice_with_copies(small_tiles, monkeypatch, d, eps, least, waiting, seed):
    monkeypatch.setattr(sweep_dbscan, "MOST_WAITING", waiting)
    X = (blobs(400, d, spread=12 / d, seed=seed) * 2 / d**0.5).round()
    check_dbscan(X, eps, "cpu", least=least)


@pytest.mark.parametrize("eps", [0.1, 1.0])
def test_dbscan_on_sparse_rows(device, eps):
    X = (blobs(70, 12, 3, spread=2) - 1).clip(0) * np.tile([1, -1], 35)[:, None]
    X[0] = 0
    check_dbscan(X, eps + 1e-9, device, "cosine", form=sparse.csr_array)


@pytest.mark.parametrize("d", [2, 20])
def test_a_large_eps_takes_little_memory(d):
    model, X = DBSCAN(30, device="cpu"), blobs(30_000, d, 2, spread=200)
    assert peak_bytes(lambda: model.fit(X)) < 100e6
    assert sorted(set(model.labels_)) == [0, 1]


@pytest.mark.parametrize(
    "model",
    [
        DBSCAN(metric="precomputed"),
        DBSCAN(metric_params={"w": 1}),
        DBSCAN(eps=0),
        DBSCAN(eps=1e-15, metric="haversine"),
    ],
    ids=repr,
)
def test_what_is_not_supported_is_named(model):
    with pytest.raises(ValueError, match=repr(model).split("(")[1].split("=")[0]):
        model.fit(blobs(20, 2))


@settings(max_examples=120)
@given(
    st.sampled_from([1, 2, 3]),
    st.sampled_from(["euclidean", "manhattan"]),
    st.sampled_from([1, 2, 3, 5, 9, 500]),
    st.sampled_from([1, 4, 12, 60]),
    st.sampled_from(["plain", "lattice", "weighted", "far rows"]),
    st.sampled_from([0, 2**16]),
    st.integers(0, 999),
)
def test_the_grid_gives_scikit_learns_labels(monkeypatch, d, metric, eps, least, kind, tree, seed):
    monkeypatch.setattr(grid_dbscan, "TREE_PAIRS", tree)
    monkeypatch.setattr(grid_dbscan, "TILE", 256)
    monkeypatch.setattr(grid, "CACHED_PAIRS", 500)
    monkeypatch.setattr(grid, "TABLE_STRIPS", seed % 2 * 2**20)
    X, weights = 4 * blobs(400, d, 6, spread=6 / d, seed=seed).astype(float), None
    if kind == "lattice":
        X = X.round()
    if kind == "weighted":
        weights = np.arange(400) % 5 * 0.25
    if kind == "far rows":
        X[:100] += 1e13
        X[7] = -1e90
    check_dbscan(X, eps, "cpu", metric, weights, least=least)


def test_a_grid_too_wide_for_one_key():
    X = np.random.default_rng(0).uniform(0, 1e7, (60, 3)).repeat(5, axis=0) + blobs(300, 3, 1)
    assert check_dbscan(X, 2.0, "cpu").labels_.max() > 5


@pytest.mark.parametrize(("gap", "clusters"), [(0.999, 1), (1.001, 2)])
def test_crowded_cells_that_barely_touch(gap, clusters):
    along = np.random.default_rng(0).random((8_000, 1)) * [1, 1]
    X = np.vstack([along, along + gap * np.array([1, -1]) / 2**0.5])
    assert DBSCAN(1.0, device="cpu").fit_predict(X).max() + 1 == clusters


@pytest.mark.parametrize("eps", [1e-7, 0.004, 0.1, 2.0])
@pytest.mark.parametrize("middle", [(0.8, 0.1), (0, np.pi), (1.5, -2)], ids=str)
def test_haversine_has_scikit_learns_meaning(device, eps, middle):
    X = middle + min(eps, 0.2) * blobs(300, 2, 5, spread=4).astype(float)
    X[:, 0] = X[:, 0].clip(-np.pi / 2, np.pi / 2)
    X[:, 1] = (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    assert_array_equal(
        DBSCAN(eps, metric="haversine", device=device).fit_predict(X),
        cluster.DBSCAN(eps, metric="haversine").fit_predict(X),
    )


def test_haversine_at_exactly_eps_and_beyond_the_antipode():
    X = np.arange(-40, 40)[:, None] * [2.0**-6, 0]
    assert DBSCAN(2.0**-6, min_samples=3, metric="haversine").fit_predict(X).tolist() == [0] * 80
    poles = [[np.pi / 2, 0], [-np.pi / 2, 0]]
    assert DBSCAN(7, min_samples=2, metric="haversine").fit_predict(poles).tolist() == [0, 0]


def test_haversine_names_the_wrong_columns_and_degrees():
    with pytest.raises(ValueError, match="latitude and longitude, but X has 3"):
        DBSCAN(metric="haversine").fit(blobs(20, 3))
    with pytest.warns(UserWarning, match="radians"):
        DBSCAN(metric="haversine").fit([[48.9, 2.3], [51.5, -0.1]])
