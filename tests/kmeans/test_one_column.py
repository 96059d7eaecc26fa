"""K-means on one column, against the textbook dynamic program."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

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
    for end in range(1, len(values) + 1):
        gaps, own = values[:end][::-1] - values[end - 1], weights[:end][::-1]
        costs = np.cumsum(own * gaps**2) - np.cumsum(own * gaps) ** 2 / np.cumsum(own)
        best[1:, end] = (best[:-1, :end] + costs[::-1].astype(float)).min(axis=1)
    return best[-1, -1]


def inertia(values, weights, centers):
    return weights @ np.square(values[:, None] - centers).min(axis=1)


@settings(max_examples=60)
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
