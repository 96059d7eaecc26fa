"""The reader for text tables and workbooks: what their columns hold, and their decimal marks."""

import csv
import datetime
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukm.io.optional import require
from gpukm.io.options import ReadOptions
from gpukm.io.sources import Source
from gpukm.io.tables import cells
from gpukm.io.tables.census import Census, add_cells, decimal_mark
from gpukm.io.tables.delimited import TextFile, as_text
from gpukm.io.tables.layout import YEARS
from gpukm.io.tables.reader import Batch, Column, Kind, Reader

SAMPLED_ROWS = 10_000
SAMPLED_CELLS = 100_000


class TextReader(Reader):
    """The first rows suggest what each column holds. Where they leave doubt, all rows decide."""

    def __init__(self, source: Source, options: ReadOptions, file: TextFile | None = None) -> None:
        self.source, self.decimal = source, options.decimal
        self.file = file = file or TextFile(source, options)
        self.names, self.repeated = file.names, file.repeated
        self.has_header = file.layout.names is not None
        self.delimiter = file.layout.delimiter
        self.censuses: dict[str, Census] = {}
        self.units: dict[str, str] = {}
        self.counted_whole: set[str] = set()
        self.head: Any = self._first_rows(1)[0] if self.names else None
        self.n = 0 if self.head is None else None

    def _first_rows(self, count: int) -> tuple[Any, bool]:
        """At least `count` rows if there are that many, and whether that is the whole file."""
        found: list[Any] = []
        with closing(self.file.batches(as_text(self.names))) as batches:  # type: ignore[type-var]
            for batch in batches:
                if sum(map(len, found)) >= count:
                    break
                found.append(batch.columns)
            else:
                count = 0
        return pa.concat_batches(found) if found else None, not count

    def describe(self, names: Sequence[str], thorough: bool = True) -> dict[str, Column]:
        most = max(
            20, min(SAMPLED_ROWS, SAMPLED_CELLS // len(self.names)) // (1 if thorough else 16)
        )
        rows, is_whole = self._first_rows(most) if thorough else (self.head, False)
        is_whole, rows = is_whole and len(rows) <= most, rows[:most]
        self._count(names, [rows], is_whole)
        numeric = [name for name in names if self.censuses[name].kind is Kind.NUMBERS]
        self.units |= {name: cells.unit_of(rows[name][:64]) for name in numeric}
        columns = {name: self._column(name, rows[name]) for name in names}
        if thorough and not is_whole:
            doubtful = [name for name, column in columns.items() if _is_doubtful(column)]
            self._count_whole(doubtful)
            columns |= {name: self._column(name, rows[name]) for name in doubtful}
        return columns

    def _count(self, names: Sequence[str], batches: Any, is_whole: bool) -> None:
        counted = [Census() for _ in names]
        for batch in batches:
            add_cells(counted, [batch[name] for name in names])
        self.censuses |= zip(names, counted, strict=True)
        self.counted_whole |= set(names) if is_whole else set()

    def _count_whole(self, names: Sequence[str]) -> None:
        if names := [name for name in names if name not in self.counted_whole]:
            self._count(names, (own.columns for own in self.file.batches(as_text(names))), True)

    def _column(self, name: str, first: Any) -> Column:
        census, integers = self.censuses[name], None
        if census.kind is Kind.NUMBERS and re.fullmatch(r"\s*\+?\d+(\.0)?\s*", first[0].as_py()):
            texts = pc.replace_substring_regex(cells.trimmed(first), r"\.0$", "")
            if cells.matches(texts, r"^(\+\d{7,15})?$").all():  # telephone numbers
                return Column(Kind.TEXT, cells=first)
            whole = texts.filter(cells.matches(texts, r"^\d{1,18}$"))
            if len(whole) >= max(len(texts) - 1, 1):  # a closing row of totals may have none
                integers = whole.cast(pa.int64()).to_numpy()
        return Column(census.kind, np.dtype(np.float64), first, integers)

    def _marks(self, names: Sequence[str]) -> dict[str, str | None]:
        """Each column's decimal mark, so far as the cells that were counted settle it."""
        if self.decimal:
            return dict.fromkeys(names, self.decimal)
        counted = self.censuses.values()
        others = {own.mark for own in counted if own.mark and own.kind is Kind.NUMBERS}
        return {
            name: decimal_mark(self.censuses[name], others, self.delimiter)
            if name in self.counted_whole or self.censuses[name].mark or len(others) == 1
            else None
            for name in names
        }

    def usual_mark(self) -> str:
        marks = (own.mark for own in self.censuses.values() if own.kind is Kind.NUMBERS)
        return self.decimal or next(filter(None, marks), ".")

    def batches(self, names: Sequence[str], numeric: Sequence[str], size: int) -> Iterator[Batch]:
        if uncounted := [name for name in numeric if name not in self.censuses]:
            self._count(uncounted, [self.head], False)
        marks = self._marks(numeric)
        usual = next((mark for mark in marks.values() if mark), ".")
        types = as_text(names)
        for name, mark in marks.items():
            if self.censuses[name].kind is Kind.BOOLEANS:
                types[name] = pa.bool_()
            elif mark in (usual, None) and not self.units.get(name):
                # Until a mark is settled, Arrow must refuse any cell that has one.
                types[name] = pa.float64() if mark else pa.int64()
        schema = None
        for batch in self.file.batches(types, usual):
            columns = batch.columns
            if schema is None or not columns.schema.equals(schema):
                schema = columns.schema
                texts = [name for name in numeric if pa.types.is_string(schema.field(name).type)]
            if texts:
                unsettled = [name for name in texts if marks[name] is None]
                if any(cells.matches(columns[name], r"\d[.,]|[.,]\d").any() for name in unsettled):
                    marks = self._settled(numeric)
                arrays = dict(zip(names, columns.columns, strict=True))
                for name in texts:
                    if marks[name] is None:
                        self._refuse_unclear(batch, name)
                    unit = self.units.get(name) or cells.unit_of(columns[name])
                    self.units[name] = unit
                    arrays[name] = pa.array(
                        self.file.numbers(batch, name, marks[name] or ".", unit)
                    )
                columns = pa.record_batch(arrays)
            yield Batch(columns, batch.where)

    def _settled(self, names: Sequence[str]) -> dict[str, str | None]:
        self._count_whole([name for name, mark in self._marks(names).items() if mark is None])
        return self._marks(names)

    def _refuse_unclear(self, batch: Batch, name: str) -> None:
        if len(rows := np.flatnonzero(cells.classify(batch.columns[name]) & cells.Is.MARKED)):
            raise ValueError(
                f"the mark in {batch.columns[name][rows[0]].as_py().strip()!r} "
                f"({batch.where(rows[0])}, column {name!r}) may be a decimal or thousands mark; "
                "give the decimal mark with decimal (--decimal)"
            )

    def last_rows(self) -> list[list[str]]:
        return self.file.last_rows(3)


def _is_doubtful(column: Column) -> bool:
    """Whether later rows could change the verdict: values after blanks, or a leading zero."""
    if column.integers is None:
        return column.kind in (Kind.BLANK, Kind.MIXED)
    lengths = pc.min_max(pc.utf8_length(column.cells)).as_py()
    low, high = column.integers.min(), column.integers.max()
    are_years = YEARS.start <= low <= high < YEARS.stop
    is_running = bool((np.diff(column.integers) == 1).all())
    return lengths["min"] == lengths["max"] > 3 and not are_years and not is_running


class _Sheet(TextFile):
    """A workbook's sheet as tab-separated text, with a line for each of its rows."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        calamine = require("python_calamine")
        try:
            with calamine.CalamineWorkbook.from_path(source.local()) as book:
                names = [options.key] if options.key in book.sheet_names else book.sheet_names
                filled = {name: book.get_sheet_by_name(name) for name in names}
                filled = {name: sheet for name, sheet in filled.items() if sheet.height}
                if options.key not in (None, *book.sheet_names) or len(filled) > 1:
                    raise ValueError(f"its sheets are {names[:12]}; choose one with key (--key)")
                rows = [row for own in filled.values() for row in own.to_python(False)]
        except calamine.CalamineError as error:
            raise ValueError(str(error)) from error
        lines = io.StringIO()
        csv.writer(lines, delimiter="\t", lineterminator="\n").writerows(
            [_shown(cell, options.decimal or ".") for cell in row] for row in rows
        )
        self.text = lines.getvalue().encode()
        super().__init__(source, replace(options, encoding=None, quotes=True), "\t")

    def open(self) -> AbstractContextManager[Any]:
        return io.BytesIO(self.text)


def _shown(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        if cell.is_integer():
            return str(int(cell))
        # With a fourth decimal, the mark cannot be taken for one of thousands.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell)).replace(".", decimal)
    return cell.isoformat() if isinstance(cell, datetime.date) else " ".join(str(cell).splitlines())


def open_workbook(source: Source, options: ReadOptions) -> TextReader:
    return TextReader(source, options, _Sheet(source, options))
