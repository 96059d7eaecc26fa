"""`open_dataset`: from paths to shards."""

import codecs
import csv
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any, Literal

from numpy.typing import DTypeLike

from gpukm.datasets.categories import Vocabulary
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.parameters import check_count
from gpukm.datasets.scaling import learn_scaling
from gpukm.datasets.shards import CompleteRows, Shard
from gpukm.errors import describe
from gpukm.io import binary
from gpukm.io.finding import PathLike, find_files
from gpukm.io.optional import require
from gpukm.io.options import LeftOutWarning, ReadOptions
from gpukm.io.sources import Source

ARRAY_FORMATS: dict[str, Callable[[Any, str | None], Shard]] = {
    ".npy": binary.open_npy,
    **dict.fromkeys(binary.BIN_TYPES, binary.open_bin),
    **dict.fromkeys(binary.VECS_TYPES, binary.VecsShard),
    **dict.fromkeys([".h5", ".hdf5"], binary.Hdf5Shard),
    ".safetensors": binary.SafetensorsShard,
}
# By name, within gpukm.io.tables, so that arrays can be read without pyarrow.
TABLE_FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "arrow.ParquetReader"),
    **dict.fromkeys([".arrow", ".feather", ".ipc", ".arrows"], "arrow.IpcReader"),
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".dat", ".data"], "text_reader.TextReader"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "text_reader.open_workbook"),
}
# A file with such an ending may be notes, or anything else.
VAGUE_SUFFIXES = (".txt", ".dat", ".data")
RAW_SUFFIXES = (".bin", ".raw", ".dat", ".data", ".f16", ".f32", ".f64", ".mmap", ".memmap")


def open_dataset(
    paths: PathLike | Iterable[PathLike],
    *,
    key: str | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    id_column: str | None = None,
    categorical: Sequence[str] = (),
    missing: Literal["drop", "median"] | None = None,
    header: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    dtype: DTypeLike | None = None,
    width: int | None = None,
) -> Dataset:
    """Open files as one lazy dataset, which any estimator takes in place of an array.

    Every file's header is checked here, before any work starts. A warning names each column of
    numbers that is left out because it is not a measurement.

    Parameters
    ----------
    paths : path, glob, folder or fsspec URL, or a list of them
        Globs and folders are read in natural order: part_2 before part_10.
    key : str, optional
        The array or sheet to read, from HDF5, safetensors or workbook files that hold several.
    columns : list of str, optional
        A table's columns to read. By default: its column of vectors, or else its measurements.
    exclude : list of str, optional
        A table's columns to leave out.
    id_column : str, optional
        A table's column that names its rows.
    categorical : list of str, optional
        A table's columns to read as categories, for `KPrototypes`.
    missing : "drop" or "median", optional
        Leave out the rows that have gaps, or fill each gap with its column's median in these
        files. By default a gap is an error.
    header : bool, optional
        Whether a text table's first row has the names, where that is unclear.
    decimal : "." or ",", optional
        Its decimal mark, where that is unclear.
    quotes : bool, optional
        Whether its double quotes enclose cells or are plain text, where that is unclear.
    encoding : str, optional
        Its encoding, if that is not UTF-8, UTF-16 or Windows-1252.
    dtype, width : optional
        The element type and the values in each row, for raw arrays with no header.
    """
    options = read_options(
        key=key, columns=columns, exclude=exclude, id_column=id_column, categorical=categorical,
        missing=missing, header=header, decimal=decimal, quotes=quotes, encoding=encoding,
        dtype=dtype, width=width,
    )  # fmt: skip
    dataset = open_sources(find_sources(paths, options), options)
    if message := left_out_message(dataset):
        warnings.warn(message, LeftOutWarning, stacklevel=2)
    return (
        dataset.scaled(learn_scaling(dataset, None, fill=True)) if missing == "median" else dataset
    )


def read_options(**given: Any) -> ReadOptions:
    """The keywords of `open_dataset`, checked."""
    for name, choices in ("decimal", (".", ",")), ("missing", ("drop", "median")):
        if given.get(name) not in (None, *choices):
            raise ValueError(
                f"{name} must be {choices[0]!r} or {choices[1]!r}, not {given[name]!r}."
            )
    for name in ("columns", "exclude", "categorical"):
        if (names := given.pop(name, None)) is not None:
            given[name] = [names] if isinstance(names, str) else list(map(str, names))
    given["categorical"] = {name: Vocabulary() for name in given.get("categorical", ())}
    if (given.get("dtype") is None) != (given.get("width") is None):
        raise ValueError("a raw array needs both dtype (--dtype) and width (--width).")
    if given.get("width") is not None:
        check_count("width", given["width"])
    try:
        codecs.lookup(given.get("encoding") or "utf-8")
    except LookupError:
        raise ValueError(f"there is no encoding called {given['encoding']!r}.") from None
    return ReadOptions(**given)


def find_sources(paths: PathLike | Iterable[PathLike], options: ReadOptions) -> list[Source]:
    suffixes = {*ARRAY_FORMATS, *TABLE_FORMATS, *(RAW_SUFFIXES if options.width else ())}
    return find_files([paths] if isinstance(paths, str | os.PathLike) else paths, suffixes)


def is_table(source: Source, options: ReadOptions) -> bool:
    return source.suffix in TABLE_FORMATS and not (options.width and source.suffix in RAW_SUFFIXES)


def open_sources(sources: list[Source], options: ReadOptions) -> Dataset:
    """With `missing="median"`, the gaps are still in the rows, for a `Scaling` to fill."""
    shards: dict[int, Shard] = {}
    is_vague = [not own.is_named and own.suffix in VAGUE_SUFFIXES for own in sources]
    for index in sorted(range(len(sources)), key=is_vague.__getitem__):
        source, first = sources[index], next(iter(shards.values()), None)
        try:
            if len(sources) > 1 and source.size() == 0 and is_table(source, options):
                continue  # Spark and Hadoop write a part for each task, even one with no rows
            if (shard := _open_shard(source, options, first)) is not None and shard.n != 0:
                shards[index] = shard
        except (ValueError, OSError, NotImplementedError, csv.Error) as error:
            message = f"cannot read {source.name}: {describe(error).rstrip('.')}."
            if not is_vague[index] or all(is_vague):
                raise ValueError(message) from error
            warnings.warn(f"passed over a file that may not be data; {message}", stacklevel=3)
    if not shards:
        others = ", as are the other files" * (len(sources) > 1)
        raise ValueError(f"there are no rows to read: {sources[0].name} is empty{others}.")
    found = [shards[index] for index in sorted(shards)]
    if found[0].id_column is not None:
        import_module("gpukm.io.tables.shard").unify_ids(found)
    return Dataset([CompleteRows(own) for own in found] if options.missing == "drop" else found)


def _open_shard(source: Source, options: ReadOptions, first: Any) -> Shard | None:
    if first is not None and hasattr(first, "reader") != is_table(source, options):
        raise ValueError(f"tables and arrays cannot be mixed, and it follows {first.name}")
    if is_table(source, options):
        require("pyarrow")
        from gpukm.io.tables.shard import TableShard

        module, name = TABLE_FORMATS[source.suffix].split(".")
        reader = getattr(import_module(f"gpukm.io.tables.{module}"), name)(source, options)
        return None if reader.n == 0 else TableShard(reader, options, first)
    if options.columns or options.id_column is not None or options.exclude or options.categorical:
        raise ValueError("it is an array, not a table, so it has no named columns")
    if options.width and not binary.has_header(source.local()):
        shard: Any = binary.open_raw(source.local(), options.dtype, options.width)
    elif source.suffix in ARRAY_FORMATS:
        shard = ARRAY_FORMATS[source.suffix](source.local(), options.key)
    else:
        raise ValueError(
            f"its name must end in one of {' '.join(sorted([*ARRAY_FORMATS, *TABLE_FORMATS]))}; "
            "for a raw array, give dtype (--dtype) and width (--width)"
        )
    shard.name, shard.source = source.name, source  # a temporary copy lasts as long as its source
    return shard


def file_shards(dataset: Dataset) -> list[Any]:
    """The shards as the files have them, with any rows that the dataset drops."""
    return [own.whole if isinstance(own, CompleteRows) else own for own in dataset.shards]


def first_table(dataset: Dataset) -> Any:
    """The first file's `TableShard`, or None for arrays."""
    first = file_shards(dataset)[0]
    return first if hasattr(first, "reader") else None


def left_out_message(dataset: Dataset) -> str | None:
    if (table := first_table(dataset)) is None or not table.reasons:
        return None
    listed = ", ".join(f"{name!r} ({reason})" for name, reason in list(table.reasons.items())[:12])
    return (
        f"{table.name}: not clustering {listed}. To cluster such a column, list it in columns "
        "(--columns)."
    )
