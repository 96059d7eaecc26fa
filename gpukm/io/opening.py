"""`open_dataset`: from paths to shards."""

import csv
import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gpukm.datasets.categories import Vocabulary
from gpukm.datasets.dataset import Dataset, Shard
from gpukm.errors import describe
from gpukm.io import binary
from gpukm.io.delimited import DelimitedShard
from gpukm.io.parquet import ParquetShard
from gpukm.io.tables import TableOptions, TableShard

PathLike = str | os.PathLike[str]

ARRAY_FORMATS: dict[str, Callable[[Path, str | None], Shard]] = {
    ".npy": binary.open_npy,
    **dict.fromkeys(binary.BIN_TYPES, binary.open_bin),
    **dict.fromkeys(binary.VECS_TYPES, binary.VecsShard),
    **dict.fromkeys([".h5", ".hdf5"], binary.Hdf5Shard),
    ".safetensors": binary.SafetensorsShard,
}
TABLE_FORMATS: dict[str, Callable[[Path, TableOptions], TableShard]] = {
    **dict.fromkeys([".parquet", ".pq"], ParquetShard),
    **dict.fromkeys([".csv", ".tsv"], DelimitedShard),
}


def open_dataset(
    paths: PathLike | Iterable[PathLike],
    *,
    key: str | None = None,
    columns: Sequence[str] | None = None,
    id_column: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    categorical: Sequence[str] = (),
) -> Dataset:
    """Open files as one lazy dataset, which any estimator takes in place of an array.

    Every file's header is checked here, before any work starts.

    Parameters
    ----------
    paths : path, glob or folder, or a list of them
        Globs and folders are read in natural order: part_2 before part_10. docs/files.md lists the
        formats.
    key : str, optional
        The array to read from HDF5 or safetensors files that hold several.
    columns : list of str, optional
        A table's columns to read. By default: its one list column, or its numbers, less IDs.
    id_column : str, optional
        A table's column that names its rows.
    header : bool, optional
        Whether a CSV or TSV file's first row has the names, where that is unclear.
    decimal : "." or ",", optional
        Its decimal mark, where that is unclear.
    categorical : list of str, optional
        A table's columns to read as categories, for `KPrototypes`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    columns = [columns] if isinstance(columns, str) else columns
    categorical = [categorical] if isinstance(categorical, str) else categorical
    vocabularies = {name: Vocabulary() for name in categorical}
    options = TableOptions(columns, id_column, header, decimal, vocabularies)
    files = find_files([paths] if isinstance(paths, str | os.PathLike) else paths)
    shards: list[Shard] = []
    for path in files:
        suffix, first = path.suffix.lower(), shards[0] if shards else None
        try:
            if first and isinstance(first, TableShard) != (suffix in TABLE_FORMATS):
                raise ValueError(f"tables and arrays cannot be mixed, and it follows {first.name}")
            if suffix not in TABLE_FORMATS and (
                columns is not None or id_column is not None or categorical
            ):
                raise ValueError("it is an array, not a table, so it has no named columns")
            shard = (
                TABLE_FORMATS[suffix](path, options)
                if suffix in TABLE_FORMATS
                else ARRAY_FORMATS[suffix](path, key)
            )
            if isinstance(first, TableShard) and shard.n != 0:
                shard = _like(first, shard, options)
        except UnicodeDecodeError:
            raise ValueError(
                f"cannot read {path}: it is not UTF-8 text; save it as UTF-8."
            ) from None
        except (ValueError, OSError, csv.Error) as error:
            raise ValueError(f"cannot read {path}: {describe(error).rstrip('.')}.") from error
        if shard.n != 0:
            shards.append(shard)
    if not shards:
        raise ValueError(
            f"there are no rows in {files[0]}{' or the other files' * (len(files) > 1)}."
        )
    return Dataset(shards)


def _like(first: TableShard, shard: Shard, options: TableOptions) -> Shard:
    """`shard`, reading the same columns as `first` in the same order, wherever it keeps them."""
    assert isinstance(shard, TableShard)
    if (shard.used, shard.id_column) == (first.used, first.id_column):
        return shard
    if extra := {name.casefold() for name in shard.used} - {name.casefold() for name in first.used}:
        raise ValueError(f"it has numbers in {sorted(extra)[:12]}, which {first.name} does not")
    same = replace(options, columns=first.used, id_column=first.id_column)
    shard = TABLE_FORMATS[shard.path.suffix.lower()](shard.path, same)
    shard.id_column = None if first.id_column is None else shard.id_column
    return shard


def natural_key(path: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", str(path))
    return [*(int(part) if place % 2 else part.casefold() for place, part in enumerate(parts))]


def find_files(paths: Iterable[PathLike]) -> list[Path]:
    known, files = ARRAY_FORMATS.keys() | TABLE_FORMATS.keys(), []
    for given in paths:
        path = Path(given).expanduser()
        if (
            path.is_dir()
        ):  # names that start with . or _ are bookkeeping, as Spark and macOS write it
            inside = (
                found
                for found in path.rglob("*")
                if found.suffix.lower() in known and not found.is_dir()
            )
            found = [
                f for f in inside if not any(part[0] in "._" for part in f.relative_to(path).parts)
            ]
        elif path.exists() or not glob.has_magic(str(path)):
            path.stat()
            found = [path]
        else:
            found = [Path(match) for match in glob.glob(str(path), recursive=True)]
        if not found:
            raise ValueError(f"there are no data files in {path}.")
        files += sorted(sorted(found), key=natural_key)
    for path in files:
        if path.suffix.lower() not in known:
            raise ValueError(
                f"cannot read {path}: its name must end in one of {' '.join(sorted(known))}."
            )
    if not files:
        raise ValueError("no files were given.")
    return [path.absolute() for path in files]
