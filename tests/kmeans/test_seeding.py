"""k-means++ in batches has the distribution of k-means++ one centre at a time."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import chisquare

from gpukm import KMeans, kmeans_plusplus
from gpukm.datasets.placement import placed_rows
from gpukm.kmeans.seeding import d2_seeds
from tests import reference
from tests.data import blobs

POINTS = np.array([[0, 0], [1, 0.5], [4, 1], [5.5, 3], [9, 9], [2, 7]], np.float32)
WEIGHTS = np.array([1, 2.3, 0.7, 1.6, 0, 1.1])


@pytest.mark.parametrize("trials", [1, 2])
def test_distribution_matches_exact_probabilities(device, trials):
    exact = reference.seeding_probabilities(POINTS, 3, WEIGHTS, trials)
    runs, rng = 2500 if device == "cpu" else 700, np.random.default_rng(0)
    with placed_rows(POINTS, WEIGHTS, device) as rows:
        seen = Counter(tuple(d2_seeds(rows, 3, trials, rng).tolist()) for _ in range(runs))
    assert seen.keys() <= exact.keys()
    common = [seeds for seeds in exact if exact[seeds] * runs >= 5]
    observed, expected = [seen[s] for s in common], [exact[s] * runs for s in common]
    result = chisquare([*observed, runs - sum(observed)], [*expected, runs - sum(expected)])
    assert result.pvalue > 0.002


@pytest.mark.parametrize("n", [5, 256, 700])
def test_the_most_extreme_draws_land_on_rows_with_weight(device, n):
    weights = np.zeros(n)
    weights[1 : n // 2 + 1] = 0.1
    with placed_rows(blobs(n, 3), weights, device) as rows:
        drawn, _ = map(
            rows.backend.to_host, rows.draw(None, np.array([[0, np.nextafter(1, 0), 1]]))
        )
    assert drawn.tolist() == [1, n // 2, n // 2]


@pytest.mark.parametrize("trials", [1, None])
@pytest.mark.parametrize("d", [3, 36])
def test_a_duplicate_is_never_chosen_while_distinct_rows_remain(device, trials, d):
    distinct = (blobs(30, d) * np.logspace(-3, 4, 30)[:, None] + 1000).astype(np.float32)
    X = np.tile(distinct, (10, 1))
    centers, indices = kmeans_plusplus(X, 30, n_local_trials=trials, random_state=0, device=device)
    assert sorted(indices % 30) == list(range(30))
    assert_array_equal(centers, X[indices])


@pytest.mark.parametrize("seed", range(3))
def test_a_small_sample_has_k_distinct_rows_though_one_far_row_takes_half_of_it(seed):
    X = blobs(1300, 4)
    X[0] = 1e6
    assert len(set(kmeans_plusplus(X, 400, sample_size=400, random_state=seed)[1])) == 400


def test_greedy_seeds_beat_plain_ones_when_judged_on_a_sample():
    X = blobs(20_000, 8, groups=200, spread=2)

    def mean_inertia(trials):
        seeds = (
            kmeans_plusplus(X, 100, n_local_trials=trials, random_state=s)[0] for s in range(3)
        )
        return np.mean([reference.inertia(X, centers) for centers in seeds])

    assert mean_inertia(None) < 0.9 * mean_inertia(1)


def test_random_init_skips_weightless_rows(device):
    X = np.arange(40.0)[:, None]
    model = KMeans(4, init="random", n_init=2, random_state=0, device=device)
    model.fit(X, sample_weight=np.arange(40) % 10 == 0)
    assert sorted(model.cluster_centers_.ravel()) == [0, 10, 20, 30]
