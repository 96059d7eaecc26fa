"""SciPy sparse input gives the dense result without becoming dense."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpukm import KMeans, MiniBatchKMeans
from tests import reference
from tests.helpers import peak_bytes, with_centers


def documents(n, d, topics=5, words=8, dtype=np.float32):
    rng = np.random.default_rng(0)
    columns = (rng.integers(topics, size=(n, 1)) * (d // topics) + rng.zipf(1.3, (n, words))) % d
    values = rng.random(n * words).astype(dtype) * (np.repeat(np.arange(n), words) % 50 > 0)
    return sparse.coo_array((values, (np.repeat(np.arange(n), words), columns.ravel())), (n, d))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_lloyd_matches_the_dense_fit(device, metric):
    X = documents(300, 200, dtype=np.float64)
    init, weights = X.toarray()[1:7] + np.linspace(0, 0.01, 6)[:, None], np.linspace(0, 1, 300)
    model = KMeans(6, init=init, metric=metric, device=device).fit(X, sample_weight=weights)
    dense = KMeans(6, init=init, metric=metric, device="cpu").fit(
        X.toarray(), sample_weight=weights
    )
    assert_array_equal(model.labels_, dense.labels_)
    assert_allclose(model.cluster_centers_, dense.cluster_centers_, atol=1e-12)
    assert_allclose(model.transform(X), dense.transform(X.toarray()), atol=1e-9)
    assert model.inertia_ == pytest.approx(dense.inertia_, rel=1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_default_fit_matches_the_dense_one_in_quality(device, stage, metric):
    X = documents(400, 200)
    model = KMeans(8, metric=metric, random_state=0, device=device).fit(X)
    dense = KMeans(8, metric=metric, random_state=0, device="cpu").fit(X.toarray())
    assert model.inertia_ == pytest.approx(dense.inertia_, rel=0.02)
    assert_array_equal(model.labels_, model.set_params(device="cpu").predict(X.toarray()))


def test_a_huge_column_does_not_swamp_the_rest(device):
    dense = documents(200, 50, dtype=np.float64).toarray()
    dense[:, 0] += 1e9
    centers = dense[:9] + np.random.default_rng(0).random((9, 50))
    labels = with_centers(centers, device).predict(sparse.csr_array(dense))
    assert_array_equal(labels, reference.labels(dense, centers))


def test_any_format_is_read_and_left_unchanged():
    X = documents(100, 30)
    order = np.argsort(X.row, kind="stable")
    untidy = sparse.csr_matrix((X.data[order], X.col[order], np.arange(101) * 8), X.shape)
    untidy.has_canonical_format = False
    before = untidy.indices.copy()
    expected = KMeans(4, random_state=0, device="cpu").fit(X.tocsr()).labels_
    for same in (untidy, X.tocsc(), X.tolil()):
        assert_array_equal(KMeans(4, random_state=0, device="cpu").fit(same).labels_, expected)
    assert_array_equal(untidy.indices, before)


def test_bad_sparse_input_is_described(device):
    X = documents(100, 30).tocsr()
    with pytest.raises(ValueError, match=r"correlation.* dense"):
        KMeans(2, metric="correlation", device=device).fit(X)
    X.data[-1] = np.nan
    with pytest.raises(ValueError, match="NaN in row 99"):
        KMeans(2, device=device).fit(X)


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_a_hundred_thousand_columns_stay_sparse(estimator):
    X = documents(20_000, 100_000).tocsr()
    assert peak_bytes(lambda: estimator(10, random_state=0, device="cpu").fit(X)) < 200e6
