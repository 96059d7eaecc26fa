"""`HierarchicalKMeans`: its tree, its samples and its file."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import gpukm
from gpukm import HierarchicalKMeans
from gpukm.backends.metric import EUCLIDEAN
from gpukm.curation.hierarchy import Hierarchy
from tests import reference
from tests.data import blobs
from tests.helpers import FIXTURES, reloaded


@pytest.mark.parametrize("metric", ["euclidean", pytest.param("cosine", marks=pytest.mark.slow)])
def test_each_level_clusters_the_one_below(device, metric):
    X = blobs(40, 3)
    model = HierarchicalKMeans((6, 2), n_resamples=1, metric=metric, random_state=0, device=device)
    labels, (fine, coarse) = model.fit_predict(X), model.cluster_centers_
    assert (labels[:, 0] == reference.distances(X, fine, metric).argmin(axis=1)).all()
    assert (model.parents_[0] == reference.distances(fine, coarse, metric).argmin(axis=1)).all()
    assert (labels[:, 1] == model.parents_[0][labels[:, 0]]).all()
    assert (model.predict(X) == labels).all()


def test_resampling_moves_centres_out_of_dense_regions():
    X = np.random.default_rng(0).exponential(size=(300, 1)) ** 2
    spreads = [
        np.median(
            HierarchicalKMeans((299, 10), n_resamples=n, random_state=0).fit(X).cluster_centers_[1]
        )
        for n in (0, 5)
    ]
    assert spreads[1] > spreads[0]


def test_a_long_tail_is_flattened():
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 13) ** 2
    topics = rng.choice(12, 6000, p=shares / shares.sum())
    X = rng.normal(size=(12, 8))[topics] + 0.35 * rng.normal(size=(6000, 8))

    def largest_share(levels):
        rows = HierarchicalKMeans(levels, n_resamples=2, random_state=0).fit(X).sample(240)
        return np.bincount(topics[rows]).max() / 240

    assert (topics == 0).mean() > 0.6 and largest_share((120,)) > 0.4
    assert largest_share((120, 40, 12)) < 0.2


@given(st.lists(st.integers(0, 9), min_size=12, max_size=12).filter(any), st.integers(0, 10**6))
def test_siblings_share_equally_unless_they_run_out(sizes, seed):
    rng = np.random.default_rng(seed)
    parents = [rng.integers(5, size=12), rng.integers(2, size=5)]
    tree = Hierarchy([np.empty((k, 1)) for k in (12, 5, 2)], parents, EUCLIDEAN)
    leaves, count = rng.permutation(np.arange(12).repeat(sizes)), rng.integers(sum(sizes)) + 1
    rows, labels = tree.sample(leaves, count, rng), tree.labels(leaves)
    assert len(rows) == count and (np.diff(rows) > 0).all()
    for level, above in enumerate([*parents, np.zeros(2)]):
        present, taken = (
            np.bincount(own[:, level], None, len(above)) for own in (labels, labels[rows])
        )
        for cluster in np.flatnonzero(taken < present):
            assert taken[cluster] >= taken[above == above[cluster]].max() - 1


def test_a_seed_repeats_and_other_rows_can_be_sampled():
    X = blobs(200, 4)
    model = HierarchicalKMeans((12, 3), n_resamples=1, random_state=1).fit(X)
    assert (model.sample(30) == clone(model).fit(X).sample(30, X)).all()
    assert (model.sample(30) != model.sample(30, random_state=2)).any()
    assert model.sample(20, X[:20]).tolist() == [*range(20)]
    assert (model.predict(csr_array(X)) == model.labels_).all()


def test_from_files_under_a_limit(tmp_path):
    X = blobs(2000, 4)
    np.save(tmp_path / "a.npy", X)
    model = HierarchicalKMeans((12, 3), n_resamples=0, memory_limit="200kB", random_state=0)
    assert (model.fit(gpukm.open_dataset(tmp_path)).labels_ == model.predict(X)).all()


def test_too_few_distinct_rows():
    X = np.eye(3).repeat(20, axis=0)
    with pytest.warns(ConvergenceWarning, match="distinct"):
        model = HierarchicalKMeans((20, 10, 2), random_state=0).fit(X)
    assert len(np.unique(X[model.sample(6)], axis=0)) == 3


@pytest.mark.parametrize("levels", [(7,), (9, 4, 2)])
def test_saving(levels, tmp_path):
    X = pd.DataFrame(blobs(50, 2), columns=["a", "b"])
    model = HierarchicalKMeans(levels, n_resamples=1, metric="cosine", random_state=3).fit(X)
    for copy in (pickle.loads(pickle.dumps(model)), reloaded(model, tmp_path)):
        assert copy.get_params() == model.get_params()
        assert (copy.predict(X) == model.labels_).all()
        assert (copy.sample(9, X) == model.sample(9)).all()
    with pytest.raises(ValueError, match="pass X"):
        copy.sample(9)
    with pytest.raises(ValueError, match="order"):
        copy.predict(X[["b", "a"]])


def test_format_1_opens():
    model = gpukm.load(FIXTURES / "hierarchy-format-1.npz")
    assert [sorted(level.ravel()) for level in model.cluster_centers_] == [[0, 2, 50], [1, 50]]
    assert model.predict([[0], [2], [49]]).T.tolist() == [[2, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    "change",
    [{"parents": np.int32([0, 1, 2])}, {"levels": [3, 1]}, {"centers": np.full((5, 1), np.nan)}],
)
def test_a_damaged_file(change, tmp_path):
    np.savez(tmp_path / "bad.npz", **dict(np.load(FIXTURES / "hierarchy-format-1.npz")) | change)
    with pytest.raises(ValueError, match="is damaged"):
        gpukm.load(tmp_path / "bad.npz")


def test_bad_settings():
    X = blobs(20, 2)
    for levels in (5, (), (2, 5), (5, 5), (5, 0), (5.0, 2), "52"):
        with pytest.raises(ValueError, match="levels must be falling"):
            HierarchicalKMeans(levels).fit(X)
    with pytest.raises(ValueError, match="n_samples=20"):
        HierarchicalKMeans().fit(X)
    with pytest.raises(NotFittedError):
        HierarchicalKMeans().sample(1)
    with pytest.raises(ValueError, match="21 distinct rows from 20"):
        HierarchicalKMeans((4,)).fit(X).sample(21)
