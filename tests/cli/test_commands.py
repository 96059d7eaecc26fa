"""The command line."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm import KMeans
from tests.data import blobs


@pytest.fixture
def data(tmp_path):
    np.save(tmp_path / "X.npy", blobs(300, 36))
    return tmp_path / "X.npy"


def test_fit_writes_what_the_library_finds(run, data, tmp_path, device):
    status, out, err = run("fit", data, "-k", 5, "-o", tmp_path / "out", "--device", device)
    model = KMeans(5, random_state=0, device=device).fit(np.load(data))
    assert (status, err) == (0, "")
    assert f"inertia {model.inertia_:.7g}" in out and model.device_ in out
    assert_array_equal(np.load(tmp_path / "out/centers.npy"), model.cluster_centers_)
    assert_array_equal(np.load(tmp_path / "out/labels.npy"), model.labels_)


def test_a_terminal_gets_a_progress_bar(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "passes" in run("fit", data, "-k", 5, "-o", tmp_path)[2]
    assert run("fit", data, "-k", 5, "-o", tmp_path, "--quiet") == (0, "", "")


def spoil_with_nan(path):
    X = np.load(path)
    X[-1, 0] = np.nan
    np.save(path, X)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[128:]), "no .npy header"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_bytes(b""), "no .npy header"),
        (lambda path: np.save(path, np.zeros(9)), "2D"),
        (lambda path: np.save(path, np.zeros((9, 2), object)), "objects"),
        (spoil_with_nan, "NaN in row 299"),
    ],
)
def test_a_bad_file_is_one_line_that_names_it(run, data, tmp_path, spoil, cause):
    spoil(data)
    status, _, err = run("fit", data, "-k", 5, "-o", tmp_path / "out")
    assert status == 1 and err.count("\n") == 1
    assert "X.npy" in err and cause in err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [["-k", 0], ["-k", 301], ["-k", 2, "--device", "tpu"], []])
def test_a_bad_option_is_one_line(run, data, tmp_path, options):
    status, _, err = run("fit", data, "-o", tmp_path, *options)
    assert status != 0 and err.startswith("gpukm: error: ") and err.count("\n") == 1


def test_a_checkpoint_may_not_be_an_output(run, data, tmp_path):
    status, _, err = run(
        "fit", data, "-k", 2, "-o", tmp_path, "--checkpoint", tmp_path / "model.npz"
    )
    assert status == 1 and "one of the outputs" in err


def test_an_input_is_never_overwritten(run, data, tmp_path):
    source = data.rename(tmp_path / "centers.npy")
    before = source.read_bytes()
    status, _, err = run("fit", source, "-k", 2, "-o", tmp_path)
    assert status == 1 and "overwrite an input" in err
    assert source.read_bytes() == before


def test_info_gives_the_device_and_the_reason(run, emulate, install_cupy):
    emulate()
    assert "device:  cuda:0\nwhy:     Emulator (sm_90) passed" in run("info")[1]
    install_cupy(None)
    assert "device:  cpu\nwhy:     CuPy is not installed" in run("info")[1]


def test_demo(run):
    status, out, _ = run("demo", "--device", "cpu")
    assert status == 0 and "labels_ equals predict(X): True" in out


def test_fit_does_not_import_scikit_learn(data, tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "gpukm",
        "fit",
        data,
        "-k",
        "2",
        "-o",
        tmp_path,
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "gpukm.kmeans.fit" in imports and "sklearn" not in imports
