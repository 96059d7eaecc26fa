"""The CUDA backend's own properties, and proof that the emulator notices planted faults."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm import KMeans
from gpukm.backends.cuda import plan
from gpukm.backends.cuda.search import Search
from gpukm.backends.state import Controls
from gpukm.datasets.placement import placed_rows
from tests import reference
from tests.data import blobs, near_ties
from tests.emulator import CARDS, KernelFault
from tests.helpers import with_centers


def check_the_filter(d=100):
    """Labels are exact, and they owe that to the filter: it leaves few ordinary rows in doubt."""
    X, centers = near_ties(300, d, 250)
    assert_array_equal(with_centers(centers, "cuda").predict(X), reference.labels(X, centers))
    X = blobs(300, d)
    with placed_rows(X, None, "cuda") as rows:
        search = rows.search(centers)
        assert search.tensor
        assert_array_equal(search.once().get(), reference.labels(X, centers))
        assert search.status.read().doubt_count < 0.05 * len(X)


def test_the_filter_decides_most_rows(cuda):
    check_the_filter()


@pytest.mark.parametrize("d", [20, 96, 256, 400])
def test_the_plans_for_cards_with_less_shared_memory(emulate, d):
    emulate(89)
    check_the_filter(d)


@pytest.mark.parametrize(
    ("original", "fault"),
    [
        ("__syncthreads();  // this stage has landed", "//"),
        ("__syncthreads();  // every warp has finished", "//"),
        ("wait_for_copies<STAGES - 2>", "wait_for_copies<STAGES - 1>"),
        ("a[down], b[0], b[1]", "a[down], b[0], b[2]"),
        ("lane % 16, chunk + lane / 16", "lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2"),
        ("chunk ^ (line / (8 / CHUNKS) % CHUNKS)", "chunk"),
        ("const bool is_bounded", "error = 0; const bool is_bounded"),
    ],
    ids=["barrier", "last barrier", "wait", "B fragment", "A fragment", "swizzle", "zero bound"],
)
def test_a_planted_fault_is_noticed(emulate, original, fault):
    planted = []

    def plant(code):
        planted.append(original in code)
        return code.replace(original, fault)

    emulate(edit=plant)
    with pytest.raises((AssertionError, KernelFault)):
        check_the_filter()
    assert any(planted)


@pytest.mark.parametrize(
    ("d", "k"), [(3, 7), (3, 400), (40, 130)], ids=["fused", "tiled", "tensor"]
)
def test_several_problems_share_launches(cuda, d, k):
    problems = [near_ties(150, d, k, seed) for seed in range(3)]
    X, centers = (np.concatenate(parts) for parts in zip(*problems, strict=True))
    with placed_rows(X, None, "cuda") as rows:
        on_device = rows.runtime.upload(centers, np.float64)
        labels = Search(rows.matrix, on_device, rows.matrix.direct_defines(centers), 3).once().get()
    expected = [reference.labels(X, own) + len(own) * p for p, (X, own) in enumerate(problems)]
    assert_array_equal(labels, np.concatenate(expected))


@pytest.fixture
def int8(monkeypatch):
    monkeypatch.setattr(plan, "INT8_FROM", dict.fromkeys(range(80, 200), (9, 1)))


@pytest.mark.parametrize("d", [33, 200, 1100])
def test_the_int8_filter_gives_exact_labels(cuda, int8, d):
    X, centers = near_ties(140, d, 140)
    centers[7] *= 1e15
    assert_array_equal(with_centers(centers, "cuda").predict(X), reference.labels(X, centers))


def test_the_int8_filter_leaves_few_rows_to_fp16(cuda, int8):
    X, centers = np.split(blobs(500, 200, groups=50), [300])
    with placed_rows(X, None, "cuda") as rows:
        search = rows.search(centers)
        launches = search.launches()
        for launch in launches[:2]:
            launch()
        first_guess, doubts = search.labels.get(), search.status.read().doubt_count
        crowded = launches[1].args[2][-2].get()[0]
        for launch in launches[2:]:
            launch()
        assert_array_equal(search.labels.get(), reference.labels(X, centers))
    assert (first_guess == reference.labels(X, centers)).mean() > 0.9
    assert doubts > 0 and 0 < crowded < 0.2 * len(X)


def test_lloyd_takes_the_same_path_with_the_int8_filter(cuda, request):
    X, fits = blobs(400, 36, groups=30), []
    for _ in range(2):
        fits.append(KMeans(40, init=X[:40], max_iter=5, metric="cosine", device="cuda").fit(X))
        request.getfixturevalue("int8")
    assert fits[0].cluster_centers_.tobytes() == fits[1].cluster_centers_.tobytes()


def test_an_int8_bound_of_zero_is_noticed(emulate, int8):
    emulate(edit=lambda code: code.replace("error = 1.01 * (residual", "error = 0 * (residual"))
    X, centers = near_ties(140, 33, 140)
    assert (with_centers(centers, "cuda").predict(X) != reference.labels(X, centers)).any()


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


@pytest.mark.parametrize("capability", [80, 89, 90, 120])
def test_every_width_has_a_plan_that_fits(capability):
    limits = plan.Limits(capability, 100, CARDS[capability])
    for d in range(9, 5000, 7):
        tiles = plan.tensor_plan(d, limits)
        assert d <= tiles.width < d + 64 and tiles.width % tiles.depth == 0
        class_scores = 3 * plan.CLASSES * tiles.threads * 4
        assert class_scores <= tiles.shared_bytes <= limits.shared_bytes - 12 * tiles.threads
