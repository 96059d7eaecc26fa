"""`choose_k`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import metrics

from gpukm import choose_k
from gpukm.analysis import choosing
from gpukm.analysis.choice import judged
from tests.data import blobs
from tests.helpers import groups


def test_the_true_k_is_chosen_and_measured(device):
    X, truth = groups([0, 1, 2]), np.arange(60) // 20
    ks = range(2, 8) if device == "cpu" else [3, 4]
    choice = choose_k(X, ks, n_references=2, n_seeds=2, random_state=0, device=device)
    line = pd.DataFrame(choice.table).set_index("k").loc[3]
    assert (choice.best_k, choice.has_structure, choice.measures_agree) == (3, True, True)
    assert line["stability"] == 1 and "k = 3" in choice.reason
    for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
        assert_allclose(line[name], getattr(metrics, f"{name}_score")(X, truth), rtol=1e-6)


def test_many_rows_are_sampled(monkeypatch):
    monkeypatch.setattr(choosing, "FEWEST_FIT_ROWS", 500)
    X = blobs(6000, 6, 4, spread=9)
    choice = choose_k(X, range(1, 7), sample_size=400, random_state=0, memory_limit="500kB")
    assert choice.best_k == 4 and len(choice.plot(Figure()).axes) == 6
    assert_allclose(
        choice.table["inertia"][[0, 3]], [6000 * X.var(axis=0).sum(), 36_000], rtol=0.03
    )


@pytest.mark.parametrize("kind", ["random", "standard_normal"])
@pytest.mark.parametrize("d", [2, 9])
def test_noise_has_no_structure(kind, d):
    choice = choose_k(
        getattr(np.random.default_rng(d), kind)((600, d)), range(2, 7), random_state=0
    )
    assert (choice.best_k, choice.has_structure) == (1, False)
    assert "no cluster structure" in str(choice)


def test_a_full_sample_of_noise_is_fitted_as_well_as_its_references():
    choice = choose_k(np.random.default_rng(2).random((5000, 2)), [2, 9, 20], random_state=0)
    assert choice.best_k == 1 and abs(choice.table["gap"]).max() < 0.05


def test_few_distinct_rows():
    assert choose_k(np.tile(np.eye(3), (20, 1)), range(2, 7), random_state=0).best_k == 3


def test_clusters_of_single_rows_do_not_win():
    assert choose_k(groups([0, 1, 2])[::3], range(2, 20), random_state=0).best_k == 3


def test_disagreement_is_reported():
    peaks = {"elbow": 1, "calinski_harabasz": 3, "gap": 3, "silhouette": 1, "stability": 2}
    table = {name: np.eye(4)[peak] for name, peak in peaks.items()}
    table |= {"k": np.arange(1, 5), "gap_error": np.zeros(4), "davies_bouldin": 1 - np.eye(4)[3]}
    choice = judged(table, shows_first=False, largest=99)
    assert (choice.best_k, choice.measures_agree) == (4, False)
    assert "disagree: the elbow prefers 2" in choice.reason and "larger" in choice.reason


@pytest.mark.parametrize("ks", [5, [], [1], [2, 60], [0, 2], range(2, 10**12)])
def test_bad_ks_are_refused(ks):
    with pytest.raises(ValueError, match="ks"):
        choose_k(groups([0, 1, 2]), ks)
