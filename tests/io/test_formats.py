"""`open_dataset`: every format gives the same rows, and a bad file is named with its cause."""

import gzip
import json

import fsspec
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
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


def write_ipc(new):
    def write(path, X):
        table = pa.table({"text": ["a"] * len(X), "vector": list(X)})
        with new(str(path), table.schema) as writer:
            writer.write_table(table, max_chunksize=8)

    return write


def compressed(write, codec):
    def both(path, X):
        write(plain := path.with_suffix(""), X)
        with pa.output_stream(path, codec) as file:
            file.write(plain.read_bytes())
        plain.unlink()

    return both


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
    "a.feather": write_ipc(pa.ipc.new_file),
    "a.npy.gz": compressed(np.save, "gzip"),
    "a.xlsx": lambda path, X: pd.DataFrame(X, columns=list("abcde")).to_excel(path, index=False),
}
# A part of one of these may pass for a whole file.
UNFRAMED = {
    "a.arrow": write_ipc(pa.ipc.new_stream),
    "a.txt": np.savetxt,
    "aligned.txt": lambda path, X: np.savetxt(path, X, "%7.1f", header="a b c d e"),
    "a.csv.gz": compressed(lambda path, X: np.savetxt(path, X, delimiter=","), "gzip"),
    "a.tsv.zst": compressed(lambda path, X: np.savetxt(path, X, delimiter="\t"), "zstd"),
    "a.csv": lambda path, X: np.savetxt(path, X, delimiter=","),
    "a.TSV": lambda path, X: np.savetxt(
        path, X, delimiter="\t", header="a\tb\tc\td\te", comments=""
    ),
}


@pytest.mark.parametrize("name", WRITERS | UNFRAMED)
def test_shards_of_every_format_are_read_in_natural_order(tmp_path, name):
    for number, part in zip((2, 10, 11), np.split(X, [20, 45]), strict=True):
        (WRITERS | UNFRAMED)[name](tmp_path / f"part_{number}_{name}", part)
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


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 3, -3])
def test_a_truncated_file_is_named_when_opened(tmp_path, name, kept):
    WRITERS[name](tmp_path / name, X)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(ValueError, match=name):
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
    with pytest.raises(ValueError, match=f"a.parquet: .*{message}.* row 41 .*'vector'"):
        open_dataset(tmp_path).load()


@pytest.mark.parametrize("memory_limit", [None, "100kB"])
def test_a_nan_in_the_last_shard_is_named_by_file_and_row(tmp_path, memory_limit):
    rows = np.tile(X, (50, 1))
    np.save(tmp_path / "1.npy", rows)
    rows[-1, 2] = np.nan
    np.save(tmp_path / "2.npy", rows)
    with pytest.raises(ValueError, match=r"2.npy contains NaN in row 2849, column 2"):
        KMeans(3, memory_limit=memory_limit, device="cpu").fit(open_dataset(tmp_path))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.tsv.zst", "a.arrow"])
def test_a_truncated_stream_is_an_error(tmp_path, name):
    UNFRAMED[name](path := tmp_path / name, np.random.default_rng(0).normal(size=(3000, 5)))
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        open_dataset(path).load()


@pytest.mark.parametrize("name", ["a.bin", "a.npy", "a.dat"])
def test_a_raw_array_needs_its_type_and_width(tmp_path, name):
    X.tofile(tmp_path / name)
    assert_array_equal(open_dataset(tmp_path, dtype="float32", width=5).load(), X)
    with pytest.raises(ValueError, match="not whole rows of 7"):
        open_dataset(tmp_path, dtype="float32", width=7)
    with pytest.raises(ValueError, match="--width"):
        open_dataset(tmp_path / name)


@pytest.mark.parametrize("name", ["c.npy", "a.h5", "lists.parquet", "a.csv.gz", "a.xlsx"])
def test_urls(tmp_path, name):
    (WRITERS | UNFRAMED)[name](tmp_path / name, X)
    folder = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(f"{folder}/{name}", (tmp_path / name).read_bytes())
    for url in (folder, f"{folder}/{name}", f"{folder}/*", (tmp_path / name).as_uri()):
        assert_array_equal(open_dataset(url).load(), X)
    with pytest.raises(FileNotFoundError):
        open_dataset(f"{folder}/other.npy")


def test_a_workbook_with_several_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"id": ["007", "008"], "x": [1.125, 2]}).to_excel(
            book, sheet_name="a", index=False, startrow=2, startcol=1
        )
        pd.DataFrame({"x": [1, 2, "two"]}).to_excel(book, sheet_name="b", index=False, startrow=1)
    with pytest.raises(ValueError, match=r"\['a', 'b'\]; choose one with key"):
        open_dataset(path)
    dataset = open_dataset(path, key="a")
    assert (dataset.load().tolist(), dataset.ids().tolist()) == ([[1.125], [2]], ["007", "008"])
    with pytest.raises(ValueError, match=r"'two'.* line 5"):
        open_dataset(path, key="b").load()


def test_a_hugging_face_folder_is_read_without_its_caches(tmp_path):
    for name in ("data-00000-of-00001.arrow", "cache-1a.arrow"):
        UNFRAMED["a.arrow"](tmp_path / name, X)
    listed = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
    (tmp_path / "state.json").write_text(json.dumps(listed))
    (tmp_path / "dataset_info.json").write_text("{}")
    assert_array_equal(open_dataset(tmp_path).load(), X)


def test_a_folder_skips_no_data_in_silence(tmp_path):
    for name in ("1.csv", "3.txt", "_4.csv", "5.jsonl"):
        (tmp_path / name).write_text("a,b\n1,2\n")
    (tmp_path / "2.csv.gz").write_bytes(gzip.compress(b"b;a\n2;1\n"))
    for name in ("README.txt", "notes.txt"):
        (tmp_path / name).write_text("These are last year's.\nAsk me.\n")
    for name in ("empty.csv", "empty.parquet", "_SUCCESS"):
        (tmp_path / name).touch()
    with pytest.warns(UserWarning) as said:
        assert open_dataset(tmp_path).load().tolist() == [[1, 2]] * 3
    first, second = (str(warning.message) for warning in said)
    assert "did not read 5.jsonl, _4.csv." in first and "notes.txt" in second


def test_partition_columns(tmp_path):
    frame = pd.DataFrame({"a": X[:4, 0], "year": [2020, 2024] * 2, "city": ["New York", None] * 2})
    frame.to_parquet(tmp_path, partition_cols=["year", "city"])
    assert open_dataset(tmp_path).column_names == ["a"]
    dataset = open_dataset(tmp_path, columns=["year", "a"], id_column="city")
    assert_array_equal(dataset.load(), frame.sort_values("year")[["year", "a"]])
    assert dataset.ids().tolist() == ["New York"] * 2 + [None] * 2
