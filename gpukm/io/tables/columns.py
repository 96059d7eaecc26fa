"""Which of a table's columns are measurements, and which one names its rows."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukm.io.options import ReadOptions
from gpukm.io.tables.reader import Column, Kind

ID_NAME = re.compile(r"(?i:id|_id|uuid|guid|.*[_ .-](id|uuid))|.*[a-z](ID|Id)")
INDEX_NAME = re.compile(r"index|level_\d|unnamed: 0(\.\d)?|__index_level_\d+__|rownames?|", re.I)
# These tell an ID only if the column's numbers all differ: "visit number" may be a count.
NUMBER_NAME = re.compile(
    r"(?i:(.*[_ .-])?(no|nr|num|number|key|code|row|idx|#)\.?|.*(id|nummer)"
    r"|account|customer|client|user|patient|employee|student|invoice|ticket)|.*[a-z](No|Nr|Key)"
)
CODE_NAME = re.compile(
    r"(.*[_ .-])?(zip|(zip|post|postal)[_ .-]?code|plz|mobile|(tele|cell|mobile)?phone|tel|fax"
    r"|ssn|isbn|ean|sku|iban)([_ .-]?(no|nr|number)\.?)?",
    re.I,
)
DATE_NAME = re.compile(r"(.*[_ .-])?(date|datetime|timestamp|dob)|date[_ .-].*|.*ed_at", re.I)
VECTOR_NAME = re.compile(r"(.*[_ .-])?(emb|embeddings?|vec|vectors?|features)", re.I)
NAMED_PACKING = re.compile(r"^[\w+/=-]{20,}$|\d\.\d[^a-df-z]*\d\.\d")
LIST_IN_TEXT = re.compile(r"\[(\s*-?\d+\.\d+(e-?\d+)?,){7}")  # longer than a bounding box
# Fewer whole numbers than these could count up, or all differ, by chance.
FEWEST_CONSECUTIVE = 8
FEWEST_DENSE = 20
SHORT_VECTOR = 3  # such as a position, which may be just one more fact about a row

AN_ID = "an ID"
AN_INDEX = "a stored index"
RUNNING = "a running number"
A_CODE = "a code"
A_DATE = "a date"


class Choice(NamedTuple):
    used: list[str]
    id_column: str | None
    left_out: list[str]
    excluded: set[str]
    reasons: dict[str, str]  # why columns that hold numbers are not used


def find_column(wanted: str, names: Collection[str]) -> str:
    """The name itself, or the only one that differs from it just in case or outer spaces."""
    if wanted in names:
        return wanted
    if len(alike := [name for name in names if folded(name) == folded(wanted)]) == 1:
        return alike[0]
    more = " and more" * (len(names) > 12)
    raise ValueError(f"it has no column {wanted!r}, only {list(names)[:12]}{more}")


def folded(name: str) -> str:
    return str(name).strip().casefold()


def _all_differ(column: Column) -> bool:
    try:
        return column.cells is not None and len(column.cells.unique()) == len(column.cells)
    except pa.ArrowNotImplementedError:
        return False


def _is_running(name: str, column: Column, is_first: bool) -> bool:
    if column.integers is None or len(np.unique(column.integers)) < len(column.integers):
        return False
    count, steps = len(column.integers), np.diff(column.integers.astype(np.int64))
    if NUMBER_NAME.fullmatch(name) and not name.lower().endswith(("aid", "cid", "lid", "pid")):
        return count > 2
    if count >= FEWEST_CONSECUTIVE and ((steps == 1).all() or (steps == -1).all()):
        return True
    is_dense = int(column.integers.max()) - int(column.integers.min()) < 1.5 * count
    in_order, is_even = (steps > 0).all(), (steps == steps[:1]).all()
    return count >= FEWEST_DENSE and bool(
        (is_dense and in_order) or (is_first and (is_dense or is_even))
    )


def _is_date(name: str, column: Column) -> bool:
    """Such as 20240131; or, under a date's name, a spreadsheet's day number or a Unix time."""
    if (whole := column.integers) is None:
        return False
    years, months, days = whole.astype(np.int64) // 10**4, whole // 100 % 100, whole % 100
    is_written = (
        (years >= 1900) & (years <= 2100) & (months <= 12) & (days <= 31) & (months * days > 0)
    )
    return bool(is_written.all() or (DATE_NAME.fullmatch(name) and whole.min() > 10_000))


def why_not_measured(
    name: str, column: Column, stored_index: Sequence[str], is_first: bool
) -> str | None:
    """Why a column does not measure its rows, if it does not."""
    if ID_NAME.fullmatch(name):
        return AN_ID
    if name in stored_index or INDEX_NAME.fullmatch(name):
        return AN_INDEX
    if column.kind in (Kind.PADDED, Kind.MIXED):
        return column.kind.value
    if column.kind is Kind.NUMBERS and CODE_NAME.fullmatch(name):
        return A_CODE
    if column.kind is Kind.NUMBERS and _is_date(name, column):
        return A_DATE
    return RUNNING if column.kind is Kind.NUMBERS and _is_running(name, column, is_first) else None


def choose_columns(
    columns: dict[str, Column], stored_index: Sequence[str], options: ReadOptions
) -> Choice:
    names = list(columns)
    reasons = {
        name: reason
        for name, column in columns.items()
        if column.kind is not Kind.VECTORS
        and (reason := why_not_measured(name, column, stored_index, name == names[0]))
    }
    id_column = None if options.id_column is None else find_column(options.id_column, names)
    if id_column is None and options.usual_id is not None:
        id_column = next((n for n in names if folded(n) == folded(options.usual_id)), None)
    excluded = {find_column(name, names) for name in options.exclude}
    coded = [find_column(name, names) for name in options.categorical]
    if options.columns is None:
        free = {n: c for n, c in columns.items() if n not in excluded and n != id_column}
        wanted = {*_measurements(free, reasons, coded), *coded}
        used = [name for name in names if name in wanted]
    else:
        used = [find_column(name, names) for name in options.columns]
        used = [name for name in used if name not in excluded]
        used += [name for name in coded if name not in used]
    if not used:
        raise ValueError(f"none of its columns, {names[:12]}, holds numbers to cluster")
    reasons = {name: reason for name, reason in reasons.items() if name not in {*used}}
    if id_column is None:
        id_column = _best_id({name: columns[name] for name in reasons}, reasons)
    left_out = [name for name in names if name not in {*used, id_column}]
    is_open_choice = options.columns is None and columns[used[0]].kind is not Kind.VECTORS
    said = {
        name: reason
        for name, reason in reasons.items()
        if is_open_choice and name not in excluded and name != options.id_column
        if columns[name].kind in (Kind.NUMBERS, Kind.PADDED, Kind.MIXED) and reason != AN_ID
    }
    return Choice(used, id_column, left_out, excluded, said)


def _measurements(
    columns: dict[str, Column], reasons: dict[str, str], coded: list[str]
) -> list[str]:
    numeric = [
        name
        for name, column in columns.items()
        if column.kind in (Kind.NUMBERS, Kind.BOOLEANS) and name not in coded
    ]
    measured = [name for name in numeric if name not in reasons]
    vectors = [name for name, column in columns.items() if column.kind is Kind.VECTORS]
    packed = [name for name, column in columns.items() if _is_packed(name, column)]
    remedy = "choose with columns (--columns) or exclude (--exclude)"
    if len(vectors) > 1:
        raise ValueError(f"it has several columns of vectors, {vectors}; {remedy}")
    is_named = bool(vectors and VECTOR_NAME.fullmatch(vectors[0]))
    if vectors and measured and not is_named and _is_short(columns[vectors[0]]):
        raise ValueError(f"it has short vectors in {vectors[0]!r}, and other numbers; {remedy}")
    if packed and not vectors:
        raise ValueError(
            f"its column {packed[0]!r} holds {Kind.PACKED_VECTORS.value}; save them as lists of "
            f"numbers or, to cluster other columns, {remedy}"
        )
    # A lone column that counts up is all that there is to cluster.
    lone = [name for name in numeric if reasons.get(name) == RUNNING] * (not coded)
    return vectors or measured or lone


def _is_short(column: Column) -> bool:
    if column.cells is None:  # a typed list leaves no doubt that it is meant as a vector
        return False
    counts = pc.count_substring_regex(column.cells[:16].cast(pa.string()), r"[\d.]+(e[-+]?\d+)?")
    return (pc.max(counts).as_py() or 0) <= SHORT_VECTOR


def _is_packed(name: str, column: Column) -> bool:
    """Vectors as bytes, base64, JSON or a structure of some other program's own."""
    if (
        column.kind is not Kind.TEXT
        or column.cells is None
        or pa.types.is_temporal(column.cells.type)
    ):
        return column.kind is Kind.PACKED_VECTORS
    present = [cell for cell in column.cells[:16].to_pylist() if cell]
    first, is_named = next(iter(present), None), bool(VECTOR_NAME.fullmatch(name))
    if isinstance(first, str):
        return bool((NAMED_PACKING if is_named else LIST_IN_TEXT).search(first[:2000]))
    if isinstance(first, bytes) and {*map(len, present)} == {len(first)} and len(first) % 4 == 0:
        values = np.frombuffer(b"".join(present), np.float32)
        is_named |= len(first) > 4 and bool(
            (np.abs(values) < 1e4).all() and (np.abs(values) > 1e-6).mean() > 0.5
        )
    return is_named and isinstance(first, bytes | dict | list)


def _best_id(columns: dict[str, Column], reasons: dict[str, str]) -> str | None:
    def rank(name: str) -> tuple[bool, bool, bool, bool]:
        is_position = bool(INDEX_NAME.fullmatch(name))
        is_plain = folded(name) in ("id", "_id", "uuid", "guid")
        return is_plain, _all_differ(columns[name]), not is_position, reasons[name] == AN_ID

    candidates = [
        name
        for name, reason in reasons.items()
        if columns[name].kind not in (Kind.BLANK, Kind.PARTITION)
        if reason in (AN_ID, AN_INDEX, RUNNING)
        or (reason == Kind.PADDED.value and _all_differ(columns[name]))
        if reason == AN_ID or not CODE_NAME.fullmatch(name)
    ]
    return max(candidates, key=rank, default=None)
