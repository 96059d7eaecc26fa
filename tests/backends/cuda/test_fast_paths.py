"""What only large problems reach on a card, at small sizes, against plain versions."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans, batched_kmeans
from gpukm.backends.cuda import lloyd, plan, runtime, seeding, sums, training, transfers
from gpukm.backends.select import choose_backend
from gpukm.backends.state import Strata
from gpukm.datasets.placement import placed_rows
from gpukm.kmeans import groups, relocation
from gpukm.kmeans.seeding import PlainSeeds
from gpukm.kmeans.training import Trainer, one_batch, partition, start_from
from tests import reference
from tests.data import blobs, near_ties
from tests.helpers import tune


def test_a_sort_in_two_passes_is_stable_and_drops_negative_labels(cuda, monkeypatch):
    monkeypatch.setattr(sums, "ONE_PASS_ENTRIES", 0)
    labels, card = (
        np.random.default_rng(0).integers(-99, 1500, 3000),
        choose_backend("cuda").backend,
    )
    with card.active():
        found = sums.sort_by_label(card.runtime, card.runtime.upload(labels, "i4"), 1500, None)
        runtime.run(found.launches)
        order, starts = card.fetch(found.order, found.starts)
    expected = labels.argsort(stable=True)[(labels < 0).sum() :]
    assert_array_equal(order[: starts[-1]], expected)
    assert_array_equal(starts, labels[expected].searchsorted(np.arange(1501)))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (3e4, 1), (0, 1e30), (0, 1e-30)])
def test_moments_in_pairs_of_floats_are_as_good_as_float64(cuda, offset, scale):
    X = (blobs(900, 36, dtype=float) * scale + offset).astype(np.float32)
    with placed_rows(X, None, "cuda") as rows:
        found = rows.moments()
    assert_allclose(found.mean, X.mean(axis=0, dtype=float), rtol=1e-15, atol=1e-13 * scale)
    assert_allclose(found.variance, X.astype(float).var(axis=0).mean(), rtol=1e-12)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("spread", [1, 1e-3, 1e-5])
def test_so_are_those_of_unit_rows(cuda, metric, spread):
    X = np.float32(np.arange(36) % 5 + spread * blobs(300, 36))
    X[5::7] *= np.float32(1e-30)
    X[6::7] *= np.float32(1e30)
    X[3::7] += 1e3 * (spread == 1)
    with placed_rows(X, None, "cuda", metric) as rows:
        found = rows.moments()
    seen = reference.unit_rows(X, metric)
    assert_allclose(found.mean, seen.mean(axis=0), rtol=0, atol=1e-13)
    assert_allclose(found.variance, seen.var(axis=0).mean(), rtol=1e-11)
    assert_allclose(found.extent, abs(seen - seen.mean(axis=0)).max(), rtol=1e-5)


def test_rows_at_an_odd_address(cuda):
    X = blobs(50, 36)
    shifted = cuda.asarray(np.append(np.float32(0), X))[1:].reshape(X.shape)
    model = KMeans(4, init=X[:4], max_iter=2).fit(shifted)
    assert_array_equal(model.labels_, reference.labels(X, model.cluster_centers_))


@pytest.mark.parametrize("outlier", [0, 1e14], ids=["plain", "a huge row leaves"])
def test_sums_from_changed_rows_replayed_as_a_graph(cuda, monkeypatch, outlier):
    monkeypatch.setattr(lloyd, "RUNNING_SUM_VALUES", 0)
    monkeypatch.setattr(threading, "enumerate", list)
    X = blobs(300, 36, groups=1)
    start = X[:5].copy()
    if outlier:  # row 9 starts among ordinary rows, and then joins the last centre
        X[7:10, 0], start[4, 0] = (0.9 * outlier, 1.1 * outlier, 0.2 * outlier), outlier
        start[3], start[3, 0] = start[4], 0.5 * outlier
        X[6, 0] = 0.3 * outlier
    ours, plain = (
        KMeans(5, init=start, max_iter=10, tol=0, device=device).fit(X)
        for device in ("cuda", "cpu")
    )
    assert_allclose(ours.cluster_centers_, plain.cluster_centers_, rtol=1e-6, atol=1e-6)
    assert ours.n_iter_ == plain.n_iter_


def test_a_graph_is_captured_only_with_no_other_thread_about(emulate, monkeypatch):
    card, X, found = emulate(), blobs(200, 2, groups=1), []
    for threads in ([threading.Thread()], []):
        monkeypatch.setattr(threading, "enumerate", threads.copy)
        model = KMeans(9, init=X[:9], max_iter=10, tol=0).fit(X)
        found.append((card.counts["graphs"], model.cluster_centers_.tobytes()))
    assert found == [(0, found[0][1]), (9, found[0][1])]


def test_a_sum_that_a_huge_row_has_left_is_flagged(cuda):
    X = blobs(20, 36)
    X[3] *= 1e9
    with placed_rows(X, None, "cuda") as rows:
        card, flags = rows.runtime, []
        labels, queue = card.upload(np.arange(20) % 2, "i4"), sums.Queue(None, card.upload([0]))
        running = sums.RunningSums(rows.matrix, labels, 2, queue)
        for moved in (None, 5, 3):
            labels.set((np.arange(20, dtype="i4") % 2) * (np.arange(20) != moved))
            runtime.run(running.launches)
            flags += queue.found_empty.get().tolist()
    assert flags == [0, 0, 1]


@pytest.mark.parametrize(("trials", "count"), [(1, 700), (3, 40), (20, 70)])
def test_queued_rounds_of_seeding(cuda, trials, count):
    X, rng, found = blobs(400, 2, dtype=float), np.random.default_rng(0), []
    weights, firsts = rng.random(400) * (np.arange(400) % 7 > 0), rng.random((2, 1))
    rounds = [(rng.random((2, 2, count)), Strata(90, rng.random(40))) for _ in range(2)]
    for device in ("cuda", "cpu"):
        with placed_rows(X, None, device) as whole:
            rows = whole.subset(None, weights, 2)
            seeds = rows.seed_queue(firsts, 170) or PlainSeeds(rows, firsts, 170)
            for randoms, strata in rounds[: 1 + (trials > 1)]:
                seeds.add_round(randoms, strata if trials > 1 else None, count // trials, trials)
            found.append([own[:size].tolist() for own, size in zip(*seeds.found(), strict=True)])
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("metric", "judges"), [("euclidean", 90), ("euclidean", 0), ("cosine", 90)]
)
def test_greedy_rounds_on_tensor_cores_choose_as_the_rule_says(
    emulate, monkeypatch, metric, judges
):
    """Rounds of one shape share their launches. Some rows differ by less than fp16 can show."""
    card, rng, X = emulate(), np.random.default_rng(0), blobs(150, 40)
    monkeypatch.setattr(seeding, "FILTERED_SEEDS", 0)
    X[100:] = X[0] + np.float32(1e-4) * X[100:]
    seen, weights = X if metric == "euclidean" else reference.unit_rows(X, metric), rng.random(150)
    weights[100:] *= 1e8
    table, chosen = reference.squared_distances(seen, seen), [0]
    with placed_rows(X, weights, "cuda", metric) as rows:
        queue = rows.seed_queue(np.zeros((1, 1)), 99)
        for _ in range(3):
            randoms, strata = (
                rng.random((2, 1, 30)),
                Strata(judges, rng.random(40)) if judges else None,
            )
            queue.add_round(randoms, strata, 10, 3)
            chosen += greedy_round(table, weights, chosen, *randoms[:, 0], strata)
        seeds, (count,) = queue.found()
    assert seeds[0, :count].tolist() == chosen and card.counts["measure_closer"] == 3
    assert 3 < sum(own >= 100 for own in chosen) < count - 3


def greedy_round(table, weights, seeds, fractions, uniforms, strata):
    """The best of every 3 accepted proposals, as `Block.choose_seeds` describes."""
    nearest, fresh, accepted = table[seeds].min(axis=0), [], []
    stale, masses, judged = nearest, (weights * nearest).cumsum(), weights
    if strata:
        drawn = masses.searchsorted(strata.fractions[0] * masses[-1], "right")
        judged = np.bincount(drawn, masses[-1] / strata.count / nearest[drawn], len(table))

    def gain(row):
        counted = np.where(np.arange(len(table)) == row, weights, judged)
        return counted @ np.maximum(nearest - table[row], 0)

    for row, uniform in zip(
        masses.searchsorted(fractions * masses[-1], "right"), uniforms, strict=True
    ):
        accepted += [int(row)] * bool(nearest[row] > uniform * stale[row])
        if len(accepted) == 3:
            fresh.append(max(accepted, key=gain))
            nearest, accepted = np.minimum(nearest, table[fresh[-1]]), []
    return fresh


def test_a_cluster_with_more_rows_than_its_list(cuda):
    X = blobs(400, 36, groups=1)
    centers = np.vstack([X.mean(axis=0), X[:11] * 2.5])
    with placed_rows(X, None, "cuda") as rows:
        trainer = Trainer(rows, start_from(rows, centers, np.zeros(1), 0), one_batch(rows))
        trainer.step(0, 0)
        labels, moved = rows.backend.fetch(trainer.record.labels, trainer.table.centers)
    assert (labels == 0).sum() > 256
    assert_allclose(moved[0], X[labels == 0].mean(axis=0, dtype=float), atol=1e-13)


@pytest.mark.parametrize(
    ("d", "problems", "metric", "sharers"),
    [(3, 2, "euclidean", 2), (36, 1, "cosine", 99), (300, 1, "euclidean", 99)],
)
def test_a_batch_with_many_rows_a_cluster(emulate, monkeypatch, d, problems, metric, sharers):
    """Cluster 0 overflows its lists, 1 is missing from some segments, and 3 gets nothing."""
    card, n, rng = emulate(), 700, np.random.default_rng(0)
    monkeypatch.setattr(training, "MOST_SHARERS", sharers)
    places = rng.normal(size=(4, d))
    kinds = np.select([np.arange(n) % 9 == 0, np.arange(n) > 650], [2, 1])
    X = np.float32(np.tile(places[kinds], (problems, 1)) + rng.normal(0, 0.01, (problems * n, d)))
    seen, centers = (
        own if metric == "euclidean" else reference.unit_rows(own, metric)
        for own in (X, np.tile(places, (problems, 1)))
    )
    weights = rng.random(len(X)) * (np.arange(len(X)) % 50 > 0)
    labels = (kinds + 4 * np.arange(problems)[:, None]).ravel()
    membership = (labels == np.arange(len(centers))[:, None]) * weights
    with placed_rows(X, None, "cuda", metric) as whole:
        rows, found = whole.subset(None, weights, problems), []
        for _ in range(2):
            start = start_from(rows, centers, np.full(problems, 1e9), 0, 10.0)
            trainer = Trainer(rows, start, one_batch(rows))
            trainer.step(0, 0.5)
            card.counts.clear()
            trainer.step(1, 0.5)
            assert card.counts["launches"] == 4
            found.append(rows.backend.fetch(trainer.table.centers, trainer.table.tallies))
    means = (2.5 * centers + 1.5 * membership @ seen) / (2.5 + 1.5 * membership.sum(1))[:, None]
    expected = means if metric == "euclidean" else reference.unit_rows(means, metric)
    assert_allclose(found[0][0], expected, atol=1e-12)
    assert_allclose(found[0][1][:, 1], 0.25 + 1.5 * np.count_nonzero(membership, axis=1))
    assert found[0][0].tobytes() == found[1][0].tobytes()


def test_the_shortlist_of_moves(cuda):
    X, rng = blobs(600, 3, dtype=float), np.random.default_rng(0)
    costs, values = rng.random((2, 2, 40))
    costs[:, ::9] = np.inf
    priced = relocation.stakes(costs, values, np.array([5, 2]), values < 0.5)
    centers = X[::5][20:100] * np.where(np.arange(80) % 20 == 1, 99, 1)[:, None]  # some get no rows
    with placed_rows(X, None, "cuda") as whole:
        rows = whole.subset(None, None, 2)
        trainer = Trainer(rows, start_from(rows, centers, np.zeros(2), 0), one_batch(rows))
        trainer.step(0, None)
        fast, plain = (
            way(trainer, priced, np.random.default_rng(1))
            for way in (relocation.shortlist, relocation.plain_shortlist)
        )
    is_donor = fast.donors >= 0
    by_slot = (own[is_donor] for own in (*fast[5:7], *fast.prospects[:2]))
    found = *fast[:4], is_donor.reshape(2, -1), *by_slot, fast.prospects.is_redundant
    for ours, theirs in zip(found, plain[:7] + plain.prospects[:3], strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)
    assert 10 < is_donor.sum() < len(is_donor)
    ours, theirs = (relocation.plan_moves(own, priced) for own in (fast, plain))
    for index in range(1, 5):
        assert_allclose(ours[index], theirs[index], rtol=1e-12)


def test_groups_that_stay_on_the_card(cuda, monkeypatch):
    tune(monkeypatch, two_level_clusters=0, group_size=6)
    X, found = blobs(240, 12, groups=1), []
    for is_fast in (True, False):
        with placed_rows(X, None, "cuda") as rows:
            rng, start = np.random.default_rng(0), start_from(rows, X[:72], np.full(1, 1e9), 1)
            trainer = Trainer(rows, start, partition(rows, 2, 72, rng))
            trainer.table.groups = groups.Groups(X[:12].astype(float), np.zeros(72, np.int32))
            if not is_fast:
                trainer.table.regroup = lambda *ignored: False
            groups.regroup(trainer, rng)
            for step in range(3):
                trainer.step(step, 0.9)
            found.append(rows.backend.fetch(*trainer.table.groups, trainer.table.centers))
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)


def test_a_block_a_problem_fits_as_well_as_the_host_s_search(cuda, monkeypatch):
    X = np.stack([blobs(128, 2, 12, spread=8, seed=seed) for seed in range(6)])
    on_chip, plain = (batched_kmeans(X, 12, random_state=0, device=own) for own in ("cuda", "cpu"))
    assert on_chip.inertia.sum() < 1.02 * plain.inertia.sum()
    monkeypatch.setattr(plan, "chip_plan", lambda *ignored: None)
    stacked = batched_kmeans(X[:2, :40], 3, random_state=0, device="cuda")
    assert_array_equal(stacked.labels[1], reference.labels(X[1, :40], stacked.cluster_centers[1]))


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_few_rows_get_exact_labels_from_centres_that_may_change(cuda, monkeypatch, scale):
    monkeypatch.setattr(plan, "FEW_ROWS", 1000)
    X, centers = (part * np.float32(scale) for part in near_ties(40, 36, 20))
    model = KMeans.from_centers(centers)
    for _ in range(2):
        assert_array_equal(model.predict(X), reference.labels(X, model.cluster_centers_))
        model.cluster_centers_[-1] = X[0]
    X[7, 3] = np.nan
    with pytest.raises(ValueError, match="NaN in row 7, column 3"):
        model.predict(X)


def test_uploads_in_pieces_reuse_their_pinned_memory(emulate, monkeypatch):
    card = emulate()
    monkeypatch.setattr(runtime, "THREADED_BYTES", 2048)
    monkeypatch.setattr(transfers, "PIECE_BYTES", 1024)
    backend, host = choose_backend("cuda").backend, blobs(700, 10)
    with backend.active():
        for values in (host, host[::2, ::-1], host.reshape(2, 350, 10), host.astype(">f4")):
            assert_array_equal(backend.runtime.upload(values, np.float64).get(), values)
    assert card.counts["pinned"] <= 2 * 1024 * transfers.MOST_THREADS < card.counts["uploaded"] / 4


def test_a_streamed_fit_in_pieces_is_the_resident_one(cuda, monkeypatch, tmp_path):
    tune(
        monkeypatch, cheap_work=0, affordable_work=0, light_row=0, fewest_batches=4, most_batches=4
    )
    tune(monkeypatch, two_level_clusters=0, group_size=3, usual_passes=2, extra_passes=0)
    monkeypatch.setattr(transfers, "PIECE_BYTES", 500)
    X = blobs(402, 12, groups=1)
    resident, streamed = (
        KMeans(30, random_state=0, checkpoint=path).fit(X) for path in (None, tmp_path / "fit.npz")
    )
    assert streamed.streamed_
    assert_array_equal(resident.cluster_centers_, streamed.cluster_centers_)
