"""gpukm.metrics."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics as theirs

from gpukm import metrics
from gpukm.backends.cuda import cluster_measures as on_gpu
from gpukm.backends.numpy import cluster_measures
from gpukm.cluster import scores
from tests import reference
from tests.data import blobs
from tests.helpers import peak_bytes


def labels_with_gaps(n, seed=0):
    labels = np.random.default_rng(seed).choice([-1, 3, 4, 90], n, p=[0.1, 0.6, 0.2, 0.1])
    labels[[0, n // 2]] = 7, 1000  # singletons
    return labels


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_silhouettes(any_device, metric, monkeypatch):
    monkeypatch.setattr(cluster_measures, "TILE_SIDE", 16)
    monkeypatch.setattr(on_gpu, "LAUNCH_WORK", 0)
    X, labels = blobs(290, 19), labels_with_gaps(290)
    X[5], X[6] = 0, X[7]
    found = metrics.silhouette_samples(X, labels, metric=metric, device=any_device)
    assert_allclose(found, reference.silhouettes(X, labels, metric), atol=1e-6)


@settings(max_examples=10)
@given(st.integers(2, 60), st.sampled_from([1e-20, 1, 1e20]), st.integers(0, 99))
def test_tight_groups_far_from_each_other(device, k, scale, seed):
    labels = np.random.default_rng(seed).permutation(np.arange(70) % k)
    X = ((0.01 * blobs(70, 3, seed=seed) + (labels[:, None] > 0) * 1e4) * scale).astype(np.float32)
    found = metrics.silhouette_score(X, labels, device=device)
    assert_allclose(found, reference.silhouettes(X, labels).mean(), atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["calinski_harabasz_score", "davies_bouldin_score"])
def test_scores_from_means(device, name, form, monkeypatch):
    monkeypatch.setattr(scores, "TABLE_ENTRIES", 20)
    X, labels = blobs(200, 5).clip(0), labels_with_gaps(200).astype(str)
    expected = getattr(theirs, name)(X.astype(np.float64), labels)
    assert_allclose(getattr(metrics, name)(form(X), labels, device=device), expected, rtol=1e-6)


def test_clusters_with_no_spread():
    X, labels = np.repeat([[0.0], [1]], 3, axis=0), np.repeat([0, 1], 3)
    for name in ("silhouette_score", "calinski_harabasz_score", "davies_bouldin_score"):
        assert getattr(metrics, name)(X, labels) == getattr(theirs, name)(X, labels)


def test_a_sample_is_scikit_learns():
    X, labels = sparse.csr_array(blobs(900, 4, dtype=float).clip(0)), np.arange(900) % 3
    found, expected = (
        library.silhouette_score(X, labels, sample_size=200, random_state=4)
        for library in (metrics, theirs)
    )
    assert_allclose(found, expected, atol=1e-7)


def test_a_sample_copes_with_a_rare_cluster():
    X, labels = blobs(100_003, 2, 1, spread=0), np.zeros(100_003, int)
    X[:3], labels[:3] = X[:3] + 20, 1
    assert 0.9 < metrics.silhouette_score(X, labels, sample_size=500, random_state=0) < 0.96


@pytest.mark.parametrize("k", [3, 3000])
def test_the_silhouette_holds_no_large_table(k):
    X, labels = blobs(6000, 4), np.arange(6000) % k
    assert peak_bytes(lambda: metrics.silhouette_score(X, labels, device="cpu")) < 6000**2 * 8 / 4


def test_adjusted_rand_index():
    first, second = labels_with_gaps(300) + 1, labels_with_gaps(300) % 3
    assert_allclose(
        scores.adjusted_rand_index(first, second), theirs.adjusted_rand_score(first, second)
    )


@pytest.mark.parametrize("name", metrics.__all__)
def test_signatures_and_bad_input(name):
    ours = getattr(metrics, name)
    for parameter in inspect.signature(getattr(theirs, name)).parameters.values():
        if parameter.kind != parameter.VAR_KEYWORD:
            own = inspect.signature(ours).parameters[parameter.name]
            assert (own.kind, own.default) == (parameter.kind, parameter.default)
    for labels, message in [
        ([1] * 4, "labels is 1"),
        (range(4), "labels is 4"),
        ([0, 1], "4 rows"),
        ([0, 0, 1, np.nan], "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            ours(blobs(4, 2), labels)
