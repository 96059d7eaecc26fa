"""An output folder holds one run, whole, and says which row each label is for."""

import json
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpukm
from gpukm.io.atomic import draft_in
from gpukm.io.runs import Run
from gpukm.io.subsets import subset_names, write_subset
from tests.data import blobs

X = blobs(60, 3, dtype=np.float64)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(id=[f"0{row}" for row in range(60)])


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d/more").mkdir(parents=True)
    FRAME[:25].to_csv("d/1.csv", index=False)
    FRAME[25:].to_csv("d/more/1.csv", index=False)
    np.save("x.npy", X[:25])
    np.save("y.npy", X[25:])


def contents(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize(("inputs", "read"), [("d", "csv"), ("?.npy", "parquet")])
def test_each_label_has_its_file_and_row(run, inputs, read):
    assert run("fit", inputs, "-k", 3, "-o", "m")[0] == 0
    assert run("predict", "m/model.npz", inputs, "-o", "p")[0] == 0
    for folder in "mp":
        table = getattr(pd, f"read_{read}")(f"{folder}/labels.{read}")
        assert table.row.tolist() == [*range(25), *range(35)]
        assert (
            table.groupby("file").size().to_dict()
            == json.loads(contents(folder)["summary.json"])["files"]
        )
        assert_array_equal(
            table.cluster,
            gpukm.load("m/model.npz").predict(FRAME[list("abc")] if read == "csv" else X),
        )


def test_one_output_for_each_input(run):
    run("fit", "d", "-k", 3, "--per-file", "-o", "m")
    parts = [pd.read_csv(f"m/labels/{name}", dtype={"id": str}) for name in ("1.csv", "more/1.csv")]
    assert pd.concat(parts).id.tolist() == FRAME.id.tolist()
    run("predict", "m/model.npz", "x.npy", "y.npy", "--per-file", "-o", "p")
    for name, part in zip("xy", parts, strict=True):
        assert_array_equal(np.load(f"p/labels/{name}.npy"), part.cluster)


def test_a_refit_leaves_nothing_stale_and_removes_nothing_else(run):
    run("fit", "d", "-k", 3, "--per-file", "-o", "m")
    Path("m/notes.md").write_text("mine")
    run("fit", "x.npy", "-k", 2, "-o", "m")
    visible = {name for name in os.listdir("m") if name[0] != "."}
    assert visible == {"centers.npy", "labels.npy", "model.npz", "summary.json", "notes.md"}


def test_a_folder_from_0_2_0_is_one_run_too(run):
    Path("m").mkdir()
    Path("m/summary.json").write_text('{"version": "0.2.0", "files": {}, "inertia": 1}')
    Path("m/labels.csv").write_text("id,cluster,distance\r\n1,0,0.5\r\n")
    assert run("fit", "x.npy", "-k", 2, "-o", "m")[0] == 0 and not Path("m/labels.csv").exists()


@pytest.mark.parametrize("name", ["labels.csv", "centers.csv", "summary.json"])
def test_a_users_file_with_an_outputs_name_is_kept(run, name):
    Path(name).write_text("id,truth\n1,2\n")
    assert "not from an earlier run" in run("fit", "d", "-k", 2, "-o", ".")[2]


def test_predict_cannot_replace_a_fit_or_leave_half_a_run(run):
    run("fit", "d", "-k", 2, "-o", "m")
    run("predict", "m/model.npz", "d", "-o", "p")
    before = contents("m"), contents("p")
    assert "results of gpukm fit" in run("predict", "m/model.npz", "d/1.csv", "-o", "m")[2]
    Path("d/z.csv").write_text("a,b,c,id\n1,2,3,4\n1,2,x,4\n")
    for folder in ("p", "new/p"):
        assert "line 3" in run("predict", "m/model.npz", "d", "-o", folder)[2]
    assert (contents("m"), contents("p")) == before and not Path("new").exists()


def test_outputs_are_never_read_as_data(run):
    for output in ("d", "d/out", "d"):
        assert run("fit", "d", "-k", 2, "--per-file", "-o", output)[::2] == (0, "")
        run("predict", f"{output}/model.npz", "d", "-o", "d/labelled")
    assert len(gpukm.open_dataset("d")) == len(gpukm.open_dataset("d/**/*.csv")) == 60


def test_runs_at_once_never_mix():
    def write(number):
        with Run(Path("m"), "fit", names := [f"{number % 2}.npy", "a.npy"], []) as own:
            for name in names:
                with own.writing(name) as draft:
                    draft.write_text(str(number))
            own.finish({"files": {}, "number": number})

    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            list(pool.map(write, range(4)))
            found = contents("m")
            number = json.loads(found.pop("summary.json"))["number"]
            assert found == dict.fromkeys([f"{number % 2}.npy", "a.npy"], b"%d" % number)


def test_a_killed_runs_drafts_are_cleared_but_not_a_live_ones(run):
    code = "from gpukm.io.atomic import *; draft_in(Path('d'), '.npy').touch()"
    subprocess.run(
        [sys.executable, "-c", code],
        check=True,
        env=os.environ | {"PYTHONPATH": str(Path(gpukm.__file__).parents[1])},
    )
    (live := draft_in(Path("d"), ".html")).touch()
    assert len(list(Path("d").glob("*.part"))) == 2
    run("fit", "x.npy", "-k", 2, "-o", "d")
    assert list(Path("d").glob("*.part")) == [live]


def test_a_failed_write_names_the_path_and_keeps_the_earlier_run(run):
    np.save("x.npy", blobs(9000, 1))
    run("fit", "x.npy", "-k", 2, "-o", "m")
    before, limits = contents("m"), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        status, _, errors = run("fit", "x.npy", "-k", 3, "-o", "m", "--device", "cpu")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert status == 1 and "m/labels.npy: cannot write it: File too large" in errors
    assert contents("m") == before and not list(Path("m").glob("*.part"))


@pytest.mark.parametrize("inputs", ["d", "?.npy"])
def test_chosen_rows_become_shards_that_can_be_read_again(inputs):
    dataset, rows = gpukm.open_dataset(inputs), np.array([3, 24, 25, 59])
    with Run(Path("out"), "sample", subset_names(dataset, "kept"), []) as own:
        write_subset(own, dataset, rows, "kept")
        own.finish({"files": {}})
    kept = gpukm.open_dataset("out")
    assert_array_equal(kept.load(), X[rows])
    assert inputs != "d" or kept.ids().tolist() == ["03", "024", "025", "059"]
