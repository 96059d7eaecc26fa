"""gpukm dedup and gpukm sample."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpukm
from tests.curation import reference

X = reference.corpus(240, 8)
TABLE = pd.DataFrame(
    {
        "id": [f"{row:05}" for row in range(240)],
        "quality": np.random.default_rng(0).random(240),
        "text": [f"text {row}" for row in range(240)],
        "embedding": list(X),
    }
)


@pytest.fixture(autouse=True)
def _shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shards").mkdir()
    for number in range(3):
        TABLE[80 * number : 80 * number + 80].to_parquet(f"shards/{number}.parquet", index=False)


def succeeds(run, command):
    status, output, errors = run(*command.split())
    assert status == 0, errors
    return output


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def test_dedup_names_the_removed_rows_and_writes_the_kept(run):
    before = [path.read_bytes() for path in sorted(Path("shards").iterdir())]
    output = succeeds(run, "dedup shards --threshold 0.9 -o out --write-kept")
    matches, values = reference.greedy(X, 0.9)
    rows, table = np.flatnonzero(matches >= 0), pd.read_parquet("out/removed.parquet")
    for prefix, numbers in ("", rows), ("match_", matches[rows]):
        assert table[f"{prefix}id"].tolist() == TABLE.id[numbers].tolist()
        assert [int(Path(name).stem) for name in table[f"{prefix}file"]] == list(numbers // 80)
        assert table[f"{prefix}row"].tolist() == (numbers % 80).tolist()
    np.testing.assert_allclose(table.similarity, values[rows])
    assert (np.load("out/keep.npy") == (matches < 0)).all()
    pd.testing.assert_frame_equal(
        pd.read_parquet("out/kept"), TABLE[matches < 0].reset_index(drop=True)
    )
    levels = 0.9, 0.95, 0.98, 0.99, 0.999
    counts = {str(level): (reference.greedy(X, level)[0] >= 0).sum() for level in levels}
    assert summary()["removed_at"] == counts and f"{len(rows)} removed" in output
    assert before == [path.read_bytes() for path in sorted(Path("shards").iterdir())]

    succeeds(run, "dedup out/kept --threshold 0.9 -o again")
    assert pd.read_parquet("again/removed.parquet").shape == (0, 7)
    status, _, errors = run("dedup", "out/kept", "-o", "out")
    assert status == 1 and "overwrite an input" in errors


def test_dedup_keeps_the_highest_score(run):
    succeeds(run, "dedup shards --score quality -o out")
    matches = reference.greedy(X, order=np.argsort(-TABLE.quality.to_numpy()))[0]
    assert (np.load("out/keep.npy") == (matches < 0)).all()


def test_dedup_of_arrays_against_a_table(run):
    np.save("train.npy", X[100:])
    succeeds(run, "dedup train.npy --against shards/0.parquet --radius 0.4 -o out --write-kept")
    matches, values = reference.greedy(X[100:], radius=0.4, against=X[:80])
    table = pd.read_parquet("out/removed.parquet")
    assert table.match_id.tolist() == TABLE.id[matches[matches >= 0]].tolist() != []
    np.testing.assert_allclose(table.distance, values[matches >= 0])
    np.testing.assert_array_equal(np.load("out/kept/train.npy"), X[100:][matches < 0])


def test_dedup_of_text_with_gaps_and_reordered_columns(run):
    Path("a.csv").write_text("id;x;y\n007;1,5;0\n008;;1\n009;0;2,5\n010;3,5;0\n")
    Path("b.csv").write_text("y,x\n0,1.5\n")
    succeeds(run, "dedup a.csv --missing drop -o out --write-kept")
    file = Path("a.csv").absolute()
    assert Path("out/removed.csv").read_text().splitlines()[1] == f"010;{file};3;007;{file};0;1"
    assert Path("out/kept/a.csv").read_text().split() == ["id;x;y", "007;1,5;0", "009;0;2,5"]
    assert np.load("out/keep.npy").tolist() == [True, False, True, False]
    succeeds(run, "dedup a.csv --missing drop --against b.csv -o out")
    assert np.load("out/keep.npy").tolist() == [False, False, True, False]
    assert not Path("out/kept").exists()


def test_sample_draws_what_the_estimator_does(run):
    succeeds(run, "sample shards -n 30 --levels 12,3 --resamples 2 --metric cosine -o out")
    model = gpukm.HierarchicalKMeans((12, 3), n_resamples=2, metric="cosine", random_state=0)
    rows = model.fit(X).sample(30)
    assert np.load("out/rows.npy").tolist() == rows.tolist()
    expected = TABLE.iloc[rows].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_parquet("out/sample"), expected)
    assert summary()["top_cluster_samples"] == [10, 10, 10]
    assert (gpukm.load("out/hierarchy.npz").predict(X) == model.labels_).all()

    succeeds(run, "sample shards -n 30 --model out/hierarchy.npz -o again")
    assert np.load("again/rows.npy").tolist() == rows.tolist()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("dedup shards --threshold 0.95 --radius 1", "--threshold and --radius"),
        ("dedup shards --threshold 95", "at most 1"),
        ("dedup shards --order nearest --score quality", "--order and --score"),
        ("dedup shards --score nothing", "nothing"),
        ("sample shards -n 241", "241 distinct rows from 240"),
        ("sample shards -n 5 --levels 3,12", "falling"),
        ("sample shards -n 5 --levels many", "--levels must be"),
        ("sample shards -n 5 --model shards/0.parquet", "not a gpukm hierarchy"),
    ],
)
def test_bad_options_write_nothing(run, command, message):
    status, _, errors = run(*command.split(), "-o", "out")
    assert status == 1 and message in errors and not Path("out").exists()


def test_the_commands_do_not_import_scikit_learn():
    np.save("a.npy", X)
    code = (
        "import sys; from gpukm.cli import app\n"
        "for command in 'dedup a.npy --order nearest -o one', 'sample a.npy -n 9 -o two':\n"
        "    app([*command.split(), '--device', 'cpu'], standalone_mode=False)\n"
        "assert 'sklearn' not in sys.modules"
    )
    root = str(Path(gpukm.__file__).parents[1])
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:0] = [{root!r}]\n{code}"], check=True
    )
    assert summary("two")["levels"] == [7]
