"""SpectralClustering."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import laplacian
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from gpukm import SpectralClustering
from gpukm.backends.numpy.rows import NumpyRows
from gpukm.cluster import spectral
from tests.data import blobs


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
    graph.setdiag(0)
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


@pytest.mark.parametrize(
    "model",
    [
        SpectralClustering(affinity="rbf"),
        SpectralClustering(assign_labels="discretize"),
        SpectralClustering(eigen_solver="amg"),
        SpectralClustering(n_neighbors=99),
    ],
    ids=repr,
)
def test_what_is_not_supported_is_named(model):
    with pytest.raises(ValueError, match=repr(model).split("(")[1].split("=")[0]):
        model.fit(blobs(20, 2))


def test_copies_get_nearest_neighbours_and_one_label(device):
    rng = np.random.default_rng(0)
    distinct, truth = make_moons(200, noise=0.06, random_state=0)
    index = rng.permutation(np.r_[:200, rng.integers(200, size=60), [7] * 40])
    X = distinct[index]
    model = SpectralClustering(2, n_neighbors=14, random_state=0, device=device).fit(X)
    assert adjusted_rand_score(truth[index], model.labels_) > 0.97
    assert len(set(zip(index, model.labels_, strict=True))) == 200
    table, graph = np.square(X[:, None] - X).sum(axis=2), model.affinity_matrix_.toarray()
    last = np.sort(table)[:, 13:14]
    assert graph.sum() == 14 * len(X) and (graph.diagonal() == 1).all()
    assert graph[table < last].all() and not graph[(table > last) & (table > last.T)].any()


@pytest.mark.filterwarnings("ignore:The neighbour graph")
@pytest.mark.parametrize("originals", [1, 300], ids=["of one row", "of every row"])
def test_copies_are_searched_only_once(monkeypatch, originals):
    searched, top_k = [], NumpyRows.top_k
    monkeypatch.setattr(
        NumpyRows,
        "top_k",
        lambda rows, centers, *rest: (
            searched.append(rows.n * len(centers)) or top_k(rows, centers, *rest)
        ),
    )
    X = blobs(300, 2, 1)[np.r_[:300, np.random.default_rng(0).integers(originals, size=2700)]]
    assert len(set(SpectralClustering(3, device="cpu").fit_predict(X))) == 3
    assert 300**2 <= sum(searched) <= 2 * 300**2


def test_fewer_distinct_rows_than_clusters():
    with pytest.warns(UserWarning, match="only 2 distinct"):
        labels = SpectralClustering(3).fit_predict([[0.0], [-0.0], [1.0]] * 9)
    assert labels.tolist() == [0, 0, 1] * 9
