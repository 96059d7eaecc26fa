"""Models in service: renumbering and outliers."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans, KMedoids, MiniBatchKMeans
from tests import reference
from tests.data import blobs
from tests.helpers import PLACES, groups, reloaded


@pytest.mark.parametrize("kind", [KMeans, KMedoids, MiniBatchKMeans])
@pytest.mark.parametrize("later", [[3, 2, 1, 0], [4, 3, 5, 1, 0, 2], [3, 1]])
def test_clusters_keep_their_numbers(kind, later, tmp_path):
    X, earlier = groups(later, 1), KMeans.from_centers(PLACES[:4])
    model = kind(len(later), random_state=0).fit(X).renumber(earlier)
    assert_array_equal(np.minimum(model.labels_, 4), np.minimum(later, 4).repeat(20))
    assert_array_equal(model.cluster_ids_, sorted(later))
    for own in (model, reloaded(model, tmp_path)):
        assert_array_equal(own.predict(X), model.labels_)
        assert_array_equal(own.nearest_centers(X, 2)[1][:, 0], model.labels_)
        assert_array_equal(own.cluster_ids_[own.transform(X).argmin(axis=1)], model.labels_)
    if kind is KMedoids:
        assert_array_equal(X[model.medoid_indices_], model.cluster_centers_)
    assert_array_equal(model.fit(X).cluster_ids_, np.arange(len(later)))


def test_the_matching_is_optimal(device):
    before, after = np.split(blobs(11, 2), [6])
    model = KMeans.from_centers(after, device=device).renumber(KMeans.from_centers(before))
    table = reference.distances(after, before, "euclidean")
    best = min(itertools.permutations(range(6), 5), key=lambda own: table[range(5), own].sum())
    assert_array_equal(model.predict(after), best)


def test_a_retired_number_is_not_given_to_another_cluster():
    first = KMeans.from_centers(PLACES[:4])
    second = KMeans.from_centers(PLACES[[3, 0]]).renumber(first)
    third = KMeans.from_centers(PLACES[[5, 3, 0]]).renumber(second)
    assert third.predict(PLACES[[0, 3, 5]]).tolist() == [0, 3, 4]


def test_a_tied_row_stays_in_its_cluster(tmp_path):
    model = KMeans.from_centers([[0], [2], [9]])
    for earlier, number in ([[9], [2], [0]], 2), ([[2], [0], [9]], 1):
        model.renumber(KMeans.from_centers(earlier))
        assert model.predict([[1]]) == reloaded(model, tmp_path).predict([[1]]) == number


def test_models_of_other_columns_cannot_be_matched():
    with pytest.raises(ValueError, match="other columns"):
        KMeans.from_centers(PLACES).renumber(KMeans.from_centers([[1]]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rows_far_outside_their_cluster_are_outliers(device, metric, tmp_path):
    X = groups([1, 2, 5])
    X[:20] = PLACES[1] + 0.1 * (X[:20] - PLACES[1])
    model = KMeans(3, metric=metric, outlier_factor=1.5, random_state=0, device=device).fit(X)
    table = reference.distances(X, model.cluster_centers_, metric)
    assert_allclose(model.cluster_radii_, [table[model.labels_ == c, c].max() for c in range(3)])
    model.renumber(KMeans.from_centers(PLACES[[5, 1, 2]]))
    for own in (model, reloaded(model, tmp_path)):
        assert own.predict([[30, 1], [1, 30], [-50, 0]]).tolist() == [-1, 2, -1]
        assert_array_equal(own.set_params(outlier_factor=1).predict(X), model.labels_)
        assert own.set_params(outlier_factor=None).predict([[30, 1]]) == 1


def test_a_cluster_of_one_row_still_takes_its_neighbours():
    X = np.vstack([groups([0, 1]), [[500, 500]]])
    model = KMeans(3, outlier_factor=1.5, random_state=0).fit(X)
    assert model.predict([[501, 500], [540, 500]]).tolist() == [model.labels_[-1], -1]


def test_rows_with_no_weight_do_not_widen_a_cluster():
    X, weights = groups([0, 1, 5]), np.repeat([1, 1, 0], 20)
    model = KMeans(2, outlier_factor=1, random_state=0).fit(X, sample_weight=weights)
    model.renumber(KMeans.from_centers(PLACES[:2]))
    assert model.labels_.tolist() == model.predict(X).tolist() == [0] * 20 + [1] * 20 + [-1] * 20


def test_a_cap_makes_no_training_row_an_outlier():
    X = groups([0, 1, 2])
    model = KMeans(4, max_cluster_size=15, outlier_factor=1, random_state=0).fit(X)
    assert model.predict(X).min() >= 0


def test_outliers_need_a_fit_that_measured_them():
    with pytest.raises(ValueError, match="before fit"):
        KMeans(2).fit(groups([0, 1])).set_params(outlier_factor=2).predict([[0, 0]])
