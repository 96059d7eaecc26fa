"""Which columns are clustered, and which names the rows, in typed and text formats alike."""

import base64

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans, open_dataset

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4)).round(4)
BASE = pd.DataFrame({"age": RNG.integers(20, 70, 40), "member": X[:, 0] > 0})


@pytest.fixture(params=["csv", "parquet"])
def saved(request, tmp_path):
    def opened(frame, **options):
        path, has_index = (
            tmp_path / f"t.{request.param}",
            not isinstance(frame.index, pd.RangeIndex),
        )
        getattr(frame, f"to_{request.param}")(path, index=has_index)
        return open_dataset(path, **options)

    return opened


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("customer", 1000 + np.arange(40), True),
        ("customer", np.delete(np.arange(50), np.s_[::5]), True),
        ("Customer No", RNG.choice(10**6, 40, replace=False), True),
        ("joined", 20240101 + RNG.integers(28, size=40), False),
        ("order date", 45000 + RNG.integers(28, size=40), False),
        ("n", 1000.0 + np.arange(40), True),
        ("zip", RNG.integers(10_000, 10_009, 40), False),
        ("Phone Number", RNG.integers(10**9, 10**10, 40), False),
    ],
)
def test_numbers_that_measure_nothing_are_left_out_with_a_word(saved, name, values, is_id):
    frame = BASE.assign(**{name: values})
    with pytest.warns(UserWarning, match=f"not clustering '{name}'"):
        dataset = saved(frame)
    assert_array_equal(dataset.load(), BASE.astype(float))
    assert dataset.id_column == (name if is_id else None)
    assert_array_equal(saved(frame, columns=[name]).load()[:, 0], values)


def test_a_stored_index_is_the_id(saved):
    with pytest.warns(UserWarning, match="a stored index"):
        dataset = saved(BASE.set_index(np.arange(40) ** 2))
    assert dataset.d == 2 and dataset.ids([3, -1]).astype(int).tolist() == [9, 39**2]


@pytest.mark.filterwarnings("error")
def test_measurements_that_look_a_little_like_ids_are_kept(saved):
    more = {"visit number": np.arange(40) % 3, "paid": RNG.permutation(999)[:40], "year": 2020}
    assert saved(BASE.assign(income=np.sort(RNG.permutation(9999)[:40]), **more)).d == 6


@pytest.mark.parametrize("own", ["id", "doc_id"])
def test_the_rows_own_id_beats_a_foreign_key(saved, own):
    assert saved(BASE.assign(source_id=7, **{own: range(40)})).id_column == own


@pytest.mark.parametrize("total", ["sum", "mean"])
@pytest.mark.filterwarnings("ignore:.*not clustering")
def test_a_pivot_tables_margin_is_refused(saved, total):
    frame = pd.DataFrame(X**2, columns=list("abcd")).assign(key=[f"k{row}" for row in range(40)])
    with pytest.raises(ValueError, match="ends with totals"):
        saved(frame.pivot_table(index="key", aggfunc=total, margins=True)).load()


def test_a_mix_of_numbers_and_text_is_not_a_measurement(tmp_path):
    tickets = [f"PC {row}" if row % 4 == 0 else str(row**3) for row in range(40)]
    BASE.assign(ticket=tickets).to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(UserWarning, match="'ticket' .a mix"):
        assert open_dataset(tmp_path).column_names == ["age", "member"]


def spark(row, is_sparse):
    if not is_sparse:
        return {"type": 1, "size": None, "indices": None, "values": row}
    return {"type": 0, "size": 4, "indices": [3, 0, 1, 2], "values": [row[3], *row[:3]]}


SPARK_VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
TYPED = {
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    "2-D tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(40, 2, 2)),
    "nested": pa.array(X.reshape(40, 1, 4).tolist()),
    "large": pa.array(X.tolist(), pa.large_list(pa.float64())),
    "spark": pa.array([spark(row, i % 3 == 1) for i, row in enumerate(X.tolist())], SPARK_VECTOR),
}


@pytest.mark.parametrize("name", TYPED)
def test_typed_vectors_are_used_and_not_their_neighbours(tmp_path, name):
    table = pa.table({"tokens": BASE.age, "v": TYPED[name]})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=7)
    assert_array_equal(open_dataset(tmp_path).load(), X)
    assert_array_equal(open_dataset(tmp_path).take([39, 8]), X[[39, 8]])


@pytest.mark.parametrize(
    "shown",
    [
        lambda row: str(row.tolist()),
        lambda row: np.array2string(row, max_line_width=20),
        lambda row: str(list(row)),
        lambda row: repr(row.astype(np.float32)),
        lambda row: str(tuple(row.tolist())),
        lambda row: "{" + ",".join(map(str, row)) + "}",
        lambda row: " ".join(map(str, row)),
    ],
)
def test_vectors_as_text(saved, shown):
    assert_allclose(saved(BASE.assign(v=list(map(shown, X)))).load(), X, rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([np.array2string(np.tile(row, 9), threshold=9) for row in X], "cut short"),
        ([base64.b64encode(row.tobytes()).decode() for row in X], "does not read"),
        ([str(row[: 4 - index // 39].tolist()) for index, row in enumerate(X)], "3 values, not 4"),
        ([str(tuple(row[:2].tolist())) for row in X], "short vectors"),
        ([str({"values": row.tolist() * 2}) for row in X], "does not read"),
    ],
)
def test_vectors_that_cannot_be_used_are_refused(saved, cells, message):
    name = "embedding" if cells[0].endswith("=") else "other"
    with pytest.raises(ValueError, match=message):
        saved(BASE.assign(**{name: cells})).load()
    assert saved(BASE.assign(**{name: cells}), exclude=[name]).d == 2


@pytest.mark.parametrize(
    "packed", [lambda row: {"dense": row}, lambda row: row.astype("f").tobytes()]
)
def test_packed_vectors_are_refused(tmp_path, packed):
    pq.write_table(pa.table({"n": BASE.age, "v": list(map(packed, X))}), tmp_path / "t.pq")
    with pytest.raises(ValueError, match="'v' holds vectors in a form"):
        open_dataset(tmp_path)


def test_ids_of_different_types_and_where_rows_are(tmp_path):
    for name, ids in (("a", pa.array(range(40), pa.int32())), ("b", range(2**53, 2**53 + 40))):
        cells = [None if row == 1 else X[row].tolist() for row in range(40)]
        pq.write_table(pa.table({"id": ids, "v": cells}), tmp_path / f"{name}.parquet")
    dataset = open_dataset(tmp_path, missing="drop")
    files, rows = dataset.locate([0, 1, 39, 40, 77])
    assert [name[-9] for name in files] == list("aabbb") and rows.tolist() == [0, 2, 0, 2, 39]
    assert dataset.ids([77, 1]).tolist() == [2**53 + 39, 2] and len(dataset.ids()) == 78
    with pytest.raises(IndexError, match="no row 78"):
        dataset.take([78])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(list(X)),
        pd.Series(X.tolist(), index=range(5, 45)),
        pd.DataFrame({"v": list(X)}),
        pd.Series(list(X)).to_numpy(),
        pd.Series(X.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
        pa.chunked_array([X[:9].tolist(), X[9:].tolist()]),
        pa.table({"v": TYPED["tensor"]}),
        TYPED["spark"],
    ],
    ids=lambda column: type(column).__name__,
)
def test_a_column_of_vectors_in_python(column):
    model, plain = (KMeans(3, random_state=0).fit(own) for own in (column, X))
    assert_array_equal(model.cluster_centers_, plain.cluster_centers_)
    assert_array_equal(model.predict(column), plain.labels_)


@pytest.mark.parametrize("kind", [pd.Series, pa.array])
def test_a_ragged_column_in_python_is_named_by_row(kind):
    with pytest.raises(ValueError, match="1 values, not 2, in row 2"):
        KMeans(1).fit(kind([[1.0, 2], [3, 4], [5]]))
