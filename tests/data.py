"""Seeded inputs for the tests."""

import numpy as np


def blobs(n, d, groups=8, spread=1.0, seed=0, dtype=np.float32):
    """Groups that overlap, unless `spread` is large."""
    rng = np.random.default_rng(seed)
    means = spread * rng.normal(size=(groups, d))
    return (means[rng.integers(groups, size=n)] + rng.normal(size=(n, d))).astype(dtype)


def near_ties(n, d, k, seed=0, dtype=np.float32):
    """Rows a hair from halfway between two centres, which no low precision can tell apart."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(k, d)).astype(dtype)
    first, second = centers[rng.integers(k, size=(2, n))]
    share = 0.5 + rng.normal(size=(n, 1)) * 10.0 ** rng.uniform(-9, -3, size=(n, 1))
    return (first + share * (second - first)).astype(dtype), centers
