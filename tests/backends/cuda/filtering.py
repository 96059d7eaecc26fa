"""Runs the labelling launches on their own, to see what each stage did."""

from typing import NamedTuple

import numpy as np
from numpy.testing import assert_array_equal

from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.probe import probe
from gpukm.backends.cuda.search import Search
from gpukm.backends.metric import EUCLIDEAN
from tests import reference
from tests.data import blobs, near_ties


class Searched(NamedTuple):
    labels: np.ndarray
    ambiguous: int
    matrix: DeviceMatrix


def search(X, centers, problems=1, metric=EUCLIDEAN, passes=1):
    runtime = probe(0).runtime
    with runtime.active():
        matrix = DeviceMatrix(runtime, runtime.upload(X), X.dtype.name, metric)
        on_device = runtime.upload(centers, np.float64)
        for _ in range(passes):
            own = Search(matrix, on_device, matrix.direct_defines(centers), problems)
            labels = own.once().get()
        return Searched(labels, int(own.status.ambiguous_count.get()[0]), matrix)


def check_the_filter(d=100, k=250, most_ambiguous=0.05):
    """Labels are exact, and they owe that to the filter: it leaves few ordinary rows ambiguous."""
    X, centers = near_ties(300, d, k)
    assert_array_equal(search(X, centers).labels, reference.labels(X, centers))
    X = blobs(300, d)
    found = search(X, centers)
    assert_array_equal(found.labels, reference.labels(X, centers))
    assert found.matrix.packed and found.ambiguous < most_ambiguous * len(X)
