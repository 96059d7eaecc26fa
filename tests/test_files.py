"""`open_dataset`: every format gives the same rows, and a bad file is named with its cause."""

import h5py
import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from gpukm import KMeans, open_dataset
from gpukm.backends.arrays import widen_bfloat16

X = np.random.default_rng(0).integers(100, size=(57, 5)).astype(np.float32)


def write_bin(dtype):
    return lambda path, X: path.write_bytes(
        np.uint32(X.shape).tobytes() + X.astype(dtype).tobytes()
    )


def write_vecs(dtype):
    def write(path, X):
        length = np.int32(X.shape[1]).tobytes()
        path.write_bytes(b"".join(length + row.astype(dtype).tobytes() for row in X))

    return write


def write_hdf5(path, X):
    with h5py.File(path, "w") as file:
        file["set/train"], file["ids"] = X, np.arange(len(X))


def write_lists(path, rows, **others):
    pq.write_table(pa.table({**others, "vector": list(rows)}), path, row_group_size=20)


WRITERS = {
    "c.npy": np.save,
    "fortran.npy": lambda path, X: np.save(path, np.asfortranarray(X)),
    "swapped.npy": lambda path, X: np.save(path, X.astype(">f8")),
    "a.fbin": write_bin("<f4"),
    "a.f16bin": write_bin("<f2"),
    "a.u8bin": write_bin("u1"),
    "a.i8bin": write_bin("i1"),
    "a.fvecs": write_vecs("<f4"),
    "a.bvecs": write_vecs("u1"),
    "a.h5": write_hdf5,
    "a.safetensors": lambda path, X: safetensors.numpy.save_file({"w": X}, path),
    "bf16.safetensors": lambda path, X: safetensors.numpy.save_file(
        {"w": X.astype(ml_dtypes.bfloat16)}, path
    ),
    "lists.parquet": lambda path, X: write_lists(path, X, year=np.arange(len(X))),
    "columns.parquet": lambda path, X: pq.write_table(
        pa.table(dict(zip("abcde", X.T, strict=True))), path
    ),
    "a.csv": lambda path, X: np.savetxt(path, X, delimiter=","),
    "a.TSV": lambda path, X: np.savetxt(
        path, X, delimiter="\t", header="a\tb\tc\td\te", comments=""
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_shards_of_every_format_are_read_in_natural_order(tmp_path, name):
    for number, part in zip((2, 10, 11), np.split(X, [20, 45]), strict=True):
        WRITERS[name](tmp_path / f"part_{number}_{name}", part)
    (tmp_path / "._part_1.npy").write_text("bookkeeping")
    for paths in (tmp_path, str(tmp_path / "part_*")):
        dataset = open_dataset(paths)
        assert dataset.shape == X.shape
        assert_array_equal(widen_bfloat16(dataset.load()), X)
        assert_array_equal(
            widen_bfloat16(dataset.take(np.array([56, 19, 20, 19]))), X[[56, 19, 20, 19]]
        )
        assert_array_equal(
            widen_bfloat16(dataset.read(np.array([[3, 50], [55, 57]]))), X[[*range(3, 50), 55, 56]]
        )


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.lower().endswith("sv")])
@pytest.mark.parametrize("kept", [0, 3, -3])
def test_a_truncated_file_is_named_when_opened(tmp_path, name, kept):
    WRITERS[name](tmp_path / name, X)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        open_dataset(tmp_path / name)


def test_shards_of_different_widths_and_types(tmp_path):
    np.save(tmp_path / "1.npy", X.astype(np.uint8))
    np.save(tmp_path / "2.npy", -X.astype(np.float16))
    np.save(tmp_path / "3.npy", X[:0])
    assert_array_equal(open_dataset(tmp_path).load(), np.vstack([X, -X]))
    np.save(tmp_path / "4.npy", X[:, :4])
    with pytest.raises(ValueError, match=r"4.npy has 4 columns, but .*1.npy has 5"):
        open_dataset(tmp_path)


def test_one_of_several_arrays_must_be_chosen(tmp_path):
    safetensors.numpy.save_file({"train": X, "test": X[:3]}, tmp_path / "a.safetensors")
    with pytest.raises(ValueError, match="choose one with key"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, key="test").shape == (3, 5)


@pytest.mark.parametrize(
    ("row", "message"),
    [(None, "a missing value"), ([1.0] * 4 + [None], "a missing value"), ([1.0], "a list of 1")],
)
def test_a_bad_parquet_list_is_named_by_row(tmp_path, row, message):
    write_lists(tmp_path / "a.parquet", [*X[:41].tolist(), row])
    with pytest.raises(ValueError, match=f"a.parquet has {message}.* row 41 .*'vector'"):
        open_dataset(tmp_path).load()


@pytest.mark.parametrize("memory_limit", [None, "100kB"])
def test_a_nan_in_the_last_shard_is_named_by_file_and_row(tmp_path, memory_limit):
    rows = np.tile(X, (50, 1))
    np.save(tmp_path / "1.npy", rows)
    rows[-1, 2] = np.nan
    np.save(tmp_path / "2.npy", rows)
    with pytest.raises(ValueError, match=r"2.npy contains NaN in row 2849, column 2"):
        KMeans(3, memory_limit=memory_limit, device="cpu").fit(open_dataset(tmp_path))


def table(tmp_path, text, **options):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return open_dataset(tmp_path / "t.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "id,city,age,spend\n007,Oslo,31,1.5\n008,Rome,45,-20\n009,Bern,27,0.25\n",
        "\ufeffID;city;age;spend\r\n007;Oslo;31;1,5\r\n008;Rome;45;-20\r\n009;Bern;27;0,25",
        "Customers, by city\n\nid,city,age,spend\n007,Oslo,31,1.5\n,,,\n\n"
        "008,Rome,45,-20\n009,Bern,27,.25\n \n",
        'Report,,,\nid,city,age,spend\n"007","Oslo,\nNorway"," 31 ",+1.5\n'
        "008,Rome,45,-2e1\n009,Bern,27,0.25\n",
        "id,city,age,spend\n007,a|b;c,31,1.5\n008,d|e;f,45,-20\n009,g|h;i,27,0.25\n",
        ",city,age,spend\n007,Oslo,31,1.5\n008,Rome,45,-20\n009,Bern,27,0.25\n",
        "id|city|age|spend|\n007|Oslo|31|1.5|\n008|Rome|45|-20|\n009|Bern|27|0.25|\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*every cell empty")
def test_a_table_as_people_save_it(tmp_path, text):
    dataset = table(tmp_path, text)
    ((shard, piece),) = dataset.pieces()
    assert (dataset.column_names, shard.left_out) == (["age", "spend"], ["city"])
    assert piece.values.tolist() == [[31, 1.5], [45, -20], [27, 0.25]]
    assert piece.ids.tolist() == ["007", "008", "009"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,\n", r"missing value in row 1 .*'b'"),
        ("a,b\n1,2\n3,N/A\n", r"missing value in row 1 .*'b'"),
        ("a,b\n1,2\n3,4\n5,six\n", r"'six'.* row 2 .*'b'"),
        ("a,b\n1,$2\n3,$4\n", r"'\$2'.* row 0 .*'b'"),
        ('a,b\n1,"1,200"\n3,"2,400"\n', "decimal or thousands"),
        ("a;b\n1;1.200\n3;2\n", "decimal or thousands"),
        ("a;b\n1;1.200\n3;2,5\n", r"'1.200'.* row 0"),
        ("country,2019,2020\nChad,1,2\nPeru,3,4\n", "names or values"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "Expected 2 columns"),
        ("id,a\nx,1\ny,2\nTotal,3\n", "ends with totals"),
        ("price\n1,5\n2,25\n", "decimal marks"),
        ("0,1\n1,0\n1,1\n", "names or values"),
        ("2019,2020,2021\n0.5,1.5,2\n", "names or values"),
        ('""\n', "empty"),
        ("a,a\n1,2\n", "more than once"),
        ("name,city\nAda,Oslo\n", "holds numbers"),
        ("\n\n", "empty"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"t.csv.*{message}"):
        table(tmp_path, text).load()


def test_options_settle_what_is_unclear(tmp_path):
    text = "country;2019;2020\nChad;1,200;2\n"
    assert table(tmp_path, text, header=True, decimal=",").load().tolist() == [[1.2, 2]]
    assert table(
        tmp_path, text, header=True, columns=["2020"], id_column="COUNTRY"
    ).load().tolist() == [[2]]


def test_one_column_with_decimal_commas(tmp_path):
    assert table(tmp_path, "price\n1,5\n2,25\n", decimal=",").load().tolist() == [[1.5], [2.25]]


def test_a_skipped_row_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="skipped 1 row"):
        assert table(tmp_path, "x,y\n1,2\n,\n3,4\n,\n").shape == (2, 2)


def test_later_shards_follow_the_first(tmp_path):
    for number, text in enumerate(["x,y\n1,2\n", "name,x,y\n", "id,x,y\n9,3,4\n"]):
        (tmp_path / f"{number}.csv").write_text(text)
    pieces = [(piece.values.tolist(), piece.ids) for _, piece in open_dataset(tmp_path).pieces()]
    assert pieces == [([[1, 2]], None), ([[3, 4]], None)]


def test_tables_are_matched_by_column_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text("B;A\n4;3\n")
    dataset = open_dataset(tmp_path)
    assert dataset.load().tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match=r"takes these 2: \['a', 'b'\]"):
        KMeans(1).fit(dataset).predict(open_dataset(tmp_path / "2.csv"))
