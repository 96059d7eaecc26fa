"""Labels stay exact when a narrow product rules out most centres."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans
from gpukm.backends.axes import principal_axes
from gpukm.backends.numpy import screen
from tests import reference

N, D, K = 500, 128, 400


@pytest.fixture
def settled(monkeypatch):
    """Screens even a few rows, and lists how many of each tile the screen settled."""
    counts, labels = [], screen.Screen.labels

    def noted(own, rows):
        found = labels(own, rows)
        counts.append(np.count_nonzero(found >= 0))
        return found

    monkeypatch.setattr(screen, "may_pay", lambda *shape: True)
    monkeypatch.setattr(screen.Screen, "labels", noted)
    return counts


def falling(count, rng, ratio=0.85):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(D, D))).Q
    return rng.normal(size=(count, D)) * ratio ** np.arange(D) @ turn


def assert_exact(X, centers, metric="euclidean"):
    labels = KMeans.from_centers(centers, metric=metric, device="cpu").predict(X)
    assert_array_equal(labels, reference.distances(X, centers, metric).argmin(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e3), (1e-20, 0), (1e15, 1e15)])
def test_most_rows_are_settled_at_any_scale(settled, dtype, scale, offset):
    rng = np.random.default_rng(1)
    X, centers = ((scale * falling(count, rng) + offset).astype(dtype) for count in (N, K))
    assert_exact(X, centers)
    assert sum(settled) > 0.9 * N


def test_cosine(settled):
    rng = np.random.default_rng(2)
    assert_exact(falling(N, rng), falling(K, rng), "cosine")
    assert sum(settled) > 0.9 * N


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("gap", [0, 1e-6, 1e-4, 1e-2])
def test_twins_that_differ_only_off_the_axes(settled, seed, gap):
    """A row lies along its twin's own direction, where the bound on the rest is tight."""
    rng = np.random.default_rng(seed)
    centers = falling(K, rng, 0.6)
    apart = gap * rng.normal(size=(40, D))
    centers[-40:] = centers[:40] + apart
    X = falling(N, rng, 0.6)
    X[:120] = np.vstack([centers[:40] + share * apart for share in (0.499, 0.501, 30)])
    assert_exact(X.astype(np.float32), centers.astype(np.float32))
    assert sum(settled) > N / 2


def test_rows_that_overflow_or_vanish(settled):
    rng = np.random.default_rng(3)
    X = falling(N, rng).astype(np.float32)
    X[1::50] *= 1e6
    X[2::50] *= 1e30
    X[3::50] *= 1e-30
    assert_exact(X, falling(K, rng).astype(np.float32))
    assert sum(settled) > N / 2


def test_a_flat_spectrum_is_not_screened(settled):
    rng = np.random.default_rng(4)
    assert_exact(falling(N, rng, 1), falling(K, rng, 1))
    assert not settled


@pytest.mark.parametrize("rank", [0, 3, D])
@pytest.mark.parametrize("n", [40, 600])
def test_axes_are_orthonormal_and_lead(n, rank):
    rng = np.random.default_rng(5)
    rows = rng.normal(size=(n, rank)) @ falling(rank, rng) if rank < D else falling(n, rng)
    first, *_, last = principal_axes(rows)
    assert_allclose(last.T @ last, np.eye(last.shape[1]), atol=1e-3)
    best = np.square(np.linalg.svd(rows, compute_uv=False)[: first.shape[1]]).sum()
    assert np.square(rows @ first).sum() >= 0.97 * best
