"""Many fits at once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from gpukm import KMeans, batched_kmeans
from gpukm.backends.numpy.rows import NumpyBackend
from gpukm.datasets.placement import placed_rows
from gpukm.kmeans.lloyd import Lloyd
from gpukm.kmeans.seeding import d2_seeds
from tests import reference
from tests.data import blobs, near_ties
from tests.helpers import tune


def check(problems, result, weights=None):
    for number, X in enumerate(problems):
        centers, own = result.cluster_centers[number], 1.0 if weights is None else weights[number]
        assert_array_equal(result.labels[number], reference.labels(X, centers))
        assert_allclose(result.inertia[number], reference.inertia(X, centers, own), rtol=1e-12)


@pytest.mark.parametrize("d", [1, 3, 40], ids=["one column", "fused", "tensor cores"])
def test_from_given_centres_each_problem_runs_lloyd(device, d):
    X = np.stack([blobs(150, d, seed=seed, dtype=float) * 3**seed for seed in range(3)])
    weights = np.random.default_rng(0).random((3, 150))
    result = batched_kmeans(X, 5, init=X[:, :5], max_iter=6, sample_weight=weights, device=device)
    for rows, own, centers in zip(X, weights, result.cluster_centers, strict=True):
        assert_allclose(centers, reference.lloyd(rows, rows[:5], 6, own), rtol=1e-9)
    check(X, result, weights)


@pytest.mark.parametrize("d", [2, 36])
def test_ragged_problems_find_their_groups(device, d):
    problems = [blobs(n, d, 3, spread=100, seed=n) for n in (40, 200, 44, 31)]
    result = batched_kmeans(problems, 3, random_state=0, device=device)
    check(problems, result)
    assert (result.inertia < [1.5 * X.size for X in problems]).all()


@pytest.mark.parametrize("d", [2, 36])
def test_each_problem_stops_by_itself(device, d):
    quick, slow = blobs(300, d, 4, spread=5, seed=3), blobs(300, d, 1)
    with placed_rows(quick, None, device) as rows:
        alone = rows.backend.to_host(Lloyd(rows).run(quick[:4], 99, gain=0.2).centers)
    with placed_rows(np.concatenate([quick, slow]), None, device) as rows:
        both = Lloyd(rows.subset(None, None, 2)).run(
            np.vstack([quick[:4], slow[:4] + 9]), 99, gain=0.2
        )
        assert_allclose(rows.backend.to_host(both.centers)[:4], alone, rtol=1e-6)


@pytest.mark.parametrize("trials", [1, 2])
def test_seeds_follow_the_exact_distribution(device, trials):
    X, weights, count = np.array([[0.0], [1], [3], [7]]), np.array([2.0, 1, 0, 0.5]), 600
    with placed_rows(np.tile(X, (count, 1)), None, device) as rows:
        stack = rows.subset(None, np.tile(weights, count), count)
        drawn = d2_seeds(stack, 2, trials, np.random.default_rng(0)).reshape(count, 2) % 4
    expected = reference.seeding_probabilities(X, 2, weights, trials)
    assert set(map(tuple, drawn.tolist())) <= expected.keys()
    for seeds, chance in expected.items():
        assert abs((drawn == seeds).all(axis=1).mean() - chance) < 4 * (chance / count) ** 0.5


def test_large_problems_train_in_batches_and_keep_lone_outliers(device, monkeypatch):
    tune(monkeypatch, cheap_work=0, affordable_work=0)
    X = np.stack([blobs(700, 2, 3, spread=300, seed=seed) for seed in range(2)])
    X[1, 555] = 1e5
    result = batched_kmeans(X, 4, random_state=0, device=device)
    check(X, result)
    assert (result.inertia < 1.1 * 1400).all()


def test_a_huge_problem_gets_the_ordinary_fit(monkeypatch):
    problems = [blobs(500, 4, seed=1), blobs(20, 4), blobs(510, 4)]
    monkeypatch.setattr(NumpyBackend, "batch_values", 1000)
    check(problems, batched_kmeans(problems, 6, random_state=0, device="cpu"))


@pytest.mark.parametrize("d", [2, 36])
def test_an_empty_cluster_is_refilled(device, d):
    X = blobs(60, d)[None]
    result = batched_kmeans(X, 3, init=np.array([[0], [1e3], [2e3]]) + X[:, :3], device=device)
    assert len(set(result.labels[0])) == 3


def test_few_distinct_rows_are_all_found_with_one_warning(device):
    X = np.tile(np.arange(5) * 0.1, (3, 40))[:, :, None]
    with pytest.warns(ConvergenceWarning, match="3 problem") as caught:
        result = batched_kmeans(X, 8, random_state=0, device=device)
    assert len(caught) == 1 and result.inertia.max() < 1e-28


@settings(max_examples=12)
@given(
    st.sampled_from([1, 3, 40]),
    st.sampled_from([np.float32, np.float64]),
    st.lists(
        st.tuples(st.sampled_from([1e-20, 1, 1e15]), st.sampled_from([0, 1e4])),
        min_size=1,
        max_size=3,
    ),
    st.integers(0, 99),
)
def test_labels_are_exact_at_any_mix_of_scales(device, d, dtype, placings, seed):
    rows, centers = near_ties(70, d, 6, seed, dtype)
    X, init = (np.stack([(v + at) * by for by, at in placings]) for v in (rows, centers))
    weights = np.zeros(X.shape[:2])
    X, weights[:, :6] = np.concatenate([init, X[:, 6:]], axis=1), 1  # the centres then stay put
    check(X, batched_kmeans(X, 6, init=init, sample_weight=weights, device=device), weights)


def test_tight_clusters_far_apart_are_told_apart(device):
    X = np.repeat([0, 10_000, 10_001], 30)[None, :, None] + 0.01 * blobs(90, 8, 1, spread=0)
    assert batched_kmeans(X.astype(np.float32), 3, random_state=0, device=device).inertia < 0.1


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.int64, bool])
def test_other_types_and_a_strided_view(device, dtype):
    X = (np.abs(blobs(90, 6)) * 40 - 30).clip(0).astype(dtype).reshape(90, 3, 2).swapaxes(0, 1)
    check(X, batched_kmeans(X, 3, random_state=0, device=device))


def test_more_problems_than_a_launch_has_room_for():
    X = np.random.default_rng(0).normal(size=(70_000, 3, 1))
    result = batched_kmeans(X, 1, device="cpu")
    assert_allclose(result.cluster_centers, X.mean(axis=1, keepdims=True), atol=1e-15)


def test_the_bytes_do_not_depend_on_the_threads():
    X, results = blobs(40_000, 2).reshape(200, 200, 2), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(
                [a.tobytes() for a in batched_kmeans(X, 7, random_state=0, device="cpu")]
            )
    assert results[0] == results[1]


def test_device_arrays_are_answered_on_the_device(cuda):
    result = batched_kmeans(cuda.asarray(blobs(600, 2).reshape(12, 50, 2)), 3, random_state=0)
    assert all(isinstance(part, cuda.ndarray) for part in result)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones((4, 2)), {}, r"shape \(batch, n, d\)"),
        ([], {}, "no problems"),
        ([np.ones((3, 2)), np.ones((3, 1))], {}, r"X\[1\] has 1 columns"),
        ([np.ones((3, 2)), np.ones((1, 2))], {}, r"X\[1\] has n_samples=1"),
        ([np.ones((9, 1)), [[0], [1], [np.nan]]], {}, r"X\[1\] contains NaN in row 2"),
        (np.ones((2, 3, 1)), {"sample_weight": np.ones(4)}, "each of 2 problems"),
        (np.ones((2, 3, 1)), {"sample_weight": [[1, 1, 1], [0, -1, 0]]}, r"weight\[1\] must be"),
        (np.ones((2, 3, 1)), {"init": np.ones((2, 1))}, "init has shape"),
        (np.ones((2, 3, 1)), {"init": "random"}, "init must be"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        batched_kmeans(X, 2, device="cpu", **options)


@pytest.mark.parametrize(("count", "n", "d", "k"), [(6, 2000, 4, 24), (3, 20_000, 16, 100)])
def test_each_problem_ends_within_a_hundredth_of_kmeans(count, n, d, k):
    X = np.stack([make_blobs(n, d, centers=k, random_state=s)[0] for s in range(count)]).astype(
        "f4"
    )
    alone = [KMeans(k, random_state=1, device="cpu").fit(rows).inertia_ for rows in X]
    assert (
        batched_kmeans(X, k, random_state=0, device="cpu").inertia < 1.01 * np.array(alone)
    ).all()


def test_more_effort_lowers_the_inertia_of_small_problems():
    X = np.random.default_rng(0).normal(size=(20, 128, 3))
    fits = (
        batched_kmeans(X, 16, random_state=0, effort=effort, device="cpu")
        for effort in (0.1, 1, 10)
    )
    low, usual, high = (fit.inertia.sum() for fit in fits)
    assert high < 0.995 * usual < 0.99 * low


def test_shared_weights_and_a_problem_with_none(device):
    X, weights = blobs(120, 2).reshape(2, 60, 2), np.linspace(0, 1, 60)
    check(X, batched_kmeans(X, 3, sample_weight=weights, device=device), [weights, weights])
    result = batched_kmeans(X, 3, sample_weight=[weights, 0 * weights], device=device)
    check(X, result, [weights, 0 * weights])
    assert len(set(result.labels[1])) == 3
