"""The int8 filter, and how a fit drops it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm import KMeans
from tests import reference
from tests.backends.cuda.filtering import search
from tests.data import blobs, near_ties


def watch(found):
    """The rows that int8 scored, and those that it left crowded and ambiguous."""
    return found.matrix.packed_int8[1].get().tolist()


@pytest.mark.parametrize("d", [33, 200, 1100])
def test_labels_are_exact(cuda, use_plan, d):
    use_plan(int8=True, rows_resident=False, depth=64)
    X, centers = near_ties(140, d, 140)
    centers[7] *= 1e15
    assert_array_equal(search(X, centers).labels, reference.labels(X, centers))


def test_few_rows_are_left_to_fp16(cuda, use_plan):
    use_plan(int8=True, rows_resident=False, depth=64)
    X, centers = np.split(blobs(500, 200, groups=50), [300])
    found = search(X, centers)
    assert_array_equal(found.labels, reference.labels(X, centers))
    scored, crowded, ambiguous = watch(found)
    assert scored == 300 and 0 < crowded < 60 and ambiguous > 0


def test_lloyd_takes_the_same_path(cuda, use_plan):
    X, fits = blobs(400, 36, groups=30), []
    for _ in range(2):
        fits.append(KMeans(40, init=X[:40], max_iter=5, metric="cosine", device="cuda").fit(X))
        use_plan(int8=True, rows_resident=False, depth=64)
    assert fits[0].cluster_centers_.tobytes() == fits[1].cluster_centers_.tobytes()


@pytest.mark.parametrize("pays", [True, False])
def test_it_is_dropped_once_too_many_rows_need_more_work(cuda, use_plan, pays):
    use_plan(int8=True, rows_resident=False, depth=64, saving=0.4)
    X, centers = near_ties(2500, 36, 20)
    X = centers[np.arange(2500) % 20] + np.float32(0.1) if pays else X
    found = search(X, centers, passes=3)
    assert_array_equal(found.labels, reference.labels(X, centers))
    assert watch(found)[0] == 7500 if pays else 4096 <= watch(found)[0] <= 5000


def test_a_bound_of_zero_is_noticed(plant, use_plan):
    plant("error = 1.01 * (residual", "error = 0 * (residual")
    use_plan(int8=True, rows_resident=False, depth=64)
    X, centers = near_ties(140, 33, 140)
    assert (search(X, centers).labels != reference.labels(X, centers)).any()
