"""The benchmark's scoring and bookkeeping."""

import sys
from argparse import Namespace
from types import SimpleNamespace

import numpy as np
import pytest

from bench import baseline, readme
from bench.__main__ import run_set
from bench.measure import Case, Line, labelled_inertia
from bench.results_file import load
from bench.trials import time_to_reach


@pytest.mark.parametrize("start", range(4))
@pytest.mark.parametrize(
    ("target", "seconds", "note"),
    [(7, 30, "2 to 4 epochs"), (10, 10, "already -10.00%"), (1, 80, "still +100.00% at 8")],
)
def test_the_time_to_an_inertia_does_not_depend_on_the_first_budget(start, target, seconds, note):
    reached = time_to_reach(target, (1, 2, 4, 8), lambda epochs: (10 * epochs, 10 - epochs), start)
    assert reached.seconds == pytest.approx(seconds)
    assert reached.note.startswith(note)


def test_a_slow_peer_gets_no_more_epochs():
    reached = time_to_reach(1, (1, 2, 4, 8), lambda epochs: (10 * epochs, 10 - epochs), limit=15)
    assert reached == (20, "still +700.00% at 2 epochs", 1)


def test_the_scorer_refuses_labels_that_are_not_nearest():
    X, centers = np.float32([[0], [1], [8]]), np.float32([[0], [10]])
    assert labelled_inertia(X, centers, np.array([0, 0, 1])) == 5
    with pytest.raises(AssertionError):
        labelled_inertia(X, centers, np.array([0, 1, 1]))


def test_a_cut_off_set_keeps_its_lines_and_resumes_at_the_unfinished_case(monkeypatch, tmp_path):
    started = []

    def lines(name):
        started.append(name)
        yield Line(f"{name} 1", "peer", 1, 2)
        if len(started) == 2:
            raise KeyboardInterrupt
        yield Line(f"{name} 2", "peer", 1, 2)

    cases = [Case(name, lambda name=name: lines(name)) for name in "ab"]
    monkeypatch.setitem(sys.modules, "bench.stand_in", SimpleNamespace(run=lambda _: cases))
    monkeypatch.setenv("GPUKM_DEVICE", "cpu")
    options = Namespace(resume=True, output=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run_set("stand_in", options, np.inf)
    assert [line["work"] for line in load("stand_in", tmp_path)] == ["a 1", "a 2", "b 1"]
    run_set("stand_in", options, np.inf)
    assert [line["work"] for line in load("stand_in", tmp_path)] == ["a 1", "a 2", "b 1", "b 2"]
    assert started == ["a", "b", "b"]


def test_baseline_fits_come_from_the_named_checkout(tmp_path):
    X = np.zeros((3, 2))
    with pytest.raises(ValueError, match="not a checkout"):
        baseline.fits(tmp_path, X, 2, [0])
    (tmp_path / "gpukm").mkdir()
    (tmp_path / "gpukm/__init__.py").write_text(
        "from types import SimpleNamespace as Of\n"
        "__version__ = 'other'\n"
        "def KMeans(k, random_state=None, device=None):\n"
        "    return Of(fit=lambda X: Of(cluster_centers_=k, labels_=random_state))\n"
    )
    version, found = baseline.fits(tmp_path, X, 2, [5, 6])
    assert (version, [fit for fit, _ in found]) == ("other", [(2, 5), (2, 6)])


def test_the_readme_has_the_current_figures():
    assert readme.README.read_text(encoding="utf-8") == readme.page(), "run python -m bench.readme"
