"""Saved models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukm
from gpukm import KMeans, MiniBatchKMeans
from gpukm.io.model import read_model
from tests.data import blobs
from tests.helpers import FIXTURES


def test_a_model_from_a_gpu_opens_without_one(emulate, install_cupy, tmp_path):
    emulate()
    frame = pd.DataFrame(blobs(200, 3), columns=["a", "é", "<c>"])
    model = KMeans(4, metric="cosine", init=frame.to_numpy()[:4], device="cuda", callback=bool).fit(
        frame
    )
    model.save(tmp_path / "model")
    install_cupy(None)
    loaded = gpukm.load(tmp_path / "model")
    assert loaded.cluster_centers_.tobytes() == model.cluster_centers_.tobytes()
    assert (loaded.metric, loaded.inertia_, loaded.n_iter_) == (
        "cosine",
        model.inertia_,
        model.n_iter_,
    )
    assert list(loaded.feature_names_in_) == list(frame.columns)
    assert_array_equal(loaded.predict(frame), model.labels_)
    assert_array_equal(loaded.init, model.init)


def test_partial_fit_goes_on_after_loading(tmp_path):
    X = blobs(400, 3)
    model = MiniBatchKMeans(4, random_state=0).partial_fit(X[:200])
    model.save(tmp_path / "model.npz")
    loaded = gpukm.load(tmp_path / "model.npz").partial_fit(X[200:])
    assert_array_equal(loaded.cluster_centers_, model.partial_fit(X[200:]).cluster_centers_)


def test_format_1_opens():
    model = gpukm.load(FIXTURES / "model-format-1.npz")
    assert sorted(model.cluster_centers_.tolist()) == [[0, 0.125], [1, 0.875]]
    assert (model.scaling_.offset.tolist(), model.scaling_.scale.tolist()) == ([20, 0], [40, 8])
    labels = model.predict(pd.DataFrame({"age": [21, 58], "spend": [5, 5]}))
    assert model.cluster_centers_[labels, 0].tolist() == [0, 1]


def test_format_2_opens():
    model = gpukm.load(FIXTURES / "model-format-2.npz")
    new = pd.DataFrame({"plan": ["a", "b", "unseen"], "age": [5, 5, 9]})
    assert sorted(model.prototypes_.tolist()) == [["a", 1.5], ["b", 8.5]] and model.gamma_ == 2
    assert model.predict(new).tolist() == [2, 1, 1]


def test_format_3_opens(tmp_path):
    gpukm.load(FIXTURES / "model-format-3.npz").save(tmp_path / "again.npz")
    for path in (FIXTURES / "model-format-3.npz", tmp_path / "again.npz"):
        model = gpukm.load(path)
        assert model.scaling_.fill.tolist() == [45.5, 99]
        labels = model.predict(pd.DataFrame({"age": [20, 70, 20], "spend": [999, 9, np.nan]}))
        assert_allclose(model.scaling_.undo(model.cluster_centers_)[labels, 0], [20.5, 70.5, 20.5])
        assert read_model(path).reading["id_column"] == "name"


def test_any_damage_is_a_clear_error_or_no_change(tmp_path):
    whole, path = (FIXTURES / "model-format-1.npz").read_bytes(), tmp_path / "model.npz"
    expected, refused = gpukm.load(FIXTURES / "model-format-1.npz").cluster_centers_, 0
    for place in range(0, len(whole), 13):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :],
        ):
            path.write_bytes(damaged)
            try:
                assert_array_equal(gpukm.load(path).cluster_centers_, expected)
            except ValueError as error:
                assert "model.npz" in str(error)
                refused += 1
    assert refused > len(whole) // 13


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    np.savez(
        tmp_path / "new.npz", **dict(np.load(FIXTURES / "model-format-1.npz")) | {"gpukm_format": 4}
    )
    with pytest.raises(ValueError, match=r"format 4.*upgrade"):
        gpukm.load(tmp_path / "new.npz")


def test_from_centers_copies_and_checks():
    centers = np.array([[0.0, 0], [5, 5]])
    model = KMeans.from_centers(centers)
    centers[:] = np.nan
    assert model.predict([[4, 4], [1, 0]]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="centers contains NaN"):
        KMeans.from_centers(centers)
