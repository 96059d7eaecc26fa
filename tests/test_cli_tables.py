"""`gpukm fit` and `gpukm predict` on tables."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import gpukm
from tests import reference
from tests.data import blobs

VALUES = blobs(120, 3, dtype=np.float64) * [1, 1000, 0] + 5
FRAME = pd.DataFrame(VALUES, columns=["age", "spend", "flat"]).assign(
    customer_id=[f"{n:03}" for n in range(120)], city="Oslo"
)
SCALERS = {"standard": StandardScaler, "min-max": MinMaxScaler, "robust": RobustScaler}


@pytest.mark.parametrize(
    ("name", "scale", "dialect"),
    [
        ("t.csv", "standard", {"sep": ";", "decimal": ","}),
        ("t.tsv", "min-max", {"sep": "\t"}),
        ("t.parquet", "robust", None),
    ],
)
def test_fit_then_predict_in_the_tables_own_format(
    run, tmp_path, monkeypatch, name, scale, dialect
):
    monkeypatch.setattr("gpukm.datasets.dataset.PIECE_VALUES", 100)
    path, labels_name = tmp_path / name, name.replace("t.", "labels.")

    def write(frame):
        frame.to_csv(path, index=False, **dialect) if dialect else frame.to_parquet(path)

    def read(folder):
        where = tmp_path / folder / labels_name
        return (
            pd.read_csv(where, dtype={"customer_id": str}, **dialect)
            if dialect
            else pd.read_parquet(where)
        )

    write(FRAME)
    status, out, _ = run("fit", path, "-k", 4, "--scale", scale, "-o", tmp_path / "fit")
    assert (
        status == 0
        and "columns used: age, spend, flat\nID column: customer_id\nleft out: city" in out
    )
    model = gpukm.load(tmp_path / "fit/model.npz")
    squared = reference.squared_distances(
        SCALERS[scale]().fit_transform(VALUES), model.cluster_centers_
    )
    written = read("fit")
    assert written.customer_id.tolist() == FRAME.customer_id.tolist()
    assert_array_equal(written.cluster, squared.argmin(axis=1))
    assert_allclose(written.distance**2, squared.min(axis=1), rtol=1e-7)
    assert_array_equal(model.predict(FRAME[["age", "spend", "flat"]]), written.cluster)
    summary = json.loads((tmp_path / "fit/summary.json").read_text())
    assert summary["cluster_sizes"] == np.bincount(written.cluster).tolist()

    write(FRAME[FRAME.columns[::-1]].assign(visits=1))
    assert run("predict", tmp_path / "fit/model.npz", path, "-o", tmp_path / "new")[0] == 0
    assert read("new").equals(written)


def test_predict_on_arrays_gives_labels_npy(run, tmp_path):
    np.save(tmp_path / "X.npy", VALUES)
    run("fit", tmp_path / "X.npy", "-k", 3, "--metric", "cosine", "-o", tmp_path / "fit")
    assert (
        run("predict", tmp_path / "fit/model.npz", tmp_path / "X.npy", "-o", tmp_path / "new")[0]
        == 0
    )
    assert_array_equal(np.load(tmp_path / "new/labels.npy"), np.load(tmp_path / "fit/labels.npy"))
    np.save(tmp_path / "X.npy", VALUES[:, :2])
    assert (
        "has 2 columns"
        in run("predict", tmp_path / "fit/model.npz", tmp_path / "X.npy", "-o", tmp_path)[2]
    )


def test_an_id_that_is_a_formula_stays_text(run, tmp_path):
    (tmp_path / "t.csv").write_text("id,x\n=1+1,1\n-5,2\n@me,3\n")
    assert "2 ID(s)" in run("fit", tmp_path / "t.csv", "-k", 1, "-o", tmp_path / "out")[2]
    assert (tmp_path / "out/labels.csv").read_text().split() == [
        "id,cluster,distance",
        "'=1+1,0,1",
        "-5,0,0",
        "'@me,0,1",
    ]


def test_a_bad_row_midway_keeps_the_earlier_output(run, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,2\n3,4\n")
    run("fit", tmp_path / "t.csv", "-k", 1, "-o", tmp_path / "out")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    (tmp_path / "u.csv").write_text("x,y\n1,2\n3,\n")
    status, _, err = run(
        "predict", tmp_path / "out/model.npz", tmp_path / "*.csv", "-o", tmp_path / "out"
    )
    assert status == 1 and "u.csv has a missing value in row 1" in err
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
