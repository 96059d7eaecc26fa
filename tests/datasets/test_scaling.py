"""Scaling learned in pieces is the scaling of the whole."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from gpukm.datasets import scaling
from gpukm.datasets.placement import as_dataset


@pytest.mark.parametrize(
    ("method", "scaler"),
    [("standard", StandardScaler), ("min-max", MinMaxScaler), ("robust", RobustScaler)],
)
def test_filled_logged_and_scaled_in_pieces(monkeypatch, method, scaler):
    monkeypatch.setattr("gpukm.datasets.shards.PIECE_VALUES", 700)
    monkeypatch.setattr(scaling, "QUANTILE_ROWS", 900)  # three columns at a time
    rng = np.random.default_rng(0)
    X = np.where(rng.random((300, 40)) < 0.1, np.nan, rng.standard_cauchy((300, 40)))
    learned = scaling.learn_scaling(as_dataset(X), method, logged=[1], fill=True)
    filled = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)
    logged = filled.copy()
    logged[:, 1] = np.sign(filled[:, 1]) * np.log(1 + np.abs(filled[:, 1]))
    prepared = as_dataset(X).scaled(learned).load()
    assert_allclose(prepared, scaler().fit_transform(logged), atol=1e-9)
    assert_allclose(learned.undo(prepared), filled, atol=1e-9)
