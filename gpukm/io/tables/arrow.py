"""Parquet and Arrow IPC files, whose columns have types."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpukm.datasets import vectors
from gpukm.io.optional import require
from gpukm.io.options import ReadOptions
from gpukm.io.sources import Source
from gpukm.io.tables.cells import Is, classify, is_text
from gpukm.io.tables.reader import Batch, Column, Kind, Reader, made_unique

SAMPLED_ROWS = 2000
SAMPLED_TEXTS = 16
SAMPLED_FLOATS = 8


def _row(first: int, row: int) -> str:
    return f"row {first + row:,} (counting from 0)"


class ArrowReader(Reader):
    def _take_schema(self, schema: Any) -> None:
        self.names, self.repeated = made_unique(schema.names)
        self.types = dict(zip(self.names, schema.types, strict=True))
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        self.stored_index = [name for name in indexes if isinstance(name, str)]

    def _read(self, names: Sequence[str], size: int) -> Iterator[Any]:
        raise NotImplementedError

    def batches(self, names: Sequence[str], numeric: Sequence[str], size: int) -> Iterator[Batch]:
        first = 0
        for batch in self._read(names, size):
            yield Batch(batch, partial(_row, first))
            first += len(batch)

    def describe(self, names: Sequence[str], thorough: bool = True) -> dict[str, Column]:
        columns = {name: _by_type(self.types[name]) for name in names}
        if not thorough:
            return columns
        # Vectors, and floats beyond the first few columns, need no look at their cells.
        unclear = [
            name
            for index, (name, column) in enumerate(columns.items())
            if name not in self.repeated and column.kind in (Kind.TEXT, Kind.NUMBERS)
            if column.kind is Kind.TEXT or column.dtype.kind != "f" or index < SAMPLED_FLOATS
        ]
        with closing(self._read(unclear, SAMPLED_ROWS)) as batches:  # type: ignore[type-var]
            first = next(batches, None) if unclear else None
        for name in unclear if first is not None else []:
            column, cells = columns[name], first[name]  # type: ignore[index]
            column.cells = cells
            if cells.null_count == self.n:
                column.kind = Kind.BLANK
            elif column.kind is Kind.NUMBERS and not cells.null_count:
                values = vectors.as_numbers(cells)
                if values.dtype.kind != "f":
                    column.integers = values
                elif ((values == np.floor(values)) & (np.abs(values, dtype=float) < 2**53)).all():
                    column.integers = values.astype(np.int64)
            elif is_text(cells.type) and len(texts := cells.drop_null()[:SAMPLED_TEXTS]):
                is_vector = classify(texts) == Is.VECTOR
                column.kind = Kind.VECTORS if is_vector.mean() >= 0.5 else Kind.TEXT
        return columns

    def last_rows(self) -> list[list[str]]:
        names = [name for name in self.names if is_text(self.types[name])][:2]
        last = deque(self._read(names, SAMPLED_ROWS), 1) if names else []
        return [
            [text or "" for text in row.values()] for own in last for row in own[-3:].to_pylist()
        ]


def _by_type(kind: Any) -> Column:
    if (element := vectors.vector_type(kind)) is not None:
        return Column(Kind.VECTORS, element)
    # Other extension types, such as pandas' periods, only borrow numbers to store their values.
    is_plain = not hasattr(kind, "storage_type") or kind.extension_name == "arrow.bool8"
    if is_plain and (element := vectors.number_type(kind)) is not None:
        return Column(Kind.BOOLEANS if pa.types.is_boolean(kind) else Kind.NUMBERS, element)
    if pa.types.is_null(kind):
        return Column(Kind.BLANK)
    return Column(Kind.PACKED_VECTORS if vectors.hides_vectors(kind) else Kind.TEXT)


class ParquetReader(ArrowReader):
    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source = source
        with self._open() as file:
            self._take_schema(file.schema_arrow)
            self.n = file.metadata.num_rows
            groups = range(file.num_row_groups)
            self.group_sizes = [file.metadata.row_group(group).num_rows for group in groups]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with (
            self.source.seekable() as where,
            pq.ParquetFile(where, buffer_size=2**20, pre_buffer=False) as file,
        ):
            yield file

    def _read(self, names: Sequence[str], size: int, groups: Any = None) -> Iterator[Any]:
        with self._open() as file:
            for batch in file.iter_batches(size, groups, list(names), use_threads=groups is None):
                yield batch.select(names)  # Parquet takes a.b to mean a field of a, too

    def parts(self, names: Sequence[str], size: int) -> list[tuple[int, Iterator[Any]]]:
        starts = np.cumsum([0, *self.group_sizes])
        runs = np.array_split(np.arange(len(self.group_sizes)), 2 * pa.cpu_count())
        return [(starts[own[0]], self._read(names, size, own.tolist())) for own in runs if len(own)]


class IpcReader(ArrowReader):
    """Either of Arrow's layouts: the file, which Feather is, or the stream of Hugging Face."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source = source
        with source.local().open("rb") as file:
            self.is_stream = file.read(6) != b"ARROW1"
        with self._open(is_mapped=True) as (schema, batches):
            self._take_schema(schema)
            if self.is_stream:
                self.n = sum(map(len, batches))
            else:
                self.n = (
                    require("pyarrow.dataset").dataset(source.local(), format="ipc").count_rows()
                )

    @contextmanager
    def _open(self, is_mapped: bool = False) -> Iterator[tuple[Any, Iterator[Any]]]:
        """Mapped pages count as the process's memory, so a file is mapped only to count rows."""
        with ExitStack() as stack:
            opener = pa.memory_map if is_mapped else pa.OSFile
            file = stack.enter_context(opener(str(self.source.local())))
            if self.is_stream:
                reader = pa.ipc.open_stream(file)
                yield reader.schema, iter(reader)
            else:
                reader = pa.ipc.open_file(file)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))

    def _read(self, names: Sequence[str], size: int) -> Iterator[Any]:
        with self._open() as (_, batches):
            for batch in batches:
                own = batch.rename_columns(self.names).select(names)
                yield from (own.slice(start, size) for start in range(0, len(own), size))
