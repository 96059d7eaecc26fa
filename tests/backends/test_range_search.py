"""Range searches with a reach for each pair, and over listed tiles."""

import numpy as np
import pytest

from gpukm.backends.ranges import GroupReaches, PairTiles
from gpukm.datasets.placement import resident_rows
from tests import reference
from tests.data import blobs


def found(X, centers, device, *arguments):
    with resident_rows(X, None, device, "euclidean", "a test") as rows:
        pairs = rows.range_search(centers, *arguments)
    return pairs and sorted(np.column_stack(pairs).tolist())


@pytest.mark.parametrize("d", [3, 20])
def test_a_reach_for_each_pair(device, d):
    X, centers, rng = blobs(70, d), blobs(9, d, seed=1), np.random.default_rng(0)
    distances, groups = reference.squared_distances(X, centers), rng.integers(3, size=70)
    table = rng.choice([-np.inf, 0, np.median(distances) / 2], (3, 9))
    reaches = GroupReaches(table, groups, distances[:, 4])  # where the table is 0, centre 4 ties
    expected = np.argwhere(distances <= distances[:, 4:5] + table[groups]).tolist()
    assert found(X, centers, device, reaches, 1000) == expected


@pytest.mark.parametrize(("d", "offset"), [(3, 0), (20, 0), (20, 1e4)])
def test_only_the_listed_tiles_are_searched(any_device, d, offset):
    X, rng = blobs(300, d, groups=2) + np.float32(offset), np.random.default_rng(0)
    centers, listed = X[100:], rng.integers(300, size=310)
    bounds = np.array([[0, 5, 0, 3], [5, 5, 0, 9], [5, 40, 3, 141], [40, 310, 197, 200]])
    distances = reference.squared_distances(X, centers)
    reach = float(np.sort(distances[listed[5:40], 3:141], axis=None)[300])  # one pair ties
    expected = sorted(
        [row, center]
        for start, stop, first, last in bounds
        for row in listed[start:stop].tolist()
        for center in range(first, last)
        if distances[row, center] <= reach
    )
    tiles = PairTiles(listed, bounds)
    assert found(X, centers, any_device, reach, len(expected), tiles) == expected
    assert found(X, centers, any_device, reach, len(expected) - 1, tiles) is None
    assert found(X, centers, any_device, reach, 9, PairTiles(listed, bounds[1:2])) == []
