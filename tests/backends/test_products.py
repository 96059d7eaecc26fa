"""Products in padded layouts, and in the small pieces that only some processors get by default."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans
from gpukm.backends.numpy import lowest, products, scoring
from tests import reference
from tests.data import blobs


@pytest.fixture(autouse=True)
def small_kernels(monkeypatch):
    monkeypatch.setattr(products, "uses_avx512", lambda: True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [100, 1024, 2100])
@pytest.mark.parametrize(("k", "d"), [(1, 16), (5, 40), (12, 20), (64, 64), (40, 3000)])
def test_every_row_is_scored_whatever_is_left_over(n, k, d, dtype):
    rng = np.random.default_rng([n, k, d])
    matrix, rows = rng.integers(-9, 9, (k, d)), rng.integers(-9, 9, (n, d + 2))[:, :d]
    found = products.padded_lines(k, n, np.dtype(dtype))[:, :n]
    products.by_center(matrix.astype(dtype), rows.astype(dtype), found)
    assert_array_equal(found, matrix.astype(float) @ rows.T)


@pytest.mark.parametrize("needs_second", [False, True])
@pytest.mark.parametrize("problems", [1, 2])
@pytest.mark.parametrize("n", [7, 1024, 2100])
@pytest.mark.parametrize("k", [2, 64, 128, 131, 256, 1024])
def test_the_two_lowest_scores_in_every_layout(k, n, problems, needs_second):
    rng = np.random.default_rng([k, n])
    rows, matrix = (rng.integers(-9, 9, (problems, size, 3)) for size in (n, k))  # with many ties
    scores = scoring.product(rows.astype(np.float32), matrix.astype(np.float32))
    labels, best, second = lowest.two_lowest(scores, problems * n, needs_second)
    truth = (rows @ matrix.mT).reshape(-1, k)
    assert_array_equal(truth[np.arange(problems * n), labels], truth.min(axis=1))
    assert_array_equal([best, second], np.sort(truth).T[[0, int(needs_second)]])


@pytest.mark.parametrize(("n", "d", "k"), [(4096, 3, 64), (4096, 6, 256), (300, 6, 1024)])
@pytest.mark.parametrize("scale", [1, 1e30])
def test_padding_is_never_a_label(n, d, k, scale):
    X = blobs(n + k, d).round()
    X[k : k + 5] *= np.float32(scale)
    labels = KMeans.from_centers(X[:k], device="cpu").predict(X[k:])
    assert_array_equal(labels, reference.distances(X[k:], X[:k], "euclidean").argmin(axis=1))


@pytest.mark.parametrize("k", [4, 20])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_fit_is_exact(k, offset):
    X = blobs(1500, 48) + np.float32(offset)
    model = KMeans(k, random_state=0, device="cpu").fit(X)
    distances = reference.distances(X, model.cluster_centers_, "euclidean")
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_allclose(model.transform(X), distances, rtol=1e-6)
