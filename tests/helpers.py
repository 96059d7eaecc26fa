"""What several test modules share."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import gpukm
from gpukm.kmeans.tuning import TUNING
from tests import reference
from tests.data import blobs

FIXTURES = Path(__file__).parent / "fixtures"
PLACES = np.array([[0, 0], [30, 0], [0, 30], [30, 30], [60, 0], [90, 90]])


def grid_of_groups(side, rows_each, d=2):
    means = np.zeros((side * side, d))
    means[:, :2] = 8.0 * np.indices((side, side)).reshape(2, -1).T
    noise = np.random.default_rng(0).normal(size=(len(means) * rows_each, d)) / np.sqrt(d / 2)
    return (np.repeat(means, rows_each, axis=0) + noise).astype(np.float32), means


def finds_every_group(model, means):
    return len(set(reference.labels(model.cluster_centers_, means))) == len(means)


def awkward(kind):
    rng, X, weights = np.random.default_rng(1), blobs(40_000, 16, groups=30, spread=1.5), None
    if kind == "duplicates":
        X = X[np.minimum(rng.zipf(1.3, len(X)), 2000)]
    elif kind == "heavy tails":
        X = rng.standard_t(2, X.shape)
    elif kind == "tiny far clusters":
        X = blobs(40_000, 16, groups=30, spread=300)
        X[-30:] = np.repeat(300 * rng.normal(size=(10, 16)), 3, axis=0)
    elif kind == "uneven weights":
        weights = rng.lognormal(sigma=3, size=len(X))
    elif kind == "periodic":
        X, _ = grid_of_groups(8, 600)
        X = X.reshape(64, 600, 2).swapaxes(0, 1).reshape(-1, 2)
    return X, weights


def customers(n=150, kinds=3, seed=0):
    rng = np.random.default_rng(seed)
    group = np.arange(n) % 3
    return pd.DataFrame(
        {
            "plan": np.where(rng.random(n) < 0.8, np.array(["a", "b", None])[group], "c"),
            "age": rng.normal(2020 + group),
            "city": pd.Categorical(
                np.where(rng.random(n) < 0.3, group, rng.integers(kinds, size=n))
            ),
            "spend": rng.normal(size=n),
        }
    )


def groups(which, seed=0):
    return np.random.default_rng(seed).normal(np.repeat(PLACES[which], 20, axis=0))


def reloaded(model, folder):
    model.save(folder / "model.npz")
    return gpukm.load(folder / "model.npz", device=model.device)


def peak_bytes(call):
    tracemalloc.start()
    with threadpool_limits(2):
        call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def with_centers(centers, device, **parameters):
    """A model that predicts from exactly these centres."""
    return gpukm.KMeans.from_centers(centers, device=device, **parameters)


def tune(monkeypatch, **numbers):
    """Changes the schedule's numbers for one test."""
    for name, value in numbers.items():
        assert name in vars(TUNING)
        monkeypatch.setitem(vars(TUNING), name, value)
