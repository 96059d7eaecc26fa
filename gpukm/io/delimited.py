"""CSV and TSV files. The start of a file decides its layout; pyarrow reads the rest as text."""

import csv
import itertools
import re
import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukm.datasets.dataset import Piece
from gpukm.io.optional import require
from gpukm.io.tables import TableOptions, TableShard

SAMPLED_LINES, LONGEST_LINE = 500, 2**22
MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?", "."}
# Anything that a person would call a number, whether or not it can be read without guessing.
NUMERIC = re.compile(
    r"[-+\u2212(]*\s*[$€£¥]?\s*[-+]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s*[%$€£)-]?|[-+]?inf(inity)?",
    re.I,
)
DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.I)
TOTAL = re.compile(r"\s*(grand )?(totals?|sum)\W*", re.I)
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Record(NamedTuple):
    line: int  # the lines before it
    cells: list[str]


def _records(lines: list[str], delimiter: str) -> list[Record]:
    reader, records, line = csv.reader(lines, delimiter=delimiter), [], 0
    for cells in reader:
        if any(cell.strip() for cell in cells):
            records.append(Record(line, [cell.strip() for cell in cells]))
        line = reader.line_num
    return records


def _layout(lines: list[str], decimal: str | None) -> tuple[str, list[Record]]:
    """The delimiter that gives most lines the same width, and the records after any title."""
    filled = [line.strip() for line in lines if line.strip()]
    could_be_one_column = len(filled) > 1 and "," not in filled[0] and decimal != "."
    if (
        could_be_one_column
        and all(map(NUMERIC.fullmatch, filled[1:]))
        and any(map(DECIMAL_COMMA.fullmatch, filled))
    ):
        if decimal is None:
            raise ValueError(
                "its commas may part columns or be decimal marks; give the mark with decimal"
            )
        return ";", _records(lines, ";")
    layouts = []
    for delimiter in "\t;|,":  # in a tie a comma loses, since it may be a decimal mark
        if records := _records(lines, delimiter):
            width, count = Counter(len(record.cells) for record in reversed(records)).most_common(
                1
            )[0]
            numbers = np.mean([bool(NUMERIC.fullmatch(cell)) for cell in records[-1].cells])
            rank = (count / len(records), numbers) if width > 1 else (0, 0)
            layouts.append((rank, delimiter, width, records))
    if len(layouts) < 4:
        raise ValueError("it is empty")
    _, delimiter, width, records = max(layouts, key=lambda layout: layout[0])

    def is_title(record: Record) -> bool:
        filled = [cell for cell in record.cells if cell]
        is_text = not all(map(NUMERIC.fullmatch, filled))
        is_padded = width > 2 and len(filled) == 1 and bool(record.cells[0])
        return is_text and (
            len(record.cells) < width - 1 or len(record.cells) == 1 < width or is_padded
        )

    return delimiter if width > 1 else ",", list(itertools.dropwhile(is_title, records))


def _is_numeric(cells: tuple[str, ...]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(bool(NUMERIC.fullmatch(cell)) for cell in present) >= len(present)


class DelimitedShard(TableShard):
    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path, self.name, self.id_column = path, str(path), None
        self.dtype = np.dtype(np.float64)
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(
                itertools.islice(iter(lambda: file.readline(LONGEST_LINE), ""), SAMPLED_LINES)
            )
        self.delimiter, records = _layout(lines, options.decimal)
        if not records:
            raise ValueError("it has a title but no table")
        top, self.width = records[0].cells, len(records[0].cells)
        body = [record.cells for record in records[1:] if len(record.cells) == self.width]
        by_column = list(zip(*body or [top], strict=True))
        is_numeric = [_is_numeric(cells) if body else True for cells in by_column]
        self.has_header = (
            self._looks_like_header(top, body, is_numeric)
            if options.header is None
            else options.header
        )
        self.names = top if self.has_header else [str(number + 1) for number in range(self.width)]
        self.n = 0 if self.has_header and len(records) == 1 and len(lines) < SAMPLED_LINES else None
        self.skipped_lines = records[0].line
        is_blank = [not (top[i] or any(cells)) for i, cells in enumerate(by_column)]
        numeric = [
            name
            for name, yes, blank in zip(self.names, is_numeric, is_blank, strict=True)
            if yes and not blank
        ]
        self.choose_columns(
            [n for n, blank in zip(self.names, is_blank, strict=True) if not blank],
            numeric,
            options,
        )
        self.d, self.columns = len(self.used), self.used if self.has_header else None
        self.places = [self.names.index(name) for name in self.used]
        cells = [
            cell
            for place in self.places
            for cell in (*by_column[place], *top[place : place + (not self.has_header)])
        ]
        self.decimal = options.decimal or self._decimal_mark(cells)

    @staticmethod
    def _looks_like_header(top: list[str], body: list[list[str]], is_numeric: list[bool]) -> bool:
        if any(yes and not _is_numeric((cell,)) for cell, yes in zip(top, is_numeric, strict=True)):
            return True
        named = [cell for cell in top if cell]
        steps = np.diff([int(cell) for cell in named]) if all(map(str.isdecimal, named)) else [0]
        is_sequence = len(named) > 1 and min(steps) == max(steps) > 0  # such as years
        is_apart = not any(all(map(str.isdecimal, cells)) for cells in body)
        if is_sequence and named[:2] == ["0", "1"] and (len(named) > 4 or is_apart):
            return True  # as pandas writes an array
        is_doubtful = is_sequence and bool(body) and (is_apart or named[:2] == ["0", "1"])
        if is_doubtful or any(is_numeric) != all(is_numeric):
            raise ValueError(
                f"its first row, {top[:6]}, may be names or values; say which with header"
            )
        return not any(is_numeric)

    def _decimal_mark(self, cells: list[str]) -> str:
        commas = [cell for cell in cells if DECIMAL_COMMA.fullmatch(cell)]
        points = [cell for cell in cells if "." in cell] if self.delimiter == ";" else []
        for marked in (commas, points):
            if (
                marked
                and all(map(MAYBE_THOUSANDS.fullmatch, marked))
                and (marked is commas or not commas)
            ):
                raise ValueError(
                    f"{marked[0]!r} may be a decimal or thousands; give the mark with decimal"
                )
        return "," if commas else "."

    def pieces(self, size: int) -> Iterator[Piece]:
        pyarrow, reading, first = require("pyarrow"), require("pyarrow.csv"), 0
        names = [str(place) for place in range(self.width)]

        totals = np.zeros(self.d)

        def odd_row(row: Any) -> str:
            return "error" if row.text.strip(f'{self.delimiter} \t"') else "skip"

        try:
            with reading.open_csv(
                self.path,
                reading.ReadOptions(
                    column_names=names,
                    skip_rows=self.skipped_lines,
                    block_size=LONGEST_LINE,
                    use_threads=False,
                ),
                reading.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=odd_row
                ),
                reading.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
            ) as batches:
                for number, batch in enumerate(batches):
                    piece = self._parsed(batch.slice(self.has_header and number == 0), first)
                    first += len(piece.values)
                    totals = totals + piece.values.sum(axis=0)
                    self._refuse_totals(batch, piece, totals, first)
                    yield piece
        except pyarrow.ArrowException as error:
            raise ValueError(f"cannot read {self.name}: {error}") from error

    def _refuse_totals(self, batch: Any, piece: Piece, totals: np.ndarray, count: int) -> None:
        """A spreadsheet's closing row of totals would become a cluster of its own."""
        if len(piece.values) and count > 2:
            is_sum = np.isclose(2 * piece.values[-1], totals) & (totals != 0)
            last_cells = (cell for row in batch[-8:].to_pylist() for cell in row.values())
            if is_sum.any() and any(map(TOTAL.fullmatch, last_cells)):
                raise ValueError(
                    f"{self.name} ends with totals, in row {count - 1}; remove that row."
                )

    def _parsed(self, batch: Any, first: int) -> Piece:
        compute = require("pyarrow.compute")

        def is_empty(column: Any) -> np.ndarray:
            return compute.equal(compute.utf8_trim_whitespace(column), "").to_numpy(
                zero_copy_only=False
            )

        if is_empty(batch[self.places[0]]).any():
            is_blank = np.logical_and.reduce([is_empty(column) for column in batch.columns])
            if between := np.trim_zeros(~is_blank, "b").size - np.count_nonzero(~is_blank):
                warnings.warn(
                    f"{self.name}: skipped {between:,} row(s) with every cell empty.", stacklevel=1
                )
            batch = batch.filter(~is_blank)
        values = np.empty((len(batch), self.d))
        for column, place in enumerate(self.places):
            text = compute.utf8_trim_whitespace(batch[place])
            values[:, column] = self._numbers(text, self.used[column], first)
        return Piece(
            values, None if self.id_column is None else batch[self.names.index(self.id_column)]
        )

    def _numbers(self, text: Any, name: str, first: int) -> np.ndarray:
        compute = require("pyarrow.compute")

        def convert(cells: Any) -> np.ndarray | None:
            if self.decimal == ",":  # a point could then only be a thousands mark, which is refused
                cells = compute.replace_substring(
                    compute.replace_substring(cells, ".", "_"), ",", "."
                )
            try:
                numbers = cells.cast("float64").to_numpy()
            except require("pyarrow").ArrowInvalid:
                return None
            return numbers if np.isfinite(numbers).all() else None

        if (numbers := convert(text)) is not None:
            return numbers
        row = bisect_left(
            range(len(text)), True, key=lambda last: convert(text[: last + 1]) is None
        )
        cell = text[row].as_py()
        what = (
            "a missing value"
            if cell.lower() in MISSING
            else f"{cell[:40]!r}, which is not a plain number,"
        )
        raise self.refuse(first + row, name, what)
