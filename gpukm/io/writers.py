"""Writes arrays and tables a batch at a time."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukm.io.optional import require

# What a spreadsheet would run, and what only looks so: a signed number.
FORMULA, SIGNED_NUMBER = r"^[-+=@\t\r]", r"^[-+][\d.,]+$"


class Dialect(NamedTuple):
    """How a table is written. Without a delimiter, it is Parquet."""

    suffix: str
    delimiter: str | None = None
    decimal: str = "."


PARQUET, CSV = Dialect(".parquet"), Dialect(".csv", ",")


def dialect_like(table: Any) -> Dialect:
    """For results that should open wherever the `TableShard` that they describe does."""
    suffix, reader = table.reader.source.suffix, table.reader
    if not hasattr(reader, "delimiter"):
        return Dialect(suffix) if suffix == ".pq" else PARQUET
    if suffix not in (".csv", ".tsv") or reader.delimiter == " ":
        return CSV
    return Dialect(suffix, reader.delimiter, reader.usual_mark())


@contextmanager
def array_writer(draft: Path, dtype: Any, row_shape: tuple[int, ...] = ()) -> Iterator[Callable]:
    """Yields a function that appends rows to a .npy file."""

    count = 0

    def write_header() -> None:  # NumPy pads it so that the count can grow in place
        file.seek(0)
        described = {"descr": np.lib.format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False}
        np.lib.format.write_array_header_1_0(file, described | {"shape": (count, *row_shape)})

    def append(rows: np.ndarray) -> None:
        nonlocal count
        file.write(np.ascontiguousarray(rows, dtype).tobytes())
        count += len(rows)

    with draft.open("wb") as file:
        write_header()
        yield append
        write_header()


@contextmanager
def table_writer(draft: Path, dialect: Dialect) -> Iterator[Callable[[Any], None]]:
    """Yields a function that appends an Arrow record batch. The first gives the columns."""
    writer: Any = None

    def append(batch: Any) -> None:
        nonlocal writer
        if writer is None and dialect.delimiter is None:
            flat = [
                own.name for own in batch.schema if not own.type.num_fields
            ]  # vectors never repeat
            writer = stack.enter_context(
                require("pyarrow.parquet").ParquetWriter(draft, batch.schema, use_dictionary=flat)
            )
        elif writer is None:
            writer = _TextWriter(stack.enter_context(draft.open("wb")), batch.schema.names, dialect)
        writer.write_batch(batch)

    with ExitStack() as stack:
        yield append
    if escaped := getattr(writer, "escaped", 0):
        message = f"{escaped:,} text(s) got a leading ' so that a spreadsheet does not run them."
        warnings.warn(message, stacklevel=3)


class _TextWriter:
    """Arrow's own writer quotes all text or none, and has no decimal comma."""

    def __init__(self, file: Any, names: list[str], dialect: Dialect) -> None:
        self.pa, self.pc = require("pyarrow"), require("pyarrow.compute")
        self.file, self.dialect, self.escaped = file, dialect, 0
        self.write_batch(self.pa.record_batch([[name] for name in names], names))

    def write_batch(self, batch: Any) -> None:
        if not len(batch):
            return
        join = self.pc.binary_join_element_wise
        cells = [self._cells(column).fill_null("") for column in batch.columns]
        lines = join(*cells[:-1], join(cells[-1], "\r\n", ""), self.dialect.delimiter)
        _, offsets, text = lines.buffers()
        self.file.write(text[: np.frombuffer(offsets, np.int32)[len(lines)]])

    def _cells(self, column: Any) -> Any:
        pa, pc = self.pa, self.pc
        if pa.types.is_dictionary(column.type):
            return self._cells(column.dictionary).take(column.indices)
        cells = column.cast(pa.string())
        if pa.types.is_integer(column.type):
            return cells
        if pa.types.is_floating(column.type):
            if self.dialect.decimal == ".":
                return cells
            cells = pc.replace_substring(cells, ".", self.dialect.decimal)
        else:
            is_formula = pc.match_substring_regex(cells, FORMULA)
            if is_formula.true_count:
                is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, SIGNED_NUMBER))
                self.escaped += is_formula.true_count
                cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
        needs_quotes = pc.match_substring_regex(cells, f'["\r\n{self.dialect.delimiter}]')
        if not needs_quotes.true_count:
            return cells
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        return pc.if_else(needs_quotes, quoted, cells)
