"""What a cell of text is: a number under either decimal mark, a gap, a boolean or a vector.

The patterns run in Arrow's regular expression engine, over many cells at once.
"""

from contextlib import suppress
from enum import IntFlag, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukm.datasets.vectors import OddRow

GAPS = [
    "", "NA", "N/A", "#N/A", "<NA>", "NaN", "-NaN", "NULL", "None", "\\N", "-", "--", "\u2013", "?",
    ".", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NAME?",
]  # fmt: skip
GAP_SPELLINGS = sorted({form for gap in GAPS for form in (gap, gap.lower(), gap.upper())})
SPACES = " '\u2019\u00a0\u202f"  # which, between digits, can only part thousands
UNIT = "[$€£¥₹%]"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"([1-9]\d{{0,2}}([{thousands}]\d{{2}})*([{thousands}{SPACES}]\d{{3}})+|\d+)"
    return rf"^[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf|infinity)$"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
_VALUE = r"([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)"
_NEXT = rf"[,;|\s]+{_VALUE}"
VECTOR = "|".join(
    [
        rf"^([\w.]+\()?[\[{{][\[\s]*(np\.\w+\()?{_VALUE}\)?(({_NEXT})?\s*\]\)?$|{_NEXT}\s*\}}$)",
        rf"^([\w.]+\()?[\[{{(][\[\s]*{_VALUE}({_NEXT}){{2}}",
        rf"^\(\s*{_VALUE}\s*,\s*(\[|{_VALUE}\s*\)$)",
        rf"^\[(['\"]{_VALUE}['\"],\s*){{3}}",
        rf"^\[\s*np\.\w+\({_VALUE}\),",
        rf"^[-+]?\d*\.\d+(e[-+]?\d+)?({_NEXT}){{3,}}$",
    ]
)


class Is(IntFlag):
    GAP = auto()
    POINT = auto()  # a number if the decimal mark is a point
    COMMA = auto()
    MARKED = auto()  # a number with a point or a comma in it
    PADDED = auto()  # digits after a leading zero
    DIGITS = auto()
    BOOLEAN = auto()
    VECTOR = auto()
    NUMBER = POINT | COMMA


def is_text(kind: Any) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or kind == pa.string_view()


def matches(cells: Any, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(cells, pattern, ignore_case=True)
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def _is_among(cells: Any, words: list[str]) -> np.ndarray:
    wanted = pa.array([word.lower() for word in words])
    return pc.is_in(pc.utf8_lower(cells), wanted).to_numpy(zero_copy_only=False)


def trimmed(cells: Any) -> Any:
    return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))


def _bare(cells: Any) -> Any:
    """Without a currency or percent sign, and with a plain minus for an accountant's brackets."""
    if not matches(cells, f"{UNIT}|^[(\u2212]").any():
        return cells
    for pattern, replacement in (
        (rf"^([-+(\x{{2212}}]?)\s*{UNIT}[\s{SPACES}]*|[\s{SPACES}]*{UNIT}(\)?)$", r"\1\2"),
        (r"^\(([\d.,]+)\)$|^\x{2212}(.*)", r"-\1\2"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def classify(cells: Any) -> np.ndarray:
    """The `Is` flags of each cell."""
    coded = trimmed(cells).dictionary_encode()
    texts = coded.dictionary
    flags = np.zeros(len(texts), np.uint8)
    bare = _bare(texts)
    for flag, holds in (
        (Is.GAP, _is_among(texts, GAPS)),
        (Is.BOOLEAN, _is_among(texts, ["true", "false"])),
        (Is.POINT, matches(bare, NUMBER["."])),
        (Is.COMMA, matches(bare, NUMBER[","])),
        (Is.DIGITS, digits := pc.ascii_is_decimal(texts).to_numpy(zero_copy_only=False)),
        (Is.PADDED, digits & matches(texts, "^0.")),
    ):
        flags[holds] |= np.uint8(flag)
    flags[(flags & Is.NUMBER > 0) & matches(texts, "[.,]")] |= np.uint8(Is.MARKED)
    if len(others := np.flatnonzero(flags == 0)):
        flags[others[matches(texts.take(others), VECTOR)]] = Is.VECTOR
    return flags[coded.indices.to_numpy()]


def unit_of(cells: Any) -> str:
    """The first currency or percent sign in these cells."""
    found = pc.extract_regex(cells, f"(?P<unit>{UNIT})").drop_null()
    return found[0]["unit"].as_py() if len(found) else ""


def to_numbers(cells: Any, decimal: str = ".", unit: str = "", strict: bool = True) -> np.ndarray:
    """float64, with NaN for gaps and 1 and 0 for booleans.

    Any other text raises `OddRow` or, unless `strict`, is a gap too.
    """
    texts = trimmed(cells)
    with suppress(pa.ArrowInvalid):  # plain numbers need none of the patterns
        if (
            decimal == "."
            and not unit
            and np.isfinite(values := texts.cast(pa.float64()).to_numpy()).all()
        ):
            return values
    bare, values = _bare(texts), np.full(len(texts), np.nan)
    is_number = matches(bare, NUMBER[decimal])
    has_unit = matches(texts, UNIT) & is_number
    if has_unit.any():  # euros among dollars, or percentages among shares, cannot be compared
        is_number &= ~has_unit | (matches(texts, f"[{unit}]") if unit else False)
    if unit == "%":
        is_number &= has_unit | matches(texts, r"^0$")
    thousands = "," if decimal == "." else "."
    plain = pc.replace_substring_regex(bare.filter(is_number), rf"^\+|[{thousands}{SPACES}]", "")
    values[is_number] = pc.replace_substring(plain, decimal, ".").cast(pa.float64()).to_numpy()
    values /= 100 if unit == "%" else 1
    if not is_number.all():
        values[_is_among(texts, ["true"])], values[_is_among(texts, ["false"])] = 1, 0
    is_odd = np.isinf(values) | (np.isnan(values) & ~_is_among(texts, GAPS))
    if strict and is_odd.any():
        row = int(is_odd.argmax())
        raise OddRow(row, f"{texts[row].as_py()[:40]!r}, which is not a number like the others,")
    return values


def to_lists(cells: Any) -> Any:
    """Text such as "[0.1, 0.2]" as an Arrow array of lists. Any other text raises `OddRow`."""
    texts = trimmed(cells)
    if matches(texts[:16], r"^[\w.]+\(|np\.").any():  # as Python prints arrays and tensors
        texts = pc.replace_substring_regex(texts, r"np\.\w+\(([^)]*)\)", r"\1")
        texts = pc.replace_substring_regex(texts, r"^[\w.]+\(\[|\][^\]\[]*\)$", "")
    if matches(texts[:16], "['\"]").any():
        texts = pc.replace_substring_regex(texts, "['\"]", "")
    is_gap = _is_among(pc.utf8_slice_codeunits(texts, 0, 12), [*GAPS, "[]"])
    first = "" if is_gap.all() else texts[int(is_gap.argmin())].as_py()
    inner = pc.ascii_trim(texts, "[](){} \n")
    if separator := next((mark for mark in ";|," if mark in first), None):
        inner = pc.replace_substring(inner, separator, " ")
    words = pc.ascii_split_whitespace(pc.if_else(pa.array(is_gap), None, inner))
    try:
        return words.cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid:
        flat = words.flatten()
        odd = int(matches(flat, f"^{_VALUE}$").argmin())
        word = flat[odd].as_py()[:20]
        cause = ", as when it was cut short for printing," if word == "..." else ""
        row = pc.list_parent_indices(words)[odd].as_py()
        raise OddRow(row, f"a vector with {word!r} in it{cause}") from None
