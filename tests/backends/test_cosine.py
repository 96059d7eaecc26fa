"""Cosine and correlation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans, kmeans_plusplus
from tests import reference
from tests.data import blobs, near_ties
from tests.helpers import with_centers

METRICS = pytest.mark.parametrize("metric", ["cosine", "correlation"])


@METRICS
@pytest.mark.parametrize("d", [4, 36])
def test_a_fit_ignores_length_and_gives_unit_centres(device, stage, metric, d):
    X = blobs(300, d) * np.logspace(-2, 2, 300, dtype=np.float32)[:, None]
    X[7] = 0 if metric == "cosine" else 0.1
    weights = np.linspace(0.5, 2, 300)
    model = KMeans(6, metric=metric, max_iter=8, random_state=0, device=device)
    model.fit(X, sample_weight=weights)
    distances = reference.cosine_distances(X, model.cluster_centers_, metric)
    distances[7] = 1
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-6)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_array_equal(model.predict(X * 64), model.labels_)
    assert_allclose(model.transform(X), distances, atol=1e-6)
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1), rel=1e-10)
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_, rel=1e-12)


@METRICS
def test_lloyd_is_spherical_k_means(device, metric):
    X = blobs(300, 36, dtype=np.float64)
    units, centers = reference.unit_rows(X, metric), X[:5]
    for _ in range(3):
        centers = reference.lloyd(units, reference.unit_rows(centers, metric), 1)
    model = KMeans(5, init=X[:5], metric=metric, max_iter=3, device=device).fit(X)
    assert_allclose(model.cluster_centers_, reference.unit_rows(centers, metric), atol=1e-12)


@METRICS
def test_every_backend_breaks_near_ties_alike(any_device, metric):
    _, centers = near_ties(1, 36, 20, dtype=np.float64)
    units = reference.unit_rows(centers, metric)
    X = (units[:, None] + units).reshape(-1, 36)  # halfway, so rounding alone decides
    labels = with_centers(centers, any_device, metric=metric).predict(X)
    assert_array_equal(labels, with_centers(centers, "cpu", metric=metric).predict(X))
    distances = reference.cosine_distances(X, centers, metric)
    assert_allclose(distances[np.arange(len(X)), labels], distances.min(axis=1), atol=1e-14)


def test_seeding_goes_by_direction(device):
    X = np.array([[1, 0], [1000, 0], [0, 0], [0, 0.001], [30, 0]])
    for seed in range(5):
        centers, _ = kmeans_plusplus(X, 2, metric="cosine", random_state=seed, device=device)
        assert sorted(centers.tolist()) == [[0, 1], [1, 0]]


def test_rows_or_centres_with_no_direction_at_all():
    with pytest.raises(ValueError, match="not zero"):
        KMeans(2, metric="cosine").fit(np.zeros((5, 3)))
    with pytest.raises(ValueError, match=r"init.* row 1"):
        KMeans(2, init=[[1, 0], [0, 0]], metric="cosine").fit(blobs(9, 2))


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("scale", [1e-160, 1e-200, 1e-305])
def test_very_short_rows_keep_their_labels(device, metric, scale):
    X = blobs(60, 5, dtype=float)
    model = with_centers(X[:4], device, metric=metric)
    assert_array_equal(model.predict(X * scale), model.predict(X))
