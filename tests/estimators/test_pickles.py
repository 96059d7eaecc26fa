"""Pickles: those of 0.2.0 open, and new ones name nothing inside the package."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_equal

import gpukm
from tests.helpers import FIXTURES

pytestmark = pytest.mark.filterwarnings("ignore:(Trying to unpickle|X does not have valid)")

# The fixture has each estimator as 0.2.0 fitted it to these rows, with the labels that it gave.
X = np.array([[0.0, 0], [0, 1], [1, 0], [9, 9], [9, 8], [8, 9]])
NAMES = "KMeans MiniBatchKMeans KMedians KMedoids KPrototypes SpectralClustering DBSCAN scaled"


class PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("gpukm."), (module, name)
        return super().find_class(module, name)


def again(model):
    return PublicNamesOnly(io.BytesIO(pickle.dumps(model))).load()


@pytest.mark.parametrize("name", NAMES.split())
def test_a_pickle_from_0_2_0_opens_and_is_pickled_anew(name):
    old, labels = pickle.loads((FIXTURES / "estimators-0.2.0.pickle").read_bytes())[name]
    for model in (old, again(old)):
        assert (model.predict(X) if hasattr(model, "predict") else model.labels_).tolist() == labels
    kinds = [{key: type(value) for key, value in vars(own).items()} for own in (old, again(old))]
    assert kinds[0] == kinds[1]
    if name == "MiniBatchKMeans":
        assert_equal(*(own.partial_fit(X + 1).cluster_centers_ for own in (again(old), old)))


def test_records_come_back_as_they_were():
    model = gpukm.KMeans(2, random_state=0).fit(X)
    assert again(model).history_[-1].inertia == model.history_[-1].inertia
    tree = gpukm.HierarchicalKMeans([3, 2], random_state=0).fit(X)
    assert_equal(again(tree).predict(X), tree.predict(X))
