"""K-means on one column, against the textbook dynamic program."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans, batched_kmeans
from gpukm.kmeans import histogram, one_column, partition
from gpukm.kmeans.one_column import optimal_centers
from tests.helpers import peak_bytes

KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "offset": lambda rng, shape: 1e9 + rng.normal(size=shape),
    "far groups": lambda rng, shape: 1e8 * rng.integers(3, size=shape) + rng.normal(size=shape),
    "heavy tail": lambda rng, shape: rng.lognormal(0, 6, shape),
    "copies": lambda rng, shape: rng.poisson(6, shape).astype(float),
    "even": lambda rng, shape: rng.permuted(np.indices(shape)[-1], axis=-1).astype(float),
}


def least_inertia(values, weights, k):
    order = values.argsort()[weights[values.argsort()] > 0]
    values, weights = values[order].astype(np.longdouble), weights[order]
    best = np.full((k + 1, len(values) + 1), np.inf)
    best[:, 0] = 0
    means, totals, costs = values.copy(), weights.astype(np.longdouble), np.zeros(len(values))
    for last, (value, weight) in enumerate(zip(values, weights, strict=True)):
        gaps, shares = value - means[:last], weight / (totals[:last] + weight)
        costs[:last] += totals[:last] * shares * gaps**2
        means[:last] += shares * gaps
        totals[:last] += weight
        best[1:, last + 1] = (best[:-1, : last + 1] + costs[: last + 1]).min(axis=1)
    return best[-1, -1]


def inertia(values, weights, centers):
    return weights @ np.square(values[:, None] - centers).min(axis=1)


@settings(max_examples=40)
@given(
    st.sampled_from(sorted(KINDS)),
    st.sampled_from([(1, 1), (1, 90), (3, 70), (20, 5), (40, 45)]),
    st.sampled_from([1, 2, 3, 6, 7, 16, 40]),
    st.booleans(),
    st.integers(0, 999),
)
def test_short_problems_get_the_optimum(kind, shape, k, is_weighted, seed):
    rng = np.random.default_rng(seed)
    values, weights = KINDS[kind](rng, shape), np.ones(shape)
    if is_weighted:
        weights = rng.lognormal(0, 3, shape) * (rng.random(shape) < 0.8)
        weights[:, 0] = 1
    centers = optimal_centers(values, weights if is_weighted else None, k)
    assert (np.diff(centers) >= 0).all()
    for line, own, found in zip(values, weights, centers, strict=True):
        rounding = own.sum() * np.spacing(np.median(line)) ** 2
        assert inertia(line, own, found) <= least_inertia(line, own, k) * (1 + 1e-9) + rounding


@pytest.mark.parametrize("k", [4, 12])
def test_long_problems_get_the_optimum(k):
    rng = np.random.default_rng(k)
    values = np.array([make(rng, (700,)) for make in KINDS.values()])
    weights = rng.exponential(size=values.shape)
    for line, own, found in zip(values, weights, optimal_centers(values, weights, k), strict=True):
        assert_allclose(inertia(line, own, found), least_inertia(line, own, k), 1e-9, 1e-20)


@pytest.mark.parametrize("kind", sorted(KINDS))
@pytest.mark.parametrize("k", [3, 64])
def test_bins_cost_under_a_hundredth_of_a_percent(monkeypatch, kind, k):
    rng = np.random.default_rng(k)
    values, weights = KINDS[kind](rng, (30_000,)), rng.exponential(size=30_000).round(1)
    monkeypatch.setattr(one_column, "HELD_VALUES", 2**14 if k == 3 else 2**22)
    found = optimal_centers(values[None], weights, k)[0]
    monkeypatch.setattr(histogram, "LEAST_BINS", len(values))
    best = optimal_centers(values[None], weights, k)[0]
    assert inertia(values, weights, found) <= inertia(values, weights, best) * (1 + 1e-4)


def test_a_coarse_start_ends_at_the_same_optimum(monkeypatch):
    values = np.random.default_rng(0).standard_t(3, size=(2, 1000))
    expected = optimal_centers(values, None, 20)
    monkeypatch.setattr(partition, "LEAST_COARSENED", 8)
    assert_allclose(optimal_centers(values, None, 20), expected)


@pytest.mark.parametrize("k", [4, 9, 20])
@pytest.mark.parametrize("kind", ["many decades", "light and far"])
def test_very_uneven_weights_get_the_optimum(kind, k):
    rng = np.random.default_rng(k)
    values, weights = rng.normal(size=(20, 60)), rng.random((20, 60))
    if kind == "many decades":
        weights = 10 ** (50 * weights)
    else:
        values[:, 0], weights[:, 0] = 10 ** rng.uniform(9, 11, 20), 1e-20
    for line, own, found in zip(values, weights, optimal_centers(values, weights, k), strict=True):
        assert_allclose(inertia(line, own, found), least_inertia(line, own, k), 1e-8)


def test_no_weight_at_all_counts_as_equal_weights():
    values = np.array([[0.0, 1, 10, 11], [0, 1, 10, 1e50]])
    centers = optimal_centers(values, np.array([[0.0, 0, 0, 0], [1, 3, 1, 0]]), 2)
    assert_array_equal(centers, [[0.5, 10.5], [0.75, 10]])


@pytest.mark.parametrize("n", [100, 10_000])
@pytest.mark.parametrize("scale", [1e-200, 1e90])
def test_the_scale_does_not_matter(n, scale):
    values = np.random.default_rng(0).normal(size=(1, n))
    found = optimal_centers(values * scale, np.full(n, scale), 8)[0] / scale
    expected = optimal_centers(values, None, 8)[0]
    assert_allclose(*(inertia(values[0], np.ones(n), own) for own in (found, expected)), 1e-4)


def test_memory_does_not_grow_with_the_values(monkeypatch):
    monkeypatch.setattr(one_column, "HELD_VALUES", 2**16)
    values = np.random.default_rng(0).standard_normal((1, 2 * 10**6), np.float32)
    assert peak_bytes(lambda: optimal_centers(values, None, 2)) < values.nbytes / 2


def test_kmeans_finds_the_optimum_in_one_pass(device):
    rng, passes = np.random.default_rng(0), []
    X, weights = rng.standard_t(2, size=(300, 1)), rng.exponential(size=300).round()
    model = KMeans(9, n_init=3, callback=passes.append, device=device).fit(X, sample_weight=weights)
    assert_allclose(model.inertia_, least_inertia(X[:, 0], weights, 9), 1e-10)
    assert_array_equal(model.labels_, np.abs(X - model.cluster_centers_.T).argmin(axis=1))
    assert (np.diff(model.cluster_centers_[:, 0]) > 0).all()
    assert (model.n_iter_, model.history_) == (1, passes)


def test_batched_kmeans_finds_each_optimum(device):
    rng = np.random.default_rng(0)
    problems = [rng.standard_normal((n, 1), np.float32) for n in rng.integers(30, 40, 20)]
    weights = [rng.exponential(size=len(own)) for own in problems]
    found = batched_kmeans(problems, 5, sample_weight=weights, device=device)
    expected = [least_inertia(X[:, 0], own, 5) for X, own in zip(problems, weights, strict=True)]
    assert_allclose(found.inertia, expected, 1e-9)
    assert (np.diff(found.cluster_centers[..., 0]) > 0).all()


@pytest.mark.parametrize("n", [3000, 40_000])
@pytest.mark.parametrize("placement", ["streamed", "checkpointed", "dask"])
def test_rows_in_blocks_get_the_same_inertia(tmp_path, placement, n):
    rng = np.random.default_rng(0)
    X, weights = np.sort(rng.lognormal(0, 2, (n, 1)), axis=0), rng.exponential(size=n)
    weights[: n // 3] = 0
    expected = KMeans(12, device="cpu").fit(X, sample_weight=weights).inertia_
    model = KMeans(12, device="cpu", random_state=0, memory_limit="1MB")
    if placement == "checkpointed":
        model.set_params(checkpoint=tmp_path / "fit.ckpt")
    if placement == "dask":
        X = pytest.importorskip("dask.array").from_array(X, (n // 4, 1))
    assert_allclose(model.fit(X, sample_weight=weights).inertia_, expected, 1e-4)


def test_a_cap_on_size_still_holds():
    X = np.random.default_rng(0).lognormal(size=(200, 1))
    assert np.bincount(KMeans(4, max_cluster_size=55, device="cpu").fit_predict(X)).max() <= 55


def test_more_clusters_than_distinct_values():
    with pytest.warns(UserWarning, match="distinct clusters"):
        model = KMeans(4, device="cpu").fit([[3.0], [1.0]] * 5)
    assert model.cluster_centers_[:, 0].tolist() == [1, 3, 3, 3]
    assert model.labels_.tolist() == [1, 0] * 5


def test_light_values_between_two_heavy_ones_go_to_the_nearer():
    values = np.array([[0, 0.1, 0.2, 0.3, 0.6, 0.9, 1]])
    weights = np.array([1e20, 1, 1, 1, 1, 1, 1e20])
    ends = np.array([0, 7])
    assert partition.optimal_cuts(values[0], weights, ends, 2, 1e-11)[1] == 4
