"""Offsets past 2^31. Run with `pytest -m large`; add `-m "large and gpu"` for the card alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpukm import KMeans
from tests import reference
from tests.conftest import with_centers
from tests.data import blobs

pytestmark = [
    pytest.mark.large,
    pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]),
]


def test_the_last_rows_of_over_two_billion_values(where):
    X = np.tile(blobs(1000, 1024, groups=1, dtype=np.float16), (2100, 1))
    X[-1000:] += 100
    model = KMeans(2, random_state=0, device=where).fit(X)
    assert np.flatnonzero(model.labels_ == model.labels_[-1]).tolist() == list(
        range(2_099_000, 2_100_000)
    )
    assert_allclose(
        model.cluster_centers_[model.labels_[-1]], X[-1000:].mean(0, np.float64), rtol=1e-6
    )


def test_the_last_rows_of_over_two_billion_distances(where):
    X = blobs(2_100_000, 4)
    distances = with_centers(X[:1024], where).transform(X)
    assert_allclose(
        distances[-9:], np.sqrt(reference.squared_distances(X[-9:], X[:1024])), rtol=1e-5
    )
