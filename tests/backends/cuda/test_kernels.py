"""The portable filter, the packing and the re-check, and the launcher."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukm import KMeans
from gpukm.backends.cuda import plan
from gpukm.backends.cuda.check import tensor_filter
from gpukm.backends.metric import KMEANS_METRICS
from gpukm.backends.state import Controls
from gpukm.datasets.placement import placed_rows
from tests import reference
from tests.backends.cuda.filtering import check_the_filter, search
from tests.data import blobs, near_ties
from tests.emulator import CARDS


def test_the_filter_decides_most_rows(cuda):
    check_the_filter()


@pytest.mark.parametrize(("capability", "d"), [(75, 20), (75, 200), (89, 96), (89, 400)])
def test_the_plans_for_cards_with_less_shared_memory(emulate, capability, d):
    emulate(capability)
    check_the_filter(d)


def test_a_default_fit_on_turing_trains_on_tensor_cores(emulate, stage):
    card, X = emulate(75), blobs(400, 40)
    model = KMeans(12, metric="cosine", effort=0.2, random_state=0).fit(X)
    assert_array_equal(model.labels_, model.set_params(device="cpu").predict(X))
    assert card.counts["nearest_tensor"] and not card.counts["nearest_tiled"]


@pytest.mark.parametrize(
    ("d", "k"), [(3, 7), (3, 400), (40, 300)], ids=["fused", "tiled", "tensor"]
)
def test_several_problems_share_launches(cuda, d, k):
    problems = [near_ties(150, d, k, seed) for seed in range(3)]
    X, centers = (np.concatenate(parts) for parts in zip(*problems, strict=True))
    expected = np.concatenate([reference.labels(*own) + k * p for p, own in enumerate(problems)])
    assert_array_equal(search(X, centers, 3).labels, expected)


@pytest.mark.parametrize("merge_bytes", [1, plan.MERGE_BYTES], ids=["a tile at a time", "at once"])
def test_blocks_share_out_the_centres(emulate, monkeypatch, merge_bytes):
    card = emulate(processors=16)
    monkeypatch.setattr(plan, "MERGE_BYTES", merge_bytes)
    check_the_filter(40, 900)
    assert card.counts["nearest_tensor"] == 2 * (3 if merge_bytes == 1 else 1)


def test_sharing_out_the_centres_changes_no_fit(emulate, monkeypatch):
    monkeypatch.setattr(plan, "LEAST_RANGE_TILES", 1)
    X, fits = blobs(600, 36, groups=100), []
    for processors in (1, 16):
        emulate(processors=processors)
        fits.append(KMeans(140, init=X[:140], max_iter=4).fit(X).labels_)
    assert_array_equal(*fits)


@pytest.mark.parametrize("d", [768, 1024, 1536, 4096])
def test_the_streamed_rows_in_use_fit_half_of_l2(d):
    limits = plan.Limits(90, 132, CARDS[90], 50 * 2**20)
    tiles = plan.tensor_plan(d, limits)
    ranges = plan.center_ranges(tiles, 10**6, 4096, limits)
    assert 12 * 2**20 < 132 * tiles.threads * 2 * d / ranges <= 25 * 2**20


@pytest.mark.parametrize("d", [3, 70, 4200], ids=["direct", "packed", "too wide to pack"])
def test_rows_with_many_candidates_in_one_bucket(cuda, d):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(2200 if d < 100 else 264, d))
    centers[8::16] = centers[0:-8:16] + 1e-9 * rng.normal(size=centers[8::16].shape)
    centers[-8] = centers[0]
    X = centers[: 16 * 12 : 16] + 1e-6 * rng.normal(size=(12, d))
    X[0] = centers[0]
    found = search(np.tile(X, (2, 1)), centers)
    assert_array_equal(found.labels[:12], reference.labels(X, centers))
    assert d == 3 or found.ambiguous == 24


@settings(max_examples=25)
@given(
    seed=st.integers(0, 99),
    d=st.sampled_from([33, 64, 75]),
    metric=st.sampled_from(KMEANS_METRICS),
    offset=st.sampled_from([0, 3, 1e3, 1e6]),
    scale=st.sampled_from([1e-40, 1e-20, 1e-3, 1, 1e15, 1e30]),
)
def test_packing_in_float32_keeps_its_bounds(cuda, seed, d, metric, offset, scale):
    X = (scale * (offset + np.random.default_rng(seed).normal(size=(40, d)))).astype(np.float32)
    matrix = search(X, np.ones((1, d)), metric=metric).matrix
    tensor = tensor_filter(matrix)
    values, biases, error_bounds = (np.float64(part.get()) for part in matrix.packed)
    seen = np.float64(X) - metric.subtracts_mean * X.mean(axis=1, keepdims=True, dtype=float)
    seen /= np.linalg.norm(seen, axis=1, keepdims=True) if metric.is_unit else 1
    true = (seen - tensor.origin.get()[:d]) * tensor.scale
    lengths, residuals = (true**2).sum(axis=1), ((true - values[:, :d]) ** 2).sum(axis=1)
    needed = residuals * 2**12 + lengths * (2.0**-12 + plan.accumulation_error(values.shape[1]))
    assert (biases <= lengths - needed).all() and (biases + error_bounds >= lengths + needed).all()
    assert (error_bounds < 0.01 * lengths).all() and not values[:, d:].any()


def test_one_byte_rows_are_packed_a_chunk_at_a_time(cuda, monkeypatch):
    X = (blobs(700, 36) * 12 + 60).astype(np.uint8)
    whole = KMeans(9, init=X[:9], device="cuda").fit(X)
    monkeypatch.setattr(plan, "PACKED_CHUNK_BYTES", 300 * 128)
    assert_array_equal(KMeans(9, init=X[:9], device="cuda").fit(X).labels_, whole.labels_)
    with placed_rows(X, None, "cuda") as rows:
        rows.nearest(whole.cluster_centers_)
        assert rows.matrix.packed is None


def test_pruning_spares_most_rows_a_full_search(cuda):
    X = blobs(1000, 36, groups=60)
    with placed_rows(X, None, "cuda") as rows:
        never = np.array([-1.0])
        queue = rows.lloyd_queue(X[:100], Controls(np.array([9]), never, 0, 1, rows.scatter, never))
        queue.advance(4)
        queue.label(queue.centers)
        fields = queue._status.read()
    assert 0 < fields.moved_count < 50 and 0 <= fields.unsettled_count < 100


def test_the_launcher_refuses_what_cupy_would_misread(cuda):
    with placed_rows(blobs(4, 2), None, "cuda") as rows:
        runtime = rows.runtime
        good = {
            "values": runtime.empty(4),
            "weights": None,
            "mix": None,
            "n": 4,
            "chunk_totals": runtime.empty(1),
        }
        wrong_values = [np.zeros(4), runtime.empty(4, np.float32), runtime.empty(8)[::2]]
        for wrong in [*({"values": values} for values in wrong_values), {"count": 4}]:
            with pytest.raises(TypeError, match="sum_chunks"):
                runtime.bind("sum_chunks", {}, 1, 256, **good | wrong)


@pytest.mark.parametrize("capability", CARDS)
def test_every_width_has_a_plan_that_fits(capability):
    limits = plan.Limits(capability, 100, CARDS[capability])
    for d in range(9, 5000, 7):
        tiles = plan.tensor_plan(d, limits)
        assert d <= tiles.width < d + 64 and tiles in plan.candidate_plans(d, limits)
        assert not (tiles.wgmma or tiles.int8)
