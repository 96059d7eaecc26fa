"""Labels equal those from direct float64 differences, on every backend."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans
from tests import reference
from tests.data import blobs, near_ties
from tests.helpers import with_centers


def assert_exact(X, centers, device):
    assert_array_equal(with_centers(centers, device).predict(X), reference.labels(X, centers))


def assert_fit_is_consistent(X, k, device, **parameters):
    model = KMeans(k, random_state=0, device=device, **parameters).fit(X)
    assert np.isfinite(model.cluster_centers_).all()
    assert_array_equal(model.labels_, reference.labels(X, model.cluster_centers_))
    assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == pytest.approx(reference.inertia(X, model.cluster_centers_), 1e-11, 0)
    return model


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        *[(1001, d, 7) for d in (1, 3, 15, 17, 100)],
        *[
            (n, 40, k)
            for n, k in [(1, 1), (127, 127), (128, 128), (129, 129), (257, 65), (513, 257)]
        ],
        *[(257, d, 9) for d in (32, 33, 64, 65, 257, 768)],
        (1001, 3, 1001),
        (300, 12, 257),
        (70, 4097, 7),
        (90, 5, 2100),
    ],
)
def test_shapes_around_every_tile_edge(any_device, n, d, k):
    assert_exact(*near_ties(n, d, k), any_device)


@pytest.mark.parametrize(
    "dtype", [np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8, np.int64, np.uint16]
)
def test_every_element_type(device, stage, dtype):
    X = (blobs(200, 36) * 12 + 60).clip(0, 127).astype(dtype)
    model = assert_fit_is_consistent(X, 5, device, max_iter=3)
    assert model.cluster_centers_.dtype == (np.float64 if X.itemsize == 8 else np.float32)


@pytest.mark.parametrize("d", [2, 40])
def test_ties_go_to_the_lowest_index(any_device, d):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(300, d)).astype(np.float32)
    assert_exact(X, np.tile(X[:30], (5, 1)), any_device)


@pytest.mark.parametrize("d", [8, 40])
@pytest.mark.parametrize("levels", [(10_000, 10_001), (0, 10_000, 10_001)])
def test_close_groups_far_from_the_origin(any_device, stage, levels, d):
    noise = 0.01 * np.random.default_rng(0).normal(size=(100 * len(levels), d))
    X = (np.repeat(levels, 100)[:, None] + noise).astype(np.float32)
    model = assert_fit_is_consistent(X, len(levels), any_device)
    assert_array_equal(np.bincount(model.labels_), [100] * len(levels))
    expected = np.sqrt(reference.squared_distances(X, model.cluster_centers_))
    assert_allclose(model.transform(X), expected, rtol=1e-5)


@pytest.mark.parametrize("d", [3, 40])
@pytest.mark.parametrize(
    "distort",
    [
        lambda X: X + np.eye(X.shape[1], dtype=X.dtype)[0] * 1e9,
        lambda X: X * 1e-20,
        lambda X: X * 1e20,
        lambda X: X * np.float32(1e-41),
        lambda X: X.astype(np.float64) * 1e90,
        lambda X: X.astype(np.float64) * 1e-120,
        lambda X: np.vstack([X, X[:1] * 1e12]),
    ],
    ids=["offset", "tiny", "huge", "subnormal", "1e90", "1e-120", "outlier"],
)
def test_extreme_values(device, stage, distort, d):
    X = distort(blobs(200, d))
    model = assert_fit_is_consistent(X, 6, device, max_iter=4)
    assert len(set(model.labels_)) == 6


@pytest.mark.parametrize("d", [3, 40])
@pytest.mark.parametrize("factor", [1e-30, 1e4, 1e30])
def test_rows_and_centres_of_very_different_sizes(any_device, factor, d):
    X, centers = near_ties(100, d, 12)
    assert_exact(X * np.float32(factor), centers, any_device)
    assert_exact(X, np.vstack([centers[:6] * np.float32(factor), centers[6:]]), any_device)


@pytest.mark.parametrize(
    ("dtype", "levels"),
    [(np.float16, (300, -300)), (ml_dtypes.bfloat16, (300, -300)), (np.uint8, (255, 250))],
)
def test_narrow_types_do_not_overflow(device, dtype, levels):
    X = np.repeat(levels, 300 * 36).reshape(600, 36).astype(dtype)
    model = assert_fit_is_consistent(X, 2, device)
    assert_array_equal(np.sort(model.cluster_centers_, axis=0), X[[-1, 0]].astype(np.float32))


def test_a_label_does_not_depend_on_the_batch(device):
    X, centers = near_ties(60, 40, 20)
    model = with_centers(centers, device)
    alone = np.concatenate([model.predict(row[None]) for row in X[:12]])
    assert_array_equal(alone, model.predict(X)[:12])


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_other_types_at_predict_time(device, dtype):
    X, centers = near_ties(100, 36, 9, dtype=np.float64)
    assert_exact((X * 50).astype(dtype), (centers * 50).astype(np.float32), device)
    assert_exact((X * 50).astype(np.float32), centers * 50, device)


@settings(max_examples=25)
@given(
    n=st.integers(1, 140),
    d=st.sampled_from([1, 3, 8, 36, 100]),
    k=st.integers(1, 140),
    dtype=st.sampled_from([np.float32, np.float64, np.float16, np.int16, np.int64]),
    scale=st.integers(-25, 25),
    offset=st.sampled_from([0, 1, 1e3, 1e6]),
    seed=st.integers(0, 2**32 - 1),
)
def test_near_ties_at_any_scale_and_offset(any_device, n, d, k, dtype, scale, offset, seed):
    if dtype not in (np.float32, np.float64):  # within the type's range
        scale, offset = abs(scale) % 17 if dtype == np.int64 else 1, min(offset, 100)
    X, centers = ((part + offset) * 10.0**scale for part in near_ties(n, d, k, seed, np.float64))
    assert_exact(X.astype(dtype), centers.astype(dtype), any_device)


def test_transform_gives_lengths(device):
    assert with_centers(np.zeros((1, 2)), device).transform([[3, 4]]).tolist() == [[5]]
    X = blobs(131, 36, dtype=np.float64)
    expected = np.sqrt(reference.squared_distances(X, X[:70]))
    assert_allclose(with_centers(X[:70], device).transform(X), expected, rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-42, 1, 1e38, 1e90])
def test_one_column_whose_centres_span_too_much_or_too_little_for_a_table(dtype, scale):
    rng = np.random.default_rng(0)
    centers = rng.uniform(-3, 3, (40, 1)) * scale
    X = (rng.uniform(-3.3, 3.3, (3000, 1)) * min(scale, 1e38)).astype(dtype)
    assert_array_equal(with_centers(centers, "cpu").predict(X), reference.labels(X, centers))


@pytest.mark.parametrize("order", ["C", "F"])
def test_every_float16_counts_at_its_own_value(order):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    X = np.tile(values[np.isfinite(values)], 3).reshape(-1, 4).astype(np.float16, order)
    found = with_centers(np.zeros((1, 4)), "cpu").nearest_centers(X, 1)[0][:, 0]
    assert_allclose(found, np.linalg.norm(X.astype(float), axis=1), rtol=1e-14)


def test_one_column_with_ties_and_copies_of_centres():
    rng = np.random.default_rng(0)
    centers = rng.integers(-40, 40, size=(60, 1)) * 2.0
    X = np.r_[np.arange(-90, 90, 0.5), rng.normal(0, 50, 9000), 1e30, -1e-200][:, None]
    assert_array_equal(with_centers(centers, "cpu").predict(X), reference.labels(X, centers))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [1, 5, 200])
@pytest.mark.parametrize("seed", range(3))
def test_one_column_at_every_scale_and_beside_every_midpoint(dtype, k, seed):
    rng, lowest = np.random.default_rng(seed), -44 if dtype == np.float32 else -200
    centers = (rng.normal(size=k) * 10 ** rng.uniform(lowest * (seed > 0), 1, k)).astype(dtype)
    centers[-1] = np.nextafter(centers[0], dtype(1))
    middles = np.convolve(np.sort(centers).astype(float), [0.5, 0.5]).astype(dtype)
    beside = [np.nextafter(middles, dtype(side)) for side in (-100, 100)]
    anywhere = rng.normal(size=9000) * 10 ** rng.uniform(lowest, 30, 9000)
    X = np.concatenate([middles, *beside, centers, anywhere]).astype(dtype)[:, None]
    labels = with_centers(centers[:, None], "cpu").predict(X)
    assert_array_equal(labels, np.square(X.astype(float) - centers).argmin(axis=1))
