"""`gpukm fit` and `gpukm predict` on tables."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import gpukm
from tests import reference
from tests.analysis.page import Page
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
    monkeypatch.setattr("gpukm.io.labelling.BLOCK_VALUES", 100)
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
    assert "2 text(s)" in run("fit", tmp_path / "t.csv", "-k", 1, "-o", tmp_path / "out")[2]
    assert (tmp_path / "out/labels.csv").read_text().split() == [
        "id,cluster,distance",
        "'=1+1,0,1",
        "-5,0,0",
        "'@me,0,1",
    ]


PEOPLE = "name,age,spend\na,20,900\nb,21,950\nc,70,10\nd,71,12\n"
GAPS = "name,age,spend,plan\na,20,999,x\nb,21,,x\nc,70,9,y\nd,71,99,y\ne,,,x\n"


@pytest.fixture
def gpukm_in(run, tmp_path, monkeypatch):
    """Runs a command line, which must succeed, in a folder that has t.csv and gaps.csv."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(PEOPLE)
    (tmp_path / "gaps.csv").write_text(GAPS)

    def command(line, error=None):
        status, out, err = run(*line.split())
        assert (status == 0) if error is None else (status == 1 and error in err), err
        return out

    return command


def test_the_model_recalls_its_columns_and_id(gpukm_in):
    gpukm_in("fit t.csv -k 2 --columns age,spend --id-column name -o m")
    fitted = pd.read_csv("m/labels.csv")
    pd.read_csv("t.csv").rename(columns={"age": "years"}).to_csv("renamed.csv", index=False)
    for rest in ("t.csv", "t.csv --columns spend,AGE", "renamed.csv --columns years,spend"):
        gpukm_in(f"predict m/model.npz {rest} -o p")
        assert pd.read_csv("p/labels.csv").equals(fitted)
    gpukm_in("predict m/model.npz renamed.csv --columns spend,years -o p", error="order")
    pd.read_csv("t.csv").drop(columns="name").to_csv("nameless.csv", index=False)
    gpukm_in("predict m/model.npz nameless.csv -o p")
    assert list(pd.read_csv("p/labels.csv")) == ["row", "cluster", "distance"]


def test_the_model_recalls_its_column_of_vectors(gpukm_in):
    pd.DataFrame({"a": list(VALUES), "b": list(VALUES[::-1])}).to_parquet("t.parquet")
    gpukm_in("fit t.parquet -k 3 --columns b -o m")
    gpukm_in("predict m/model.npz t.parquet -o p")
    assert_array_equal(pd.read_parquet("p/labels.parquet").cluster, np.load("m/labels.npy"))


def test_gaps_are_counted_and_both_remedies_named(gpukm_in):
    counted = "2 row(s) have a missing value (2 in spend, 1 in age), the first in line 3"
    for words in (counted, "--missing drop", "--missing median"):
        gpukm_in("fit gaps.csv -k 2 -o m", error=words)


def test_dropped_rows_stay_in_the_output(gpukm_in):
    assert "2 row(s)" in gpukm_in("fit gaps.csv -k 2 --id-column name --missing drop -o m")
    gpukm_in("predict m/model.npz gaps.csv -o p")
    written = pd.read_csv("p/labels.csv")
    assert written.equals(pd.read_csv("m/labels.csv")) and "".join(written.name) == "abcde"
    assert written.cluster.isna().tolist() == [False, True, False, False, True]
    assert_array_equal(np.load("m/labels.npy"), written.cluster.fillna(-1))
    gpukm_in("report m/model.npz gaps.csv -o r.html")
    assert "2 more rows have missing values" in Page(Path("r.html")).text


def test_gaps_in_arrays(gpukm_in):
    np.save("x.npy", np.array([[0], [np.nan], [1], [9]], np.float16))
    gpukm_in("fit x.npy -k 2 -o m", error="--missing drop")
    gpukm_in("fit x.npy -k 2 --missing drop -o m")
    gpukm_in("predict m/model.npz x.npy -o p")
    labels = np.load("m/labels.npy")
    assert labels[1] == -1 and labels[0] == labels[2] == 1 - labels[3]
    assert_array_equal(np.load("p/labels.npy"), labels)


def test_medians_and_logarithms_are_the_models_own(gpukm_in):
    gpukm_in("fit gaps.csv -k 2 --missing median --log spend --scale standard -o m")
    table = pd.read_csv("gaps.csv")[["age", "spend"]]
    filled = table.fillna(table.median())
    scaler = StandardScaler().fit(logged := filled.assign(spend=np.log1p(filled.spend)))
    centers = np.load("m/centers.npy")
    expected = reference.squared_distances(scaler.transform(logged), centers).min(axis=1) ** 0.5
    assert_allclose(pd.read_csv("m/labels.csv").distance, expected, atol=1e-12)
    own_units = pd.read_csv("m/centers.csv")
    assert_allclose(own_units.age, scaler.inverse_transform(centers)[:, 0])
    assert_allclose(own_units.spend, np.expm1(scaler.inverse_transform(centers)[:, 1]))
    Path("new.csv").write_text("spend,age\n,21\n")
    gpukm_in("predict m/model.npz new.csv -o p")
    assert_allclose(pd.read_csv("p/labels.csv").distance, expected[1], atol=1e-12)
    assert_array_equal(gpukm.load("m/model.npz").predict(table), np.load("m/labels.npy"))
    gpukm_in("fit gaps.csv -k 2 --log plan -o m", error="--log names 'plan'")


def test_a_report_compares_the_columns_that_were_not_clustered(gpukm_in):
    frame = pd.DataFrame({"x": [0.5, 9.5] * 20, "paid": [1, 0] * 20, "plan": ["a", "b"] * 20})
    frame.assign(x=frame.x.mask(frame.index == 2), email=[f"{i}@a" for i in range(40)]).to_csv(
        "t.csv"
    )
    gpukm_in("fit t.csv -k 2 --columns x --missing drop -o m")
    gpukm_in("report m/model.npz t.csv -o r.html")
    text = " ".join(Page(Path("r.html")).text.split())
    assert "paid 1 0.4872 +1.0" in text and "plan = b 100% 51%" in text and "@a" not in text
    gpukm_in("report m/model.npz t.csv --profile plan -o r.html")
    assert "paid" not in Page(Path("r.html")).text


def test_weights_from_a_column_or_a_file(gpukm_in):
    Path("w.csv").write_text("x,w\n0,3\n,9\n4,1\n")
    np.save("w.npy", [3, 9, 1])
    for rest in ("--weights W", "--weights w.npy --exclude w"):
        assert "inertia 12 " in gpukm_in(f"fit w.csv -k 1 --missing drop {rest} -o m")
        assert np.load("m/centers.npy").tolist() == [[1]]
    gpukm_in("fit t.csv -k 1 --weights w.npy -o m", error="there are 4 rows")


def test_starting_centres_in_any_form(gpukm_in):
    gpukm_in("fit t.csv -k 2 --scale standard -o m")
    first = np.load("m/labels.npy")
    for start in ("m/centers.npy", "m/centers.csv", "m/model.npz"):
        gpukm_in(f"fit t.csv -k 2 --columns spend,age --init {start} -o again")
        assert_array_equal(np.load("again/labels.npy"), first)
    for rows in ([[70, 10], [20, 900]], [[20, 900], [70, 10]]):
        np.save("start.npy", rows)
        gpukm_in("fit t.csv -k 2 --scale robust --init start.npy -o again")
        assert np.load("again/labels.npy")[0] == rows.index([20, 900])
    gpukm_in("fit t.csv -k 3 --init start.npy -o again", error="has 2 centres")


def test_several_starts_are_those_of_the_estimator(gpukm_in):
    np.save("x.npy", VALUES)
    gpukm_in("fit x.npy -k 9 --init random --n-init 3 -o m")
    model = gpukm.KMeans(9, init="random", n_init=3, random_state=0).fit(VALUES)
    assert_array_equal(np.load("m/centers.npy"), model.cluster_centers_)
