"""Works out a CSV file's layout from its first lines, and refuses to guess where it is unclear."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

DELIMITERS = "\t;|,"  # in a tie a comma loses, since it may be a decimal mark
MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?", "."}
# Anything that a person would call a number, whether or not it can be read without guessing.
NUMERIC = re.compile(
    r"[-+\u2212(]*\s*[$€£¥]?\s*[-+]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s*[%$€£)-]?|[-+]?inf(inity)?",
    re.I,
)
DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.I)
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


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many records have it."""
    return Counter(len(record.cells) for record in reversed(records)).most_common(1)[0]


def _fit(records: list[Record]) -> tuple[float, float]:
    """How well a delimiter did: by records of equal width, and then by cells that are numbers."""
    width, count = _usual_width(records)
    numbers = sum(bool(NUMERIC.fullmatch(cell)) for cell in records[-1].cells)
    return (count / len(records), numbers / len(records[-1].cells)) if width > 1 else (0, 0)


def _may_be_one_column(lines: list[str]) -> bool:
    """Whether a single name stands over numbers whose commas could be decimal marks."""
    name, *rest = [line.strip() for line in lines if line.strip()]
    are_numbers = all(map(NUMERIC.fullmatch, rest)) and any(map(DECIMAL_COMMA.fullmatch, rest))
    return "," not in name and are_numbers


def split_table(lines: list[str], decimal: str | None) -> tuple[str, list[Record]]:
    """The delimiter, and the records after any title."""
    readings = {delimiter: _records(lines, delimiter) for delimiter in DELIMITERS}
    if not all(readings.values()):
        raise ValueError("it is empty")
    if decimal != "." and _may_be_one_column(lines):
        if decimal is None:
            raise ValueError(
                "its commas may part columns or be decimal marks; give the mark with decimal"
            )
        return ";", readings[";"]
    delimiter = max(readings, key=lambda key: _fit(readings[key]))
    width = _usual_width(readings[delimiter])[0]

    def is_title(record: Record) -> bool:
        filled, count = [cell for cell in record.cells if cell], len(record.cells)
        is_short = count < width - 1 or count == 1 < width
        is_padded = width > 2 and len(filled) == 1 and bool(record.cells[0])
        return (is_short or is_padded) and not all(map(NUMERIC.fullmatch, filled))

    records = list(itertools.dropwhile(is_title, readings[delimiter]))
    if not records:
        raise ValueError("it has a title but no table")
    return delimiter if width > 1 else ",", records


def holds_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(bool(NUMERIC.fullmatch(cell)) for cell in present) >= len(present)


def is_header(top: list[str], body: list[list[str]], is_numeric: list[bool]) -> bool:
    if any(yes and not holds_numbers([cell]) for cell, yes in zip(top, is_numeric, strict=True)):
        return True
    named = [cell for cell in top if cell]
    steps = np.diff([int(cell) for cell in named]) if all(map(str.isdecimal, named)) else [0]
    is_sequence = len(named) > 1 and min(steps) == max(steps) > 0  # such as years
    is_apart = not any(all(map(str.isdecimal, cells)) for cells in body)
    if is_sequence and named[:2] == ["0", "1"] and (len(named) > 4 or is_apart):
        return True  # as pandas writes an array
    is_doubtful = is_sequence and bool(body) and (is_apart or named[:2] == ["0", "1"])
    if is_doubtful or any(is_numeric) != all(is_numeric):
        raise ValueError(f"its first row, {top[:6]}, may be names or values; say which with header")
    return not any(is_numeric)


def decimal_mark(cells: list[str], delimiter: str) -> str:
    commas = [cell for cell in cells if DECIMAL_COMMA.fullmatch(cell)]
    marked = commas or [cell for cell in cells if "." in cell and delimiter == ";"]
    if marked and all(map(MAYBE_THOUSANDS.fullmatch, marked)):
        raise ValueError(f"{marked[0]!r} may be a decimal or thousands; give the mark with decimal")
    return "," if commas else "."
