"""Each method and each command, from a table to a report."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpukm
from tests.analysis.page import Page
from tests.data import blobs
from tests.helpers import customers, groups


def test_from_a_table_to_a_report(run, tmp_path):
    frame = pd.DataFrame(groups([0, 1, 2]) * [1, 1000] + 5000, columns=["age", "spend"])
    frame.insert(0, "id", [f"00{row}" for row in range(60)])
    frame.to_csv(table := tmp_path / "t.csv", index=False)
    status, printed, _ = run(
        "choose-k", table, "--k", "2:5", "--scale", "standard", "--plot", tmp_path / "k.PNG"
    )
    assert (status, (tmp_path / "k.PNG").read_bytes()[1:4]) == (0, b"PNG") and "k = 3 is" in printed
    assert (
        run("fit", table, "-k", 3, "--scale", "standard", "--outlier-factor", 2, "-o", tmp_path)[0]
        == 0
    )
    frame.loc[0, "age"] = 0
    frame.rename(columns=str.upper).iloc[:, ::-1].to_csv(table, index=False)
    assert run("predict", tmp_path / "model.npz", table, "-o", tmp_path / "new")[0] == 0
    assert (pd.read_csv(tmp_path / "new/labels.csv")["cluster"] == -1).tolist() == [True] + [
        False
    ] * 59
    assert run("report", tmp_path / "model.npz", table, "-o", tmp_path / "r.html")[0] == 0
    words = Page(tmp_path / "r.html").text.split()
    assert "outliers," in words and set(words) & set(frame["id"])
    assert any(word.startswith(("34,", "35,")) for word in words)
    for source in (table, tmp_path / "model.npz"):
        assert "overwrite an input" in run("report", tmp_path / "model.npz", table, "-o", source)[2]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("method", ["kmeans", "kmedians", "kmedoids", "kprototypes"])
def test_each_method_as_a_command(run, tmp_path, method, suffix):
    frame, table = customers(), tmp_path / f"t.{suffix}"
    frame = frame if method == "kprototypes" else frame.drop(columns="city")
    getattr(frame, f"to_{suffix}")(table, index=False)
    own = {
        "kprototypes": ["--categorical", "plan,City"],
        "kmeans": ["--max-cluster-size", 150],
    }.get(method, [])
    assert (
        run("fit", table, "-k", 3, "--method", method, *own, "--scale", "robust", "-o", tmp_path)[0]
        == 0
    )
    labels, model = np.load(tmp_path / "labels.npy"), gpukm.load(tmp_path / "model.npz")
    assert type(model).__name__.lower() == method
    assert_array_equal(model.predict(frame[model.feature_names_in_]), labels)
    getattr(frame[::-1], f"to_{suffix}")(table, index=False)
    assert run("predict", tmp_path / "model.npz", table, "-o", tmp_path / "new")[0] == 0
    assert_array_equal(
        getattr(pd, f"read_{suffix}")(tmp_path / f"new/labels.{suffix}")["cluster"], labels[::-1]
    )
    assert run("report", tmp_path / "model.npz", table, "-o", tmp_path / "r.html")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit --method kmedians --effort 2", "--effort does not go with --method kmedians"),
        ("fit --metric manhattan", "needs --method"),
        ("fit --method kprototypes", "needs --categorical"),
        ("fit --max-cluster-size 3", "at least 5"),
        ("choose-k --k 5:2", "such as 2:20"),
        ("choose-k --k 2-9", "such as 2:20"),
    ],
)
def test_options_that_do_not_fit_are_named(run, tmp_path, arguments, message):
    np.save(tmp_path / "X.npy", blobs(9, 2))
    rest = ["-k", 2, "-o", tmp_path / "out"] * arguments.startswith("fit")
    status, _, errors = run(*arguments.split(), tmp_path / "X.npy", *rest)
    assert status == 1 and message in errors and not (tmp_path / "out").exists()
