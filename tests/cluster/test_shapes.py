"""SpectralClustering and DBSCAN."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from sklearn import cluster
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from gpukm import DBSCAN, SpectralClustering
from gpukm.backends.cuda.rows import CudaRows
from gpukm.backends.numpy.rows import NumpyRows
from gpukm.cluster import dbscan, spectral
from tests import reference
from tests.data import blobs
from tests.helpers import peak_bytes


@pytest.mark.parametrize("shape", ["moons", "circles"])
def test_spectral_clustering_separates(device, shape):
    make = make_moons if shape == "moons" else lambda n, **own: make_circles(n, factor=0.5, **own)
    X, truth = make(260, noise=0.065, random_state=3)
    model = SpectralClustering(2, random_state=0, device=device).fit(X)
    graph = kneighbors_graph(X, 10, include_self=True)
    assert adjusted_rand_score(truth, model.labels_) > 0.97
    assert_array_equal(model.affinity_matrix_.toarray(), (graph + graph.T).toarray() / 2)


@pytest.mark.parametrize(
    ("n", "bandwidth"), [(100, 0), (400, 0), (400, 99)], ids=["dense", "Lanczos", "inverse"]
)
def test_the_embedding_has_the_lowest_eigenvectors(monkeypatch, n, bandwidth):
    monkeypatch.setattr(spectral, "FLAT_BANDWIDTH", bandwidth)
    X = blobs(n, 3, 1)
    X[:30] += 100
    graph = SpectralClustering(2).fit(X).affinity_matrix_
    vectors = spectral.embedding(
        graph, spectral.pieces_of(graph)[1], 5, 1e-9, np.random.default_rng(0)
    )
    matrix, roots = laplacian(graph.toarray(), normed=True, return_diag=True)
    vectors *= roots[:, None]
    assert_allclose(vectors.T @ vectors, np.eye(5), atol=1e-7)
    assert_allclose(
        np.sort(np.diag(vectors.T @ matrix @ vectors)), np.linalg.eigvalsh(matrix)[:5], atol=1e-7
    )


def test_spare_pieces_of_the_graph_join_the_nearest():
    X = blobs(95, 2, 1) + np.repeat([0, 1000, 900], [40, 40, 15])[:, None]
    with pytest.warns(UserWarning, match="3 pieces"):
        assert SpectralClustering(2).fit_predict(X).tolist() == [0] * 40 + [1] * 55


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
    for kind in (NumpyRows, CudaRows):
        monkeypatch.setattr(kind, "pair_tile", 64)
    monkeypatch.setattr(dbscan, "FEWEST_PAIRS", 300)
    monkeypatch.setattr(dbscan, "PAIRS_PER_ROW", 4)


@pytest.mark.parametrize(
    ("d", "metric", "eps"),
    [(2, "euclidean", 0.7), (12, "euclidean", 3.6), (12, "manhattan", 10), (12, "cosine", 0.05)],
)
def test_dbscan_gives_scikit_learns_labels(device, small_tiles, d, metric, eps):
    X = blobs(150, d, 4, spread=3)
    X[9] = 0
    labels = check_dbscan(X, eps, device, metric, np.arange(150) % 3 * 0.75).labels_
    assert labels.max() > 0 and labels.min() == -1


@settings(max_examples=40)
@given(
    st.sampled_from([1, 2, 10]),
    st.sampled_from([1, 2, 3, 5, 100]),
    st.sampled_from([1, 4, 40]),
    st.sampled_from([0, 2**24]),
    st.integers(0, 99),
)
def test_dbscan_on_a_grid_with_copies(small_tiles, monkeypatch, d, eps, least, waiting, seed):
    monkeypatch.setattr(dbscan, "MOST_WAITING", waiting)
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
        SpectralClustering(affinity="rbf"),
        SpectralClustering(assign_labels="discretize"),
        SpectralClustering(eigen_solver="amg"),
        SpectralClustering(n_neighbors=99),
        DBSCAN(metric="precomputed"),
        DBSCAN(metric_params={"w": 1}),
        DBSCAN(eps=0),
    ],
    ids=repr,
)
def test_what_is_not_supported_is_named(model):
    with pytest.raises(ValueError, match=repr(model).split("(")[1].split("=")[0]):
        model.fit(blobs(20, 2))
