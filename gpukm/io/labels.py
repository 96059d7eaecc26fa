"""The labels and centres that commands write, and which file and row each label is for."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from gpukm.datasets.dataset import Dataset
from gpukm.io.labelling import FileBlock, Labelled
from gpukm.io.model import Model
from gpukm.io.opening import file_shards, first_table
from gpukm.io.optional import require
from gpukm.io.runs import Run
from gpukm.io.sources import Source
from gpukm.io.writers import CSV, PARQUET, Dialect, array_writer, dialect_like, table_writer


def sources_of(dataset: Dataset) -> list[Source]:
    return [getattr(shard, "reader", shard).source for shard in file_shards(dataset)]


def mirrored_names(dataset: Dataset, folder: str, suffixes: list[str]) -> list[str]:
    """A name within `folder` for each file, which keeps the path below the files' common folder."""
    sources = sources_of(dataset)
    root = PurePosixPath(os.path.commonpath([own.pure_path.parent for own in sources]))
    short = [
        f"{own.plain_path.relative_to(root).with_suffix('')}{suffix}"
        for own, suffix in zip(sources, suffixes, strict=True)
    ]
    counts = Counter(name.casefold() for name in short)  # as a.csv and a.csv.gz would clash
    long = [
        f"{own.pure_path.relative_to(root)}{end}"
        for own, end in zip(sources, suffixes, strict=True)
    ]
    names = [
        f"{folder}/{name if counts[name.casefold()] == 1 else other}"
        for name, other in zip(short, long, strict=True)
    ]
    if len(set(names)) < len(names):
        raise ValueError("a file was given twice, so each cannot have an output of its own.")
    return names


def origin_columns(dataset: Dataset, block: FileBlock, with_file: bool) -> dict[str, Any]:
    """Arrow columns that say which rows these are: the ID; the file and row, where needed."""
    pa, columns = require("pyarrow"), {}
    if block.ids is not None:
        name = dataset.id_column or "row"
        is_taken = name in ("cluster", "distance", *("file", "row") * with_file)
        columns[f"{name}_id" if is_taken else name] = block.ids
    if with_file:
        shown = dataset.shards[block.file].name.encode(errors="backslashreplace").decode()
        columns["file"] = pa.DictionaryArray.from_arrays(
            np.zeros(len(block.rows), np.int32), [shown]
        )
    if with_file or block.ids is None:
        columns["row"] = pa.array(block.rows)
    return columns


class LabelFiles:
    """Decides which files the labels go to, and writes them."""

    def __init__(self, dataset: Dataset, per_file: bool, always_array: bool) -> None:
        self.dataset, self.per_file, shards = dataset, per_file, file_shards(dataset)
        self.is_table = first_table(dataset) is not None
        self.with_file = len(shards) > 1 and not per_file
        self.has_array = always_array or not (self.is_table or per_file)
        self.others: list[tuple[str, Dialect | None]] = []  # for each input; None means .npy
        if per_file:
            dialects = [dialect_like(own) if self.is_table else None for own in shards]
            suffixes = [own.suffix if own else ".npy" for own in dialects]
            self.others = list(
                zip(mirrored_names(dataset, "labels", suffixes), dialects, strict=True)
            )
        elif self.is_table or (self.with_file and find_spec("pyarrow")):
            dialect = dialect_like(shards[0]) if self.is_table else PARQUET
            self.others = [(f"labels{dialect.suffix}", dialect)] * len(shards)
        self.names = ["labels.npy"] * self.has_array + list(dict(self.others))

    def write(self, run: Run, blocks: Iterator[Labelled]) -> tuple[list[int], int]:
        """Returns each file's row count, and how many rows were dropped."""
        counts, dropped, current = [0] * len(self.dataset.shards), 0, None
        with ExitStack() as whole, ExitStack() as part:
            to_array = self._writer(whole, run, "labels.npy", None) if self.has_array else None
            for labelled in blocks:
                block = labelled.block
                if self.others and self.others[block.file] != current:
                    part.close()
                    to_other = self._writer(part, run, *(current := self.others[block.file]))
                for write in filter(None, [to_array, self.others and to_other]):
                    write(labelled)  # type: ignore[operator]
                counts[block.file] += len(block.rows)
                dropped += 0 if block.is_kept is None else int((~block.is_kept).sum())
        return counts, dropped

    def _writer(self, stack: ExitStack, run: Run, name: str, dialect: Dialect | None) -> Callable:
        draft = stack.enter_context(run.writing(name))
        if dialect is None:
            append = stack.enter_context(array_writer(draft, np.int32))
        else:
            append = stack.enter_context(table_writer(draft, dialect))

        def write(labelled: Labelled) -> None:
            with run.naming(name):
                append(labelled.labels if dialect is None else self._table(labelled))

        return write

    def _table(self, labelled: Labelled) -> Any:
        pa, block = require("pyarrow"), labelled.block
        is_dropped = None if block.is_kept is None else ~block.is_kept
        columns = origin_columns(self.dataset, block, self.with_file)
        columns["cluster"] = pa.array(labelled.labels, mask=is_dropped)
        if labelled.distances is not None:
            columns["distance"] = pa.array(labelled.distances, mask=is_dropped)
        if self.with_file and self.others[0][1].delimiter is None:  # type: ignore[union-attr]
            columns["file"] = columns["file"].dictionary_decode()
        return pa.record_batch(columns)


def centers_name(dataset: Dataset) -> str | None:
    """Only tables of plain columns get their centres as a table."""
    table = first_table(dataset)
    return None if table is None or table.widths else f"centers{_text_dialect(table).suffix}"


def _text_dialect(table: Any) -> Dialect:
    dialect = dialect_like(table)
    return dialect if dialect.delimiter else CSV


def write_centers(run: Run, dataset: Dataset, model: Model, sizes: np.ndarray) -> None:
    """Each cluster's number, its size, and its centre in the table's own units."""
    pa, table = require("pyarrow"), first_table(dataset)
    centers = model.centers if model.scaling is None else model.scaling.undo(model.centers)
    values = [pa.array(own) for own in np.ascontiguousarray(centers.T)]
    for column, texts in model.mixed.categories.items() if model.mixed else ():
        values[column] = pa.array(texts).take(centers[:, column].astype(np.int64))
    taken = {name.casefold() for name in table.used}
    leading = [name if name not in taken else f"gpukm_{name}" for name in ("cluster", "size")]
    batch = pa.record_batch([np.arange(len(sizes)), sizes, *values], [*leading, *table.used])
    with (
        run.writing(centers_name(dataset) or "") as draft,
        table_writer(draft, _text_dialect(table)) as append,
    ):
        append(batch)
