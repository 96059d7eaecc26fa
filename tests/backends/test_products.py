"""Products in small pieces, which only some processors get by default."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans
from gpukm.backends.numpy import products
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
    found = products.by_center(matrix.astype(dtype), rows.astype(dtype))
    assert found.dtype == dtype and found.flags.c_contiguous
    assert_array_equal(found, matrix.astype(float) @ rows.T)


@pytest.mark.parametrize("k", [4, 20])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_fit_is_exact(k, offset):
    X = blobs(1500, 48) + np.float32(offset)
    model = KMeans(k, random_state=0, device="cpu").fit(X)
    distances = reference.distances(X, model.cluster_centers_, "euclidean")
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_allclose(model.transform(X), distances, rtol=1e-6)
