"""The CPU's two-level search, whose groups share tiles or not by their sizes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm.backends.numpy import two_level
from gpukm.backends.protocol import PROBES


@pytest.mark.parametrize("tile_values", [1, 2**20])
@pytest.mark.parametrize(
    "sizes",
    [[1] * 9, [128] * 10, [3, 700, 1, 256, 40, 257, 9, 9, 130, 2], [300] * 9],
    ids=["single", "even", "uneven", "large"],
)
def test_the_best_two_in_the_probed_groups(monkeypatch, sizes, tile_values):
    monkeypatch.setattr(two_level, "TILE_VALUES", tile_values)
    rng, n = np.random.default_rng(0), 512
    groups = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    rows, centers = (rng.integers(1, 99, (count, 5)) for count in (n, len(groups)))
    rows[:, 0] = 1
    # The centroids tie but for their first column, so the last groups are the nearest.
    centroids = np.eye(1, 5) * np.arange(len(sizes), 0, -1)[:, None]
    earlier = rng.integers(len(groups) + 1, size=n)
    search = two_level.TwoLevel(centroids.astype(np.float32), groups)
    packed, matrix = rows.astype(np.float32), centers[search.order].astype(np.float32)
    labels, best, second = search.search(packed, matrix, search.probes(packed, earlier), True)

    ranks = np.where(
        np.append(groups, -1)[earlier, None] == np.arange(len(sizes)), 0, centroids[:, 0]
    )
    is_probed = ranks <= np.sort(ranks)[:, PROBES - 1, None]
    truth = np.where(is_probed[:, groups], rows @ centers.T, np.inf)
    assert_array_equal([best, second], np.sort(truth).T[:2])
    assert_array_equal(truth[np.arange(n), labels], best)
