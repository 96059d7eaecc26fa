"""KMedians, KMedoids and KPrototypes."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpukm
from gpukm import KMedians, KMedoids, KPrototypes
from gpukm.backends.cuda import cluster_measures
from gpukm.datasets.placement import placed_rows
from tests import reference
from tests.data import blobs, near_ties
from tests.helpers import customers, reloaded, tune


@pytest.mark.parametrize("d", [3, 40])
def test_k_medians_follows_the_reference(device, d, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_measures, "LAUNCH_ROWS", 1000)
    X = blobs(120, d, 3, spread=2)
    model = KMedians(3, init=X[:3], device=device).fit(X)
    table = reference.manhattan_distances(X, model.cluster_centers_)
    assert_array_equal(model.cluster_centers_, reference.k_medians(X, X[:3]))
    assert_array_equal(model.labels_, table.argmin(axis=1))
    assert_allclose([model.inertia_, -model.score(X)], table.min(axis=1).sum())
    assert_allclose(reloaded(model, tmp_path).transform(X), table, rtol=1e-5)


def test_manhattan_labels_are_exact(any_device):
    X, centers = near_ties(130, 40, 70, dtype=float)
    with placed_rows(X, None, any_device, "manhattan") as rows:
        labels = rows.backend.to_host(rows.nearest(centers))
    assert_array_equal(labels, reference.manhattan_distances(X, centers).argmin(axis=1))


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(st.floats(-(2.0**30), 2.0**30, width=32), st.integers(0, 3)),
        min_size=1,
        max_size=40,
    ),
    st.sampled_from([np.float32, np.float64]),
)
def test_a_weighted_median_is_that_of_repeated_rows(device, entries, dtype):
    values, weights = np.array([*entries, (-0.0, 1)]).T
    model = KMedians(1, init=[[0]], device=device).fit(
        values[:, None].astype(dtype), sample_weight=weights
    )
    assert model.cluster_centers_ == dtype(np.median(values.repeat(weights.astype(int))))


def test_wild_outliers_barely_move_a_median(monkeypatch):
    tune(monkeypatch, fewest_search_rows=500)
    X = blobs(3000, 2, 3, spread=100)
    clean = KMedians(3, random_state=0, device="cpu").fit(X).cluster_centers_
    X[:30] = 1e6
    assert np.abs(KMedians(3, init=clean, device="cpu").fit(X).cluster_centers_ - clean).max() < 0.1


def test_an_empty_cluster_gets_a_row():
    X = blobs(50, 2)
    assert len(set(KMedians(3, init=[[0, 0], [1e3, 0], [2e3, 0]]).fit_predict(X))) == 3


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_no_swap_improves_the_medoids(device, metric, tmp_path):
    X, weights = blobs(60, 3), np.arange(60) % 4
    model = KMedoids(4, metric=metric, init="random", random_state=0, device=device)
    medoids, table = (
        model.fit(X, sample_weight=weights).medoid_indices_,
        reference.distances(X, X, metric),
    )
    assert_array_equal(model.cluster_centers_, X[medoids])
    assert_array_equal(reloaded(model, tmp_path).predict(X), table[:, medoids].argmin(axis=1))
    assert_allclose(
        [model.inertia_, -model.score(X, None, weights)], table[:, medoids].min(1) @ weights
    )
    assert weights[medoids].all()
    for place, row in itertools.product(range(4), np.flatnonzero(weights)):
        swapped = [*np.delete(medoids, place), row]
        assert table[:, swapped].min(axis=1) @ weights > 0.999 * model.inertia_


def test_medoids_from_a_sample_move_among_all_rows():
    X = sparse.csr_array(blobs(1500, 20, 5, spread=3).clip(0))
    whole, sampled = (KMedoids(5, sample_size=size, random_state=0).fit(X) for size in (None, 60))
    assert sampled.inertia_ < 1.005 * whole.inertia_


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_medoids_take_the_rare_rows_that_a_sample_of_copies_missed(device, metric):
    X = np.tile([1.0, 0], (600, 1))
    X[-4:] = [[0, 1], [0, 1], [-1, 1], [1, 1]]
    weights = np.arange(600) < 599
    model = KMedoids(4, metric=metric, sample_size=10, random_state=0, device=device)
    assert model.fit(X).inertia_ == pytest.approx(0, abs=1e-12) and len(set(model.labels_)) == 4
    model.set_params(n_clusters=3).fit(X, sample_weight=weights)
    assert model.inertia_ == pytest.approx(0, abs=1e-12) and 599 not in model.medoid_indices_


def test_medoids_from_given_rows_and_few_distinct_ones():
    X = np.repeat([[0.0], [5]], 10, axis=0)
    for seed in 0, 36:  # the second's sample has only zeros
        assert KMedoids(2, init=[0, 1], sample_size=4, random_state=seed).fit(X).inertia_ == 0
    with pytest.warns(UserWarning, match="distinct clusters"):
        assert len(set(KMedoids(3, random_state=0).fit(X).medoid_indices_)) == 3


def prototype_costs(frame, model):
    texts = frame[["plan", "city"]].astype(object).fillna("").astype(str).to_numpy()
    numbers = reference.squared_distances(frame[["age", "spend"]], model.prototypes_[:, [1, 3]])
    return numbers + model.gamma_ * (texts[:, None] != model.prototypes_[:, [0, 2]]).sum(axis=2)


@pytest.mark.parametrize("kinds", [3, 1000], ids=["dense", "sparse"])
def test_prototypes_are_means_and_commonest_values(device, kinds, tmp_path):
    frame = customers(kinds=kinds)
    model = KPrototypes(3, n_init=1, random_state=0, device=device).fit(frame)
    assert model._mixed.is_sparse == (kinds > 3)
    assert_allclose(model.gamma_, frame[["age", "spend"]].std(ddof=0).mean() / 2)
    assert_array_equal(model.labels_, prototype_costs(frame, model).argmin(axis=1))
    assert_allclose(model.inertia_, prototype_costs(frame, model).min(axis=1).sum())
    for label, own in frame.fillna({"plan": ""}).groupby(model.labels_):
        plan, age, _, _ = model.prototypes_[label]
        assert (own["plan"] == plan).sum() == own["plan"].value_counts().max()
        assert_allclose(age, own["age"].mean(), rtol=1e-12)
    new = customers(20, seed=1).assign(plan="unseen")
    assert_allclose(reloaded(model, tmp_path).transform(new) ** 2, prototype_costs(new, model))


def test_a_category_is_the_same_in_any_type():
    frame = pd.DataFrame({"zip": [10, 10, 20, 20], "x": [0.0] * 4})
    model = KPrototypes(2, categorical=["zip"], random_state=0).fit(frame)
    for kind in (float, str, "Int64", "category"):
        assert_array_equal(model.predict(frame.astype({"zip": kind})), model.labels_)
    assert model.inertia_ == 0


def test_a_category_is_the_same_in_any_spelling():
    model = KPrototypes(4, categorical=[0], random_state=0).fit(
        [[True], [1.0], ["\u00e9"], ["Red"]][::-1]
    )
    assert_array_equal(model.predict([["red"], ["e\u0301 "], ["1.0"], ["TRUE"]]), model.labels_)
    with pytest.warns(UserWarning, match="'Red' and 'red'"):
        assert KPrototypes(2, categorical=[0], random_state=0).fit([["Red"], ["red"]]).inertia_ == 0


def test_prototypes_can_be_renumbered():
    frame = customers()
    first, second = (
        KPrototypes(3, gamma=3, random_state=seed).fit(frame[seed:]) for seed in (0, 5)
    )
    assert (second.renumber(first).labels_ == first.labels_[5:]).mean() > 0.9


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (KPrototypes(2, categorical=["town"]), customers(), "'town'"),
        (KPrototypes(2, categorical=["city"]), customers(), "'plan'.*list that column"),
        (KPrototypes(2, gamma=0), customers(), "gamma"),
        (KPrototypes(2), customers().assign(age=np.nan), "NaN in row 0, column 1"),
        (KMedoids(2, metric="chebyshev"), blobs(9, 2), "metric"),
        (KMedoids(2, init=[1, 1]), blobs(9, 2), "init"),
        (KMedians(2, init="k-means||"), blobs(9, 2), "init"),
        (KMedians(2), sparse.csr_array(blobs(9, 2)), "dense"),
        (gpukm.KMeans(2, metric="manhattan"), blobs(9, 2), "metric"),
    ],
)
def test_what_is_not_supported_is_named(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)
