"""The centres nearest to each row, and the rows nearest to each centre."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpukm.backends.cuda import plan
from gpukm.backends.numpy import neighbors as on_cpu
from gpukm.datasets.placement import placed_rows
from gpukm.kmeans import neighbors
from tests import reference
from tests.data import blobs, near_ties
from tests.helpers import peak_bytes, with_centers


def check(found, table):
    distances, indices = found
    assert_array_equal(indices, table.argsort(axis=1, stable=True)[:, : indices.shape[1]])
    assert_allclose(distances, np.sqrt(np.take_along_axis(table, indices, 1)), rtol=1e-12)


@settings(max_examples=10)
@given(
    st.sampled_from([1, 2, 40]),
    st.sampled_from([(1, 1), (9, 9), (150, 2), (150, 40)]),
    st.sampled_from([(1, 0), (1e-20, 0), (1e15, 0), (1, 1e4)]),
    st.integers(0, 99),
)
def test_near_ties_come_in_exact_order(any_device, d, sizes, placing, seed):
    X, centers = ((part + placing[1]) * placing[0] for part in near_ties(36, d, sizes[0], seed))
    found = with_centers(centers, any_device).nearest_centers(X, sizes[1])
    check(found, reference.squared_distances(X, centers))


@pytest.mark.parametrize("d", [2, 12])
def test_exact_ties_go_to_the_lowest_index(device, d, monkeypatch):
    monkeypatch.setattr(plan, "TABLE_BYTES", 20_000)
    monkeypatch.setattr(neighbors, "MOST_PAIRS", 1)
    monkeypatch.setattr(neighbors, "FIRST_PAIRS", 1)
    X, centers = np.split(np.random.default_rng(0).integers(2, size=(240, d)), [60])
    table = reference.squared_distances(X, centers)
    check(with_centers(centers, device).nearest_centers(X, 5), table)
    check(with_centers(X[:3], device).nearest_rows(centers, 2), table[:3])


@pytest.mark.parametrize("kind", ["ordinary", "copies", "tight", "tree"])
def test_many_centres_on_the_cpu(kind, monkeypatch):
    monkeypatch.setattr(on_cpu, "HELD_CANDIDATES", 1000)
    X, centers = np.split(blobs(5200, 3 if kind == "tree" else 10), [200])
    if kind == "copies":
        centers = centers[np.arange(5000) % 7]
    if kind == "tight":
        X, centers = 1e-3 * X + 100, np.append(1e-3 * centers + 100, -100 + centers, axis=0)
    check(
        with_centers(centers, "cpu").nearest_centers(X, 7), reference.squared_distances(X, centers)
    )


def test_offsets_shift_the_ranking(device):
    X, centers = np.split(blobs(140, 10), [50])
    offsets = 10 * np.random.default_rng(0).random(90)
    with placed_rows(X, None, device) as rows:
        keys, indices = rows.top_k(centers, 4, offsets)
    check((np.sqrt(keys), indices), reference.squared_distances(X, centers) + offsets)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_cosine_with_a_zero_row(device, form):
    X, centers = np.split(blobs(90, 12).clip(0), [70])
    X[3] = 0
    model, table = (
        with_centers(centers, device, metric="cosine"),
        reference.cosine_distances(X, centers),
    )
    for (distances, indices), own in (
        (model.nearest_centers(form(X), 3), table),
        (model.nearest_rows(form(X), 4), table.T),
    ):
        assert_array_equal(indices, own.argsort(axis=1, stable=True)[:, : indices.shape[1]])
        assert_allclose(distances, np.take_along_axis(own, indices, 1), atol=1e-12)


def test_streamed_rows():
    X, centers = np.split(blobs(9030, 8), [9000])
    model, table = (
        with_centers(centers, "cpu", memory_limit="200kB"),
        reference.squared_distances(X, centers),
    )
    check(model.nearest_centers(X, 3), table)
    check(model.nearest_rows(X, 300), table.T)


def test_there_is_no_table_of_all_distances():
    X = blobs(12_000, 10)
    model = with_centers(X[:6000], "cpu")
    for call in (model.nearest_centers, model.nearest_rows):
        assert peak_bytes(lambda call=call: call(X, 2)) < 12_000 * 6000 * 4 / 4


def test_asking_for_too_many_is_an_error():
    model = with_centers(np.eye(3), "cpu")
    with pytest.raises(ValueError, match="only 3 centres"):
        model.nearest_centers(np.eye(3), 4)
    with pytest.raises(ValueError, match="only 2 rows"):
        model.nearest_rows(np.eye(3)[:2], 3)
