"""The default fit: quality, limits and progress."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster

from gpukm import KMeans, kmeans_plusplus
from gpukm.backends.numpy.dense import DenseTiles
from gpukm.datasets.placement import placed_rows
from gpukm.kmeans.sampling import coreset
from gpukm.kmeans.training import Trainer, one_batch, partition, start_from
from tests import reference
from tests.data import blobs
from tests.helpers import awkward, finds_every_group, grid_of_groups, tune


@pytest.mark.parametrize("d", [2, 36])
def test_relocation_repairs_random_seeds(device, stage, d):
    X, means = grid_of_groups(5, 60, d)  # sorted by cluster, too
    settings = {"init": "random", "n_init": 1, "random_state": 0}
    assert not finds_every_group(
        KMeans(25, algorithm="lloyd", device="cpu", **settings).fit(X), means
    )
    assert finds_every_group(KMeans(25, device=device, **settings).fit(X), means)


@pytest.mark.parametrize("seed", range(5))
def test_every_group_of_a_hundred_is_found(seed):
    X, means = grid_of_groups(10, 100)
    assert finds_every_group(KMeans(100, random_state=seed, device="cpu").fit(X), means)


def test_a_small_problem_ends_at_a_fixed_point(device):
    X = blobs(600, 3, dtype=np.float64)
    centers = KMeans(12, random_state=0, device=device).fit(X).cluster_centers_
    assert_allclose(reference.lloyd(X, centers, 1), centers, atol=1e-12)


@pytest.mark.parametrize(
    "kind",
    ["plain", "duplicates", "heavy tails", "tiny far clusters", "uneven weights", "periodic"],
)
def test_no_worse_than_scikit_learn(kind):
    X, weights = awkward(kind)
    ours = KMeans(40, random_state=0, device="cpu").fit(X, sample_weight=weights)
    theirs = cluster.KMeans(40, random_state=0).fit(X, sample_weight=weights).cluster_centers_
    assert ours.inertia_ <= 1.002 * reference.inertia(
        X, theirs, 1.0 if weights is None else weights
    )


def test_the_two_level_search_loses_little(device, monkeypatch):
    X = blobs(1000, 36, groups=100)
    tune(monkeypatch, cheap_work=0, affordable_work=0)
    flat = KMeans(100, random_state=0, device="cpu").fit(X)
    tune(monkeypatch, two_level_clusters=100, group_size=5)
    grouped = KMeans(100, random_state=0, device=device).fit(X)
    assert flat.inertia_ != grouped.inertia_ < 1.03 * flat.inertia_
    assert_array_equal(grouped.labels_, reference.labels(X, grouped.cluster_centers_))


def test_more_effort_lowers_the_inertia():
    X = blobs(20_000, 64, groups=1000)
    fits = [
        KMeans(300, effort=effort, random_state=0, device="cpu").fit(X) for effort in (0.1, 0.3, 1)
    ]
    assert fits[0].inertia_ > fits[1].inertia_ > fits[2].inertia_
    assert fits[0].n_iter_ < fits[1].n_iter_ < fits[2].n_iter_


@pytest.mark.parametrize("n", [500, 30_000])
@pytest.mark.parametrize("max_iter", [1, 2, 7])
def test_max_iter_bounds_the_passes(stage, n, max_iter):
    X = blobs(n, 5)
    model = KMeans(20, max_iter=max_iter, random_state=0, device="cpu").fit(X)
    assert [entry.number for entry in model.history_] == list(range(1, model.n_iter_ + 1))
    assert 1 <= model.n_iter_ <= max_iter
    assert_array_equal(model.labels_, reference.labels(X, model.cluster_centers_))


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_a_callback_sees_each_pass_and_can_stop_the_fit(device, stage, algorithm):
    X, seen = blobs(800, 3), []
    model = KMeans(15, algorithm=algorithm, n_init=3, random_state=0, device=device)
    model.set_params(callback=lambda entry: seen.append(entry) or entry.number == 2).fit(X)
    assert seen == model.history_ and model.n_iter_ == 2
    assert seen[-1].inertia == pytest.approx(model.inertia_, rel=0.3)
    assert_array_equal(model.labels_, reference.labels(X, model.cluster_centers_))


def test_lloyds_history_falls_to_the_final_inertia(device):
    X, weights = blobs(500, 3) + 100, np.linspace(0, 2, 500)
    model = KMeans(6, init=X[:6], tol=0, device=device).fit(X, sample_weight=weights)
    inertias = [entry.inertia for entry in model.history_]
    assert inertias == sorted(inertias, reverse=True)
    assert inertias[-1] == pytest.approx(model.inertia_, rel=1e-9)


def test_verbose_shows_progress(capsys):
    KMeans(5, verbose=1).fit(blobs(300, 3))
    assert "passes" in capsys.readouterr().err


@pytest.mark.parametrize("distance", [1e3, 1e15])
def test_a_far_centre_takes_no_rows_in_training(device, distance):
    X = blobs(300, 36)
    with placed_rows(X, None, device) as rows:
        start = start_from(rows, np.vstack([X[:3], X[:1] + distance]), np.full(1, 1e9), 1)
        trainer = Trainer(rows, start, one_batch(rows))
        trainer.step(0, None)
        assert trainer.usage().weight[0].tolist() == [*np.bincount(reference.labels(X, X[:3])), 0]


def test_a_training_step_never_waits_for_the_host(emulate):
    card, X, rng = emulate(), blobs(600, 36), np.random.default_rng(0)
    with placed_rows(X, None, "cuda") as rows:
        trainer = Trainer(
            rows, start_from(rows, X[:20], np.full(1, 1e9), 1), partition(rows, 4, 20, rng)
        )
        trainer.step(0, 0.5)
        card.counts.clear()
        trainer.step(1, 0.5)
        assert card.counts["waits"] == card.counts["uploads"] == 0
        assert card.counts["score_batch_tensor"] == 1 and card.counts["launches"] <= 11


@pytest.mark.parametrize(
    "options", [{"init": "k-means||"}, {"init_size": 200}, {"recenter_seeds": True}], ids=str
)
def test_other_ways_to_seed(device, options):
    X, means = grid_of_groups(3, 100)
    model = KMeans(9, algorithm="lloyd", max_iter=1, random_state=0, device=device, **options)
    assert finds_every_group(model.fit(X * 1), means)


def test_sampled_and_recentred_seeds():
    X = blobs(5000, 3, dtype=np.float64)
    centers, indices = kmeans_plusplus(X, 9, sample_size=300, random_state=0)
    assert_array_equal(centers, X[indices])
    moved, indices = kmeans_plusplus(X, 9, recenter=True, random_state=0)
    assert_allclose(moved, reference.lloyd(X, X[indices], 1))


@pytest.mark.parametrize("heavy", [0, 3])
def test_a_coreset_keeps_far_rows_and_the_total_weight(heavy):
    X, weights = blobs(50_000, 3), np.ones(50_000)
    X[-1], weights[:heavy] = 1e3, 1e9
    with placed_rows(X, weights, "cpu") as rows:
        sample, numbers = coreset(rows, 2000, 10, np.random.default_rng(0))
    labels = KMeans(10, random_state=0, device="cpu").fit(X, sample_weight=weights).labels_
    assert (labels == labels[-1]).sum() == 1 and (heavy or numbers[-1] == len(X) - 1)
    assert 600 <= len(set(numbers)) <= len(numbers) == 2000
    assert sample.weights[numbers >= heavy].sum() == pytest.approx(len(X), rel=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_training_finds_every_tiny_far_cluster(monkeypatch, seed):
    tune(monkeypatch, cheap_work=0, affordable_work=0)
    X = awkward("tiny far clusters")[0]
    assert KMeans(40, random_state=seed, device="cpu").fit(X).inertia_ < 1.01 * X.size


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_copies_of_a_centre_are_not_each_measured(monkeypatch, algorithm):
    X, pairs, measure = np.ones((4000, 30), np.float32), [], DenseTiles.pair_distances
    X[:400] = np.tile(blobs(20, 30), (20, 1))

    def counted(tiles, index, centers, labels, exact=False):
        pairs.append(len(labels))
        return measure(tiles, index, centers, labels, exact)

    monkeypatch.setattr(DenseTiles, "pair_distances", counted)
    assert KMeans(300, algorithm=algorithm, random_state=0, device="cpu").fit(X).inertia_ == 0
    assert sum(pairs) < 30 * len(X)


def test_heavy_tails_end_alike_whatever_the_seed():
    X = np.random.default_rng(0).standard_cauchy((60_000, 4))
    inertias = [KMeans(50, random_state=seed, device="cpu").fit(X).inertia_ for seed in (0, 1, 7)]
    assert max(inertias) < 1.05 * min(inertias)


@pytest.mark.parametrize("count", [1, 2, 12, 24, 57])
def test_a_pass_has_every_row_once_and_neighbours_far_apart_in_time(count):
    with placed_rows(blobs(1000, 2), None, "cpu") as rows:
        batches = partition(rows, count, 3, np.random.default_rng(0))
        trainer = Trainer(rows, start_from(rows, blobs(3, 2), np.ones(1), 1), batches)
        for step in range(count):
            trainer.step(step, 0.9)
    entries = np.flatnonzero(trainer.record.scores[:, 2])
    assert sorted(trainer.record.rows[entries]) == list(range(1000))
    steps = (entries // batches.size)[trainer.record.rows[entries].argsort()]
    assert count < 12 or np.median(np.abs(np.diff(steps))) >= count // 5
