"""Each backend against a float64 reference, and each fast path against the plain one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm.backends import protocol
from gpukm.backends.protocol import PROBES, Block
from gpukm.backends.state import HAS_EMPTY, RUNNING, Controls, Groups, Strata
from gpukm.datasets.placement import placed_rows
from gpukm.kmeans import training
from gpukm.kmeans.lloyd import Lloyd, PlainSteps, PlainSums
from gpukm.kmeans.training import Trainer, one_batch, partition, start_from
from tests import reference
from tests.data import blobs

N, K = 240, 6
SHAPES = pytest.mark.parametrize(
    ("d", "problems", "metric"),
    [(3, 1, "euclidean"), (3, 3, "euclidean"), (36, 1, "cosine"), (36, 2, "euclidean")],
)


def stack(d, problems, metric):
    """Rows as stored and as compared, weights with some zeros, and the first rows as centres."""
    X = np.concatenate([blobs(N, d, seed=seed) + seed for seed in range(problems)])
    weights = np.random.default_rng(0).random(len(X)) * (np.arange(len(X)) % 9 != 8)
    seen = X if metric == "euclidean" else reference.unit_rows(X, metric)
    return X, seen, weights, seen.reshape(problems, N, d)[:, :K].reshape(-1, d).copy()


def scores_of(seen, centers):
    """Each row's distances to all centres, infinite for those of other problems."""
    table = reference.squared_distances(seen, centers)
    k = len(centers) * N // len(seen)
    return np.where(
        np.arange(len(seen))[:, None] // N == np.arange(len(centers)) // k, table, np.inf
    )


def test_a_backend_has_few_operations():
    required = [protocol.Backend, Block, protocol.CenterTable]
    assert sum(len(kind.__abstractmethods__) for kind in required) <= 25


@SHAPES
def test_labels_sums_and_draws(device, d, problems, metric):
    X, seen, weights, centers = stack(d, problems, metric)
    table, fractions = scores_of(seen, centers), np.random.default_rng(1).random((problems, 50))
    with placed_rows(X, None, device, metric) as whole:
        rows, to_host = whole.subset(None, weights, problems), whole.backend.to_host
        labels, totals = rows.label(centers)
        sums, errors = to_host(rows.sums(labels, len(centers))), rows.residuals(centers, labels)
        drawn, stands_for = map(to_host, rows.draw(errors, fractions, np.ones((problems, 2))))
        assert_array_equal(to_host(labels), table.argmin(axis=1))
        strata = errors, Strata(70, fractions[0, :30]), np.ones((problems, 2))
        for fast, plain in zip(
            rows.draw_strata(*strata), Block.draw_strata(rows, *strata), strict=True
        ):
            assert_array_equal(to_host(fast), to_host(plain))
    membership = (table.argmin(axis=1) == np.arange(len(centers))[:, None]) * weights
    assert_allclose(sums, membership @ np.column_stack([seen, np.ones(len(X))]), atol=1e-11)
    assert_allclose(totals[:, 0], membership @ table.min(axis=1), atol=1e-11)
    masses = (weights * (table.min(axis=1) + 1) + (weights > 0)).reshape(problems, N)
    below = masses.cumsum(axis=1)[:, None] <= (fractions * masses.sum(axis=1)[:, None])[..., None]
    assert_array_equal(drawn, (below.sum(axis=2) + N * np.arange(problems)[:, None]).ravel())
    chances = 50 * (masses / masses.sum(axis=1, keepdims=True)).take(drawn)
    assert_allclose(stands_for, weights[drawn] / chances)


@SHAPES
@pytest.mark.parametrize("relaxation", [1, 1.6])
def test_lloyd_steps(device, d, problems, metric, relaxation):
    X, _, weights, centers = stack(d, problems, metric)
    centers[-1] = -centers[0] * (1 if metric == "cosine" else 50)  # an empty cluster, if Euclidean
    limits, none = np.arange(problems) + 5, np.full(problems, np.inf)
    with placed_rows(X, None, device, metric) as whole:
        rows, to_host = whole.subset(None, weights, problems), whole.backend.to_host
        controls = Controls(limits, np.zeros(problems), 1e-3, relaxation, rows.scatter, none)
        lloyd, has_refilled = Lloyd(rows), False
        both = lloyd.steps(centers, controls), PlainSteps(rows, centers, controls, PlainSums(rows))
        while True:
            fast, plain = (steps.advance(1) for steps in both)
            if HAS_EMPTY in plain.states:
                assert_array_equal(fast.states, plain.states)
                has_empty, has_refilled = plain.states == HAS_EMPTY, True
                fast, plain = (steps.resume(lloyd.refilled(steps, has_empty)) for steps in both)
            for ours, theirs in zip(fast, plain, strict=True):
                assert_allclose(ours, theirs, rtol=1e-6)
            assert_allclose(to_host(both[0].centers), both[1].centers, atol=1e-6)
            if RUNNING not in plain.states:
                break
        final = to_host(both[0].centers)
        assert_array_equal(to_host(both[0].label(final)[0]), to_host(rows.nearest(final)))
    assert has_refilled or metric == "cosine"


@SHAPES
def test_lowering_d2(device, d, problems, metric):
    X, seen, _, _ = stack(d, problems, metric)
    seeds = N * np.arange(problems)[:, None] + np.arange(K)
    with placed_rows(X, None, device, metric) as whole:
        rows = whole.subset(None, None, problems)
        for lowered in (type(rows).lowered, Block.lowered):
            found = rows.backend.to_host(
                lowered(rows, lowered(rows, None, seeds[:, :2]), seeds[:, 2:])
            )
            assert_allclose(found, scores_of(seen, seen[seeds.ravel()]).min(axis=1), 2**-7, 1e-20)


@SHAPES
@pytest.mark.parametrize("error", [0, 1e9], ids=["precise", "fast"])
def test_training_steps(device, d, problems, metric, error):
    X, seen, weights, centers = stack(d, problems, metric)
    with placed_rows(X, None, device, metric) as whole:
        rows, to_host = whole.subset(None, weights, problems), whole.backend.to_host
        start = start_from(rows, centers, np.full(problems, error), 1)
        batches = partition(rows, 7, K, np.random.default_rng(0))  # the last stretch is padded
        trainer, plain = Trainer(rows, start, batches), rows.backend.center_table(rows, start)
        for step in range(7):
            before, (_, once, twice) = to_host(plain.centers).copy(), to_host(plain.tallies).T
            scores = scores_of(seen, before) * once**2 / (once**2 + twice)
            trainer.step(step, 0.8)
            index, labels, kept = map(to_host, trainer.slot(step))
            index, labels, kept = (part[kept[:, 2] > 0] for part in (index, labels, kept))
            lowest = np.sort(scores[index])[:, :2]
            tolerance = 2e-3 * lowest.max()
            assert_allclose(scores[index, labels], lowest[:, 0], atol=tolerance)
            assert_allclose(kept[:, 1], np.diff(lowest)[:, 0] * weights[index], atol=tolerance)
            membership = (labels == np.arange(len(centers))[:, None]) * weights[index]
            sums = membership @ np.column_stack([seen[index], np.ones(len(index))])
            plain.blend(sums, np.count_nonzero(membership, axis=1), 0.8)
            assert_allclose(to_host(trainer.table.centers), to_host(plain.centers), atol=1e-5)
            assert_allclose(to_host(trainer.table.tallies), to_host(plain.tallies), rtol=1e-5)
        usage = trainer.usage()
    assert_allclose(usage.weight.sum(axis=1), weights.reshape(problems, N).sum(axis=1))


@pytest.mark.parametrize("memory_limit", [None, "1GB"], ids=["resident", "streamed"])
def test_a_record_that_is_a_sample(device, monkeypatch, memory_limit):
    X, rng, found = blobs(1500, 3, dtype=float), np.random.default_rng(0), []
    weights = rng.random(len(X)) * (np.arange(len(X)) % 9 != 8)
    X[77] += 99  # so that its chance is capped
    monkeypatch.setattr(training, "record_room", lambda *ignored: 200)
    with placed_rows(
        X, weights, device, "euclidean", memory_limit, must_stream=bool(memory_limit)
    ) as rows:
        start, batches = start_from(rows, X[:K], np.zeros(1), 1), partition(rows, 2, K, rng)
        for is_fast in (True, False):
            trainer = Trainer(rows, start, batches)
            if not is_fast:
                trainer.table.thin = lambda *ignored: False
            for step in range(3):
                trainer.step(step, 0.8)
            found.append(rows.backend.fetch(*trainer.record))
    for fast, plain in zip(*found, strict=True):
        assert_allclose(fast, plain, rtol=1e-12)
    index, labels, scores = found[0]
    assert 77 in index and labels[-1] == K
    assert scores[:, 2].sum() == pytest.approx(weights.sum(), rel=0.1)


def test_the_two_level_search_takes_the_nearest_groups(device):
    X, rng = blobs(200, 36, groups=1), np.random.default_rng(0)
    centers, count = blobs(120, 36, groups=1, seed=1), 3 * PROBES - 2
    groups = Groups(centers[:count].astype(float), rng.permutation(120).astype(np.int32) % count)
    best = reference.squared_distances(X, groups.centroids).argsort(axis=1)[:, :PROBES]
    is_searched = (best[:, :, None] == groups.labels).any(axis=1)
    expected = np.where(is_searched, reference.squared_distances(X, centers), np.inf).argmin(axis=1)
    with placed_rows(X, None, device) as rows:
        trainer = Trainer(rows, start_from(rows, centers, np.full(1, 1e9), 0), one_batch(rows))
        trainer.table.groups = groups
        trainer.step(0, None)
        labels = rows.backend.to_host(trainer.record.labels)
    assert (labels == expected).mean() > 0.97 > (labels == reference.labels(X, centers)).mean()


@pytest.mark.parametrize("size", [40, 400], ids=["every row", "sampled"])
def test_weighing_and_making_a_move(device, size):
    rng, sides = np.random.default_rng(0), np.array([[1e3, 0, 0], [1e3, 9, 0]])
    X = np.vstack([sides.repeat([size * 3 // 4, size // 4], axis=0), np.zeros((9, 3))])
    X += rng.normal(scale=1e-3, size=X.shape)
    centers = np.array([X[:size].mean(axis=0), [0, 0, 0], [0, 0, 1], [0, 50, 0]])
    with placed_rows(X, None, device) as rows:
        trainer = Trainer(rows, start_from(rows, centers, np.zeros(1), 0, 8.0), one_batch(rows))
        trainer.step(0, None)
        table, victims = trainer.table, np.array([[2, 3, 1]])
        found = table.weigh_moves(
            rows, trainer.record, np.array([0]), victims, np.full((1, 3), 2.0), rng
        )
        table.restart(found.halves, np.array([[0, 0, 3]]), trainer.record)
        moved, masses = (
            rows.backend.to_host(part)[[0, 3]] for part in (table.centers, table.tallies)
        )
        assert trainer.usage().weight.tolist() == [[0, 9, 0, 0]]
    assert found.is_redundant.tolist() == [[False, False, True]]
    assert found.gains == pytest.approx(size * 81 * 3 / 16, rel=0.05)
    order = moved[:, 1].argsort()
    assert_allclose(moved[order], sides, atol=0.01)
    assert_allclose(masses[order, 0], [6, 2], rtol=0.05)
