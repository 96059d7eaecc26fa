"""The check on a card's first use, and the spot checks during large jobs."""

import warnings

import pytest
from numpy.testing import assert_array_equal

from gpukm import KMeans
from gpukm.backends.cuda import plan, sources
from tests import reference
from tests.data import blobs, near_ties
from tests.helpers import with_centers

pytestmark = pytest.mark.usefixtures("own_cache")
X, CENTERS = near_ties(60, 40, 30)
# A card that keeps 20 bits of each sum. Its labels are still right on almost any data.
TRUNCATING = (
    "                mma(scores[down][across], a[down], b[0], b[1]);",
    "mma(scores[down][across], a[down], b[0], b[1]); for (sum_t& s : scores[down][across])"
    " s = __int_as_float(__float_as_int(s) & ~31);",
)
NO_RECHECK = ("if (!is_clear) {", "if (false) {")
# Every other row gets a wrong label.
MISLABELLING = ("labels[number] = leader.center;", "labels[number] = leader.center ^ (row % 2);")


def predict():
    assert_array_equal(with_centers(CENTERS, "cuda").predict(X), reference.labels(X, CENTERS))


@pytest.mark.parametrize("capability", [75, 90])
def test_a_sound_card_is_checked_once(emulate, capability):
    for expected in (3 + 2, 2):  # a new card stands for a new process
        card = emulate(capability, checks=True)
        predict()
        predict()
        assert card.counts["nearest_tensor"] == expected


def test_a_verdict_holds_only_for_the_same_card_and_kernels(emulate, monkeypatch, own_cache):
    emulate(checks=True)
    predict()
    KMeans(2, device="cuda:1").fit(X)
    monkeypatch.setattr(sources, "digest", lambda: "other")
    emulate(checks=True)
    predict()
    assert len(list(own_cache.iterdir())) == 3


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"check": 3}', b"\xff\xfe\x00", None])
def test_a_damaged_or_unwritable_cache_only_repeats_the_check(emulate, own_cache, content):
    if content is None:
        own_cache.touch()
    else:
        emulate(checks=True)
        predict()
        next(own_cache.iterdir()).write_bytes(content)
    card = emulate(checks=True)
    predict()
    assert card.counts["nearest_tensor"] == 3 + 1


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (TRUNCATING, "less accurate"),
        (("const bool is_bounded", "error = 0; const bool is_bounded"), "bound is too"),
        (("a[down], b[0], b[1]", "a[down], b[0], b[2]"), "bound is too"),
        (NO_RECHECK, "a label is wrong on near-ties"),
        (("copy_next();\n            if", "copy_next(); __trap(); if"), "trap"),
    ],
    ids=["rounding", "zero bound", "fragment", "no re-check", "crash"],
)
def test_a_card_that_fails_falls_back_and_warns(plant, run, fault, complaint):
    for is_first in (True, False):
        card = plant(*fault, checks=True)
        with pytest.warns(UserWarning, match=f"failed its check.*{complaint}") as caught:
            predict()
            predict()
        assert len(caught) == 1 and card.counts["nearest_tiled"] == 2
        assert is_first or not card.counts["nearest_tensor"]


@pytest.mark.parametrize("dtype", ["float16", "int16"])
def test_the_check_is_as_sharp_for_other_types_of_rows(emulate, plant, run, dtype):
    def predict_rounded():
        rows = (X * 8).astype(dtype)
        labels = with_centers(CENTERS * 8, "cuda").predict(rows)
        assert_array_equal(labels, reference.labels(rows, CENTERS * 8))

    emulate(checks=True)
    with warnings.catch_warnings(action="error"):
        predict_rounded()
    for fault, complaint in ((TRUNCATING, "less accurate"), (NO_RECHECK, "wrong on near-ties")):
        run("tune", "--reset")
        plant(*fault, checks=True)
        with pytest.warns(UserWarning, match=complaint):
            predict_rounded()


def test_info_shows_the_verdict(plant, emulate, run):
    emulate(75, checks=True)
    assert "all 2 default tensor-core filters passed" in run("info")[1]
    assert "1 record" in run("tune", "--reset")[1]
    plant("a[down], b[0], b[1]", "a[down], b[0], b[2]", capability=75, checks=True)
    assert "check:   FAILED" in run("info")[1]


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 89, 90, 120])
def test_every_default_plan_passes(emulate, run, capability):
    emulate(capability, checks=True)
    assert "filters passed" in run("info")[1]


def lloyd(rows):
    return KMeans(30, init=rows[:30], max_iter=3, device="cuda").fit(rows)


def test_a_spot_check_changes_nothing_on_a_sound_card(emulate, monkeypatch):
    card, rows = emulate(), blobs(300, 40)
    plain = lloyd(rows)
    assert not card.counts["audit"]
    monkeypatch.setattr(plan, "AUDITED_WORK", 0)
    with warnings.catch_warnings(action="error"):
        assert lloyd(rows).cluster_centers_.tobytes() == plain.cluster_centers_.tobytes()
        predict()  # ties are no mismatch
    assert card.counts["audit"] >= 4


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_a_spot_check_redoes_wrong_labels_and_warns(plant, emulate, monkeypatch):
    rows = blobs(300, 40)
    emulate()
    sound = lloyd(rows)
    card = plant(*MISLABELLING)
    assert (lloyd(rows).labels_ != sound.labels_).any()
    monkeypatch.setattr(plan, "AUDITED_WORK", 0)
    monkeypatch.setattr(plan, "ROWS_PER_AUDIT", 10)
    with pytest.warns(UserWarning, match="spot check"):
        assert lloyd(rows).cluster_centers_.tobytes() == sound.cluster_centers_.tobytes()
    card.counts.clear()
    assert_array_equal(lloyd(rows).labels_, sound.labels_)
    assert not card.counts["nearest_tensor"]
