"""A text table's layout, from its first lines. Where it is unclear, it is not guessed."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpukm.io.options import ReadOptions
from gpukm.io.tables.cells import Is, classify
from gpukm.io.tables.text import LONGEST_RECORD, Quoting

DELIMITERS = "\t;|, "  # in a tie a comma loses, since it may be a decimal mark
SAMPLED_RECORDS = 200
VALUE = Is.NUMBER | Is.BOOLEAN | Is.VECTOR
YEARS = range(1900, 2101)
ASK_HEADER = "say which with header (--header or --no-header)"

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))  # a long text is no error


class Record(NamedTuple):
    line: int  # how many lines come before it
    stop: int  # the same for the next record
    cells: list[str]


class Layout(NamedTuple):
    delimiter: str
    width: int
    skipped: int  # lines above the first row of values
    names: list[str] | None
    numeric: list[int]  # columns that hold only numbers, which tell a row from a line of prose
    has_spaced_quotes: bool  # a space after each delimiter, which Arrow cannot take before a quote


def records(block: bytes, delimiter: str, quotes: bool = True) -> Iterator[Record]:
    """Slower than Arrow, but it takes rows of any width and tells their lines."""
    lines = (f"{line}\n" for line in block.decode().replace("\0", "").split("\n")[:-1])
    if delimiter == " ":
        lines = (f"{line.strip()}\n".replace("\t", " ") for line in lines)
    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)  # type: ignore[arg-type]
    line = 0
    for cells in reader:
        yield Record(line, reader.line_num, cells)
        line = reader.line_num


def _filled(head: bytes, delimiter: str, quotes: bool) -> list[Record]:
    block = Quoting(delimiter).whole_records(head, True)[0] if quotes else head
    found = (
        own._replace(cells=[cell.strip() for cell in own.cells])
        for own in records(block, delimiter, quotes)
    )
    return list(itertools.islice((own for own in found if any(own.cells)), SAMPLED_RECORDS))


def _flags(cells: list[str]) -> np.ndarray:
    return classify(pa.array(cells, pa.string()))


def _usual_width(found: list[Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many records have it."""
    return Counter(len(record.cells) for record in reversed(found)).most_common(1)[0]


def _merit(found: list[Record], delimiter: str) -> tuple[float, bool, float]:
    """How well a delimiter did: by records of equal width, and then by cells that are values."""
    found = [own for own in found if not own.cells[0].startswith("#")] or found
    width, count = _usual_width(found)
    if width == 1:
        return 0, False, 0
    last = next(own for own in reversed(found) if len(own.cells) == width)
    values = float(np.mean(_flags(last.cells[:64]) & VALUE > 0))
    if delimiter == " " and (not values or any(cell[-1:] in ",;|" for cell in last.cells)):
        return 0, False, 0
    share = count / len(found)
    return share if values else share / 2, delimiter == "\t", values


def _delimiter(head: bytes, options: ReadOptions) -> tuple[str, list[Record]]:
    quotes = options.quotes is not False
    if declared := re.match(rb'"?sep=([^\w"])"?\r?\n', head, re.I):  # as Excel reads it
        return declared[1].decode(), _filled(head, declared[1].decode(), quotes)[1:]
    present = [own for own in DELIMITERS if own.encode() in head or own == ","]
    readings = {delimiter: _filled(head, delimiter, quotes) for delimiter in present}
    if not all(readings.values()):
        return ",", []
    merits = {delimiter: _merit(found, delimiter) for delimiter, found in readings.items()}
    best = max(merits, key=merits.__getitem__)
    if not merits[best][0]:
        return ",", readings[","]
    if best == "," and options.decimal != ".":
        name, *rest = whole = _filled(head, ";", quotes)
        flags = _flags([own.cells[0] for own in rest])
        is_one_column = "," not in name.cells[0] or options.decimal == ","
        if is_one_column and _usual_width(whole)[0] == 1 and rest and (flags & Is.COMMA).all():
            if options.decimal is None:
                raise ValueError(
                    "its commas may part columns or be decimal marks; give the mark with decimal "
                    "(--decimal)"
                )
            return ";", whole
    return best, readings[best]


def find_layout(head: bytes, options: ReadOptions, known: str | None = None) -> Layout | None:
    """None if there is nothing in the file. `known` is the delimiter, if it needs no finding."""
    delimiter, found = (known, _filled(head, known, True)) if known else _delimiter(head, options)
    if not found:
        return None
    width = _usual_width([own for own in found if own.cells[0][:1] != "#"] or found)[0]
    found = _below_titles(found, width, delimiter)
    top, *rest = found
    cells, body = top.cells, [own.cells for own in rest if len(own.cells) == width]
    if len(cells) == width - 1 and not (_flags(cells) & VALUE).any():
        # R gives row names no heading; other programs end each row with a delimiter.
        cells = ["", *cells] if any(own[-1] for own in body) else [*cells, ""]
    elif len(cells) > width and any(cells[width:]):  # rows may leave out their last, empty cells
        width = len(cells)
    cells = (cells + [""] * width)[:width]
    body = [(own + [""] * width)[:width] for own in body]
    has_header = _is_header(cells, body, options) if options.header is None else options.header
    has_spaced_quotes = delimiter != " " and f'{delimiter} "'.encode() in head
    skipped = top.stop if has_header else top.line
    flags = _flags([cell for row in body[:8] for cell in row]).reshape(-1, width)
    is_numeric = (flags & Is.NUMBER).any(axis=0) & (flags & (Is.NUMBER | Is.GAP)).all(axis=0)
    names, numeric = cells if has_header else None, np.flatnonzero(is_numeric).tolist()
    return Layout(delimiter, width, skipped, names, numeric, has_spaced_quotes)


def _below_titles(found: list[Record], width: int, delimiter: str) -> list[Record]:
    """Drops the lines above the names: titles, comments, export details and groups' names."""

    def has_values(record: Record) -> bool:
        return bool((_flags(record.cells) & VALUE).any())

    def is_names(record: Record) -> bool:
        return width - 1 <= sum(map(bool, record.cells)) <= width and not has_values(record)

    for index, (record, following) in enumerate(itertools.zip_longest(found, found[1:])):
        cells, filled = record.cells, [cell for cell in record.cells if cell]
        if cells[0].startswith("#") and following:
            first = cells[0].lstrip("# ")  # NumPy writes names as a comment
            names = [first, *cells[1:]] if first or delimiter != " " else cells[1:]
            if len(names) == width and has_values(following) and following.cells[0][:1] != "#":
                names[0] = names[0] if cells[0] != "#" or delimiter == " " else "#"
                return [record._replace(cells=names), *found[index + 1 :]]
            continue
        is_short = len(cells) < width - 1 or len(cells) == 1 < width
        is_padded = width > 2 and len(filled) == 1 and bool(cells[0])
        is_title = (is_short or is_padded) and not (_flags(filled) & VALUE).all()
        later = found[index + 1 : index + 12]
        is_above_names = len(filled) < width and any(
            is_names(own) and sum(map(bool, own.cells)) > len(filled) for own in later
        )
        is_detail = is_above_names and (not has_values(record) or len(filled) <= 2)
        if not (is_title or is_detail):
            return found[index:]
    raise ValueError("it has a title but no table")


def _is_header(top: list[str], body: list[list[str]], options: ReadOptions) -> bool:
    body = body[: max(8, 20_000 // len(top))]
    flags = _flags([cell for row in [top, *body] for cell in row]).reshape(-1, len(top))
    is_value, is_gap = flags & VALUE > 0, flags & Is.GAP > 0
    is_word = ~is_value & ~is_gap
    holds_values = is_value[1:].sum(axis=0) >= np.maximum(is_word[1:].sum(axis=0), 1)
    if (is_word[0] & holds_values).any() or not is_value[0].any():
        return True
    if not body:
        return bool(is_word[0].any())
    verdict = _numbers_are_names(top, body, flags)
    if verdict is None or (not verdict and is_word[0].any() and not (flags[0] & Is.VECTOR).any()):
        if options.columns and {*options.columns} <= {*top}:
            return True
        raise ValueError(f"its first row, {top[:6]}, may be names or values; {ASK_HEADER}")
    return verdict


def _numbers_are_names(top: list[str], body: list[list[str]], flags: np.ndarray) -> bool | None:
    """For a first row of numbers, such as years or wavelengths. None if it cannot be told."""

    def number(cell: str) -> float:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return np.nan

    columns = np.flatnonzero(flags[0] & Is.NUMBER)
    table = np.array([[number(row[column]) for column in columns] for row in [top, *body]])
    with np.errstate(invalid="ignore"):
        steps = np.diff(table)
    first, rows = table[0], table[1:]
    if len(first) < 2 or not ((steps[0] > 0).all() or (steps[0] < 0).all()):
        return False
    is_digits = flags[:, columns] & Is.DIGITS > 0
    is_apart = is_digits[0].all() and not is_digits[1:].all(axis=1).any()
    is_year = (table >= YEARS.start) & (table < YEARS.stop)
    if is_digits[0].all() and is_year[0].all() and not is_year[1:].all(axis=1).any():
        return True if is_year[1:].mean() < 0.1 and len(first) > 2 else None
    is_even = np.allclose(steps[0], steps[0, 0])
    if is_digits[0].all() and is_even and first[0] == 0 and first[1] == 1:
        return True if len(first) > 4 or is_apart else None  # as pandas writes an array
    in_order = (steps[1:] * steps[0] > 0).all(axis=1)
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    is_outside = len(rows) > 2 and ((first > 2 * high - low) | (first < 2 * low - high)).all()
    is_even_too = np.isclose(steps[1:], steps[1:, :1]).all(axis=1)
    is_odd_one = (len(first) > 7 and not in_order.any()) or (is_even and not is_even_too.any())
    return None if is_outside or is_odd_one or (is_even and is_apart) else False
