"""max_cluster_size."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from gpukm import KMeans
from gpukm.kmeans import balance
from tests import reference
from tests.data import blobs


def skewed(n, d, seed=0):
    return np.exp(blobs(n, d, 1, spread=0, seed=seed))


def check(model, X, weights=1.0):
    table = reference.squared_distances(X, model.cluster_centers_)
    assert np.bincount(model.labels_).max() <= model.max_cluster_size
    assert_allclose(model.inertia_, (table[np.arange(len(X)), model.labels_] * weights).sum())
    assert_array_equal(model.predict(X), table.argmin(axis=1))
    return table


@pytest.mark.parametrize("cap", [25, 30])
def test_the_labels_are_about_the_best_that_meet_the_cap(device, cap):
    X, effort = skewed(200, 2), 1 if device == "cpu" else 0.2
    model = KMeans(8, max_cluster_size=cap, effort=effort, random_state=0, device=device).fit(X)
    seats = check(model, X).repeat(cap, axis=1)
    assert model.inertia_ <= 1.02 * seats[linear_sum_assignment(seats)].sum()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=30)
@given(st.integers(1, 12), st.integers(0, 60), st.integers(0, 2), st.integers(1, 99), st.booleans())
def test_any_cap_that_can_be_met_is_met(k, extra, slack, distinct, is_weighted):
    n = k + extra
    X = skewed(distinct, 2, extra)[np.arange(n) % distinct]
    weights = (np.arange(n) + 1) % 3 if is_weighted else np.ones(n)
    model = KMeans(k, max_cluster_size=-(-n // k) + slack, random_state=0, effort=0.3, device="cpu")
    check(model.fit(X, sample_weight=weights), X, weights)


def test_centres_move_into_a_dense_spot():
    X = blobs(4000, 4, 1, spread=0)
    X[:2000] = 0.01 * X[:2000] + 9
    model = KMeans(20, max_cluster_size=220, random_state=0, device="cpu").fit(X)
    assert not set(model.labels_[:2000]) & set(model.labels_[2000:])


@pytest.mark.parametrize("memory_limit", [None, "600kB"])
def test_a_sample_leads_to_about_the_same_result(monkeypatch, memory_limit):
    X = skewed(12_000, 3)
    model = KMeans(10, max_cluster_size=1400, random_state=0, device="cpu")
    whole = model.fit(X).inertia_
    monkeypatch.setattr(balance, "FEWEST_SAMPLE_ROWS", 2000)
    check(model.set_params(memory_limit=memory_limit).fit(X), X)
    assert model.inertia_ < 1.05 * whole and model.streamed_ == bool(memory_limit)


def test_sparse_rows_by_cosine():
    X = (skewed(300, 6) - 1).clip(0)
    model = KMeans(5, metric="cosine", max_cluster_size=60, random_state=0, device="cpu")
    labels = model.fit_predict(sparse.csr_array(X))
    table = reference.cosine_distances(X, model.cluster_centers_)
    assert np.bincount(labels).tolist() == [60] * 5
    assert_allclose(model.inertia_, table[np.arange(300), labels].sum())


def test_a_cap_that_does_not_bind_changes_nothing():
    X = blobs(300, 3)
    free, capped = (KMeans(4, max_cluster_size=cap, random_state=0).fit(X) for cap in (None, 299))
    assert_array_equal(free.cluster_centers_, capped.cluster_centers_)


def test_a_cap_that_cannot_be_met_names_the_least_that_can():
    with pytest.raises(ValueError, match=r"cannot be met.*at least 34"):
        KMeans(3, max_cluster_size=33).fit(blobs(100, 2))
