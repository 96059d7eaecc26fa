"""`find_duplicates` gives what a greedy pass over all pairs gives."""

import gc
import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import gpukm
from gpukm.backends.numpy.dense import DenseTiles
from gpukm.curation import axes, cells, duplicates, greedy, join, sketch
from gpukm.curation.criterion import Threshold
from gpukm.curation.duplicates import deduplicate
from tests.curation import reference
from tests.curation.reference import corpus
from tests.helpers import peak_bytes


def check(X, ranking=None, **options):
    """`ranking` is the order of the rows that the options should lead to."""
    found = gpukm.find_duplicates(X, **options)
    shared = {name: options[name] for name in ("threshold", "radius", "against") if name in options}
    matches, values = reference.greedy(X, order=ranking, **shared)
    np.testing.assert_array_equal(found.duplicate_of, matches)
    np.testing.assert_array_equal(found.keep, matches < 0)
    np.testing.assert_allclose(found.similarity, values, rtol=1e-12)
    return found


@pytest.fixture(autouse=True)
def _axes_for_few_rows(monkeypatch):
    monkeypatch.setattr(axes, "FEWEST_ROWS", 600)


@pytest.fixture
def small_steps(monkeypatch):
    """A few hundred rows take the paths of millions."""
    monkeypatch.setattr(join, "FEW_PAIRS", 64)
    monkeypatch.setattr(cells, "FEWEST_CELLS", 2)


@pytest.fixture
def compared(monkeypatch):
    """The number of pairs in each list of tiles that is searched."""
    counts, original = [], join.PairTiles

    def counted(listed, bounds):
        counts.append(original(listed, bounds).area)
        return original(listed, bounds)

    monkeypatch.setattr(join, "PairTiles", counted)
    return counts


@pytest.mark.parametrize("options", [{"threshold": 0.9}, {"radius": 0.4}])
def test_on_every_device(any_device, small_steps, options):
    X = corpus(90, 20)
    assert 15 < np.count_nonzero(~check(X, device=any_device, **options).keep) < 75
    check(X[30:], against=X[:30], device=any_device, **options)


@pytest.mark.parametrize("options", [{"threshold": 0.97}, {"radius": 0.25}])
@pytest.mark.parametrize("memory_limit", [None, "2.5MB"])
def test_on_a_few_axes(options, memory_limit, monkeypatch, compared, small_steps):
    widths, original = [], sketch.choose_axes
    monkeypatch.setattr(sketch, "choose_axes", lambda *a: widths.append(original(*a)) or widths[0])
    check(corpus(700, 96), memory_limit=memory_limit, **options)
    assert widths[0].compared <= 48 and sum(compared) < 0.5 * 700**2


@settings(max_examples=25)
@given(
    n=st.integers(1, 150),
    d=st.sampled_from([1, 2, 7, 30]),
    dtype=st.sampled_from([np.float16, np.float32, np.float64]),
    level=st.sampled_from([0.3, 0.8, 0.95, 0.999]),
    is_cosine=st.booleans(),
    has_other=st.booleans(),
    most_pairs=st.sampled_from([8, 2**13]),
    memory_limit=st.sampled_from([None, "100kB"]),
)
def test_any_corpus(n, d, dtype, level, is_cosine, has_other, most_pairs, memory_limit):
    X, scores = corpus(n, d, n, dtype), np.random.default_rng(n).integers(9, size=n, dtype=np.uint8)
    options = {"threshold": level} if is_cosine else {"radius": 1 - level}
    options |= {"against": corpus(n // 2 + 1, d, 1)} if has_other else {"order": scores}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(join, "FEW_PAIRS", 500)
        patch.setattr(greedy, "FEWEST_PAIRS", most_pairs)
        patch.setattr(greedy, "PAIRS_PER_ROW", 2)
        check(X, np.argsort(-scores.astype(int), stable=True), memory_limit=memory_limit, **options)


def test_a_chain_is_not_one_group():
    found = check(np.arange(7.0)[:, None], radius=1)
    assert found.duplicate_of.tolist() == [-1, 0, -1, 2, -1, 4, -1]


def test_pairs_exactly_at_the_threshold(small_steps):
    X = np.random.default_rng(0).permuted(np.tile(np.arange(14) < 10, (300, 1)), axis=1)
    assert set(check(X, threshold=0.9).similarity[1:].tolist()) >= {0.9, 1.0}
    copies = np.tile(corpus(100, 33), (2, 1))
    assert gpukm.find_duplicates(copies, 1).duplicate_of.tolist() == [-1] * 100 + [*range(100)]
    assert check(copies, radius=0).keep.sum() == 100


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lengths_do_not_matter_and_zero_rows_are_kept(dtype):
    X, rng = corpus(700, 40, dtype=dtype), np.random.default_rng(0)
    X[::50] = 0
    exponents = rng.integers(*(-90, 120) if dtype == np.float32 else (-900, 300), size=(700, 1))
    found = gpukm.find_duplicates(np.ldexp(X, exponents))
    np.testing.assert_array_equal(found.duplicate_of, reference.greedy(X)[0])
    assert found.keep[::50].all()
    assert gpukm.find_duplicates(np.zeros((3000, 40))).keep.all()


@pytest.mark.parametrize("change", ["offset", "outlier", "tiny", "huge", "fine"])
def test_a_radius_at_awkward_scales(change):
    X, radius = corpus(700, 40, dtype=np.float64), 0.2
    if change == "offset":
        X += 1e9
    elif change == "outlier":
        X[234] = 1e30
    elif change == "huge":
        X, radius = (X * 1e38).astype(np.float32), 2e37
    elif change == "fine":
        X, radius = np.float32([X[:350], X[:350] + 1e-8]).reshape(700, 40), 7e-8
    else:
        X, radius = X * 1e-40, 2e-41
    assert not check(X, radius=radius).keep.all()


@pytest.mark.parametrize("order", ["farthest", "nearest"])
def test_orders_by_distance_from_the_centre(order, device):
    X, centers = corpus(120, 12), corpus(5, 12, seed=1)
    closeness = reference.measures(X, centers, None).max(axis=1)
    ranking = np.argsort(closeness if order == "farthest" else -closeness, stable=True)
    check(X, ranking, threshold=0.9, order=order, centers=centers, device=device)


def test_default_centres_do_not_depend_on_the_limit():
    X = corpus(600, 12)
    far, limited, near = (
        gpukm.find_duplicates(X, 0.9, order=order, memory_limit=limit).keep
        for order, limit in [("farthest", None), ("farthest", "100kB"), ("nearest", None)]
    )
    assert (far == limited).all() and far.sum() > near.sum()


@pytest.mark.parametrize("kind", ["copies", "noisy copies", "sorted groups", "tight and distinct"])
def test_crowds_cost_no_more_than_their_rows(kind, compared):
    n, rng, options = 16_000, np.random.default_rng(0), {}
    X, noise = np.tile(np.float32([1, 2, 3, 4]), (n, 1)), rng.normal(size=(n, 4))
    if kind == "sorted groups":
        X, kept = np.vstack([np.eye(4), -np.eye(4)]).repeat(n // 8, axis=0), 8
    elif kind == "tight and distinct":
        X, kept, options = X + 1e-4 * noise, n, {"radius": 1e-9}
        X[:100] = 100 * noise[:100]
    else:
        X, kept = X + (kind == "noisy copies") * 0.01 * noise, 1
    assert gpukm.find_duplicates(X, **options).keep.sum() == kept
    assert not gpukm.find_duplicates(X, against=X, **options).keep.any()
    assert sum(compared) < n * n / 10


def test_files_under_a_memory_limit(tmp_path, monkeypatch):
    X, spools, original = corpus(12_000, 64), [], tempfile.TemporaryFile
    for number, shard in enumerate(np.array_split(X, 3)):
        np.save(tmp_path / f"{number}.npy", shard)
    expected, data, found = gpukm.find_duplicates(X), gpukm.open_dataset(tmp_path), []
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: spools.append(original()) or spools[-1])
    peak = peak_bytes(lambda: found.extend(gpukm.find_duplicates(data, memory_limit="6MB")))
    for part, same in zip(found, expected, strict=True):
        np.testing.assert_array_equal(part, same)
    assert peak < 12e6 and [spool.closed for spool in spools] == [True]


@pytest.mark.parametrize("pairs_per_row", [1, 1000])
def test_counts_at_higher_thresholds_are_exact(pairs_per_row, monkeypatch):
    monkeypatch.setattr(greedy, "FEWEST_PAIRS", 8)
    monkeypatch.setattr(greedy, "PAIRS_PER_ROW", pairs_per_row)
    X, criteria = corpus(300, 6), [Threshold(0.9), *Threshold(0.9).stricter()]
    counts = deduplicate(X, criteria, "first", None, None, None, "cpu", False)[1]
    assert counts == [(reference.greedy(X, own.level)[0] >= 0).sum() for own in criteria]


def test_a_count_is_left_out_where_it_would_be_quadratic(monkeypatch):
    monkeypatch.setattr(duplicates, "UNNOTICED_WORK", 0)
    X = 1 + 0.12 * np.random.default_rng(0).normal(size=(20_000, 96))
    counts = deduplicate(X, [Threshold(0.9), Threshold(0.995)], "first", *[None] * 3, "cpu", False)
    assert counts[1] == [19_999, None]


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    X = torch.tensor(corpus(700, 40)).bfloat16()
    found = gpukm.find_duplicates(X)
    assert found.keep.dtype == torch.bool
    assert found.duplicate_of.tolist() == reference.greedy(X.float().numpy())[0].tolist()


def test_waits_do_not_grow_with_the_cells(emulate, small_steps, monkeypatch):
    card, X, waits = emulate(), corpus(200, 12), []
    gpukm.KMeans(1).fit(X[:9])  # the probe runs once
    for k in (3, 24):
        monkeypatch.setattr(cells, "cell_count", lambda *_, k=k: k)
        card.counts.clear()
        check(X, threshold=0.97, device="cuda")
        waits.append(card.counts["waits"])
    assert waits[1] <= waits[0] < 30


def test_progress_is_shown_only_if_asked_for(capsys):
    for verbose in (False, True):
        gpukm.find_duplicates(corpus(50, 4), verbose=verbose)
        assert ("comparing" in capsys.readouterr().err) == verbose


def test_no_block_waits_for_the_garbage_collector():
    """It may not run for gigabytes, since few Python objects are made."""
    X = corpus(3000, 40)
    gc.collect()
    gc.disable()
    try:
        before = sum(type(own) is DenseTiles for own in gc.get_objects())
        gpukm.find_duplicates(X, memory_limit="2MB", device="cpu")
        assert sum(type(own) is DenseTiles for own in gc.get_objects()) == before
    finally:
        gc.enable()


def test_named_columns_must_agree():
    table = pd.DataFrame(np.eye(2), columns=["a", "b"])
    assert not gpukm.find_duplicates(table, against=table).keep.any()
    with pytest.raises(ValueError, match="against has the columns"):
        gpukm.find_duplicates(table, against=table[["b", "a"]])


def test_a_bad_value_is_located(tmp_path):
    X = corpus(3000, 40)
    X[2999, 7] = np.nan
    with pytest.raises(ValueError, match="against contains NaN in row 2999, column 7"):
        gpukm.find_duplicates(X[:5], against=X)
    np.save(tmp_path / "a.npy", X[:2000])
    np.save(tmp_path / "b.npy", X[2000:])
    for options in ({}, {"radius": 1}, {"order": "nearest"}):
        with pytest.raises(ValueError, match=r"b\.npy contains NaN in row 999"):
            gpukm.find_duplicates(gpukm.open_dataset(tmp_path), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 95}, "at most 1, not 95"),
        ({"threshold": 0.9, "radius": 1}, "not both"),
        ({"radius": -1}, "radius must be"),
        ({"order": "last"}, "order must be one of"),
        ({"order": [1, 2]}, "each of the 3 rows"),
        ({"order": [1, np.nan, 2]}, "no score for row 1"),
        ({"centers": np.eye(3)}, "applies only"),
        ({"against": np.eye(2)}, "2 columns, but X has 3"),
        ({"against": np.eye(3), "order": "nearest"}, "no effect"),
        ({"against": csr_array(np.eye(3))}, "not a sparse"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gpukm.find_duplicates(np.eye(3), **options)
