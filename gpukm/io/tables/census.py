"""Counts of each sort of cell in columns of text, and what they say about a column."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from gpukm.io.tables.cells import Is, classify
from gpukm.io.tables.reader import Kind

# A column is of numbers, and its other cells are mistakes, if this share of it is numbers...
MOSTLY = 0.9
# ...or if half is, and the rest is at most this many different words, such as "unknown".
FEW_WORDS = 2
FLAGS = np.arange(256)


@cache
def _selection(having: int, lacking: int) -> np.ndarray:
    return ((FLAGS & having == having) & (FLAGS & lacking == 0)).astype(np.int64)


class Census:
    """For one column: how many cells have each combination of `Is` flags."""

    def __init__(self) -> None:
        self.counts = np.zeros(len(FLAGS), np.int64)
        self.words: set[str] = set()  # a few of the cells that are plain text
        self.unclear: list[str] = []  # a few numbers whose mark may part decimals or thousands

    def count(self, having: int, lacking: int = 0) -> int:
        return int(self.counts @ _selection(having, lacking))

    @property
    def kind(self) -> Kind:
        present = self.count(0, Is.GAP)
        numbers = present - self.count(0, Is.GAP | Is.NUMBER)
        booleans = self.count(Is.BOOLEAN)
        if not present:
            return Kind.BLANK
        if 2 * self.count(Is.VECTOR) >= present:
            return Kind.VECTORS
        if booleans and booleans + numbers == present:
            return Kind.BOOLEANS
        if self.count(Is.PADDED) and self.count(Is.DIGITS) >= MOSTLY * numbers >= present / 2:
            return Kind.PADDED
        if numbers >= MOSTLY * present or (2 * numbers >= present and len(self.words) <= FEW_WORDS):
            return Kind.NUMBERS
        return Kind.MIXED if 5 * numbers >= present else Kind.TEXT

    @property
    def mark(self) -> str | None:
        """The decimal mark, if any cell can be read in only one way."""
        point, comma = self.count(Is.POINT, Is.COMMA), self.count(Is.COMMA, Is.POINT)
        return None if point == comma == 0 else "." if point >= comma else ","


def add_cells(censuses: Sequence[Census], columns: Sequence[Any]) -> None:
    """Count these Arrow arrays of text, all of one length. One call serves them all, for speed."""
    if not columns or not len(columns[0]):
        return
    flags = classify(pa.concat_arrays(columns)).reshape(len(columns), -1)
    either = Is.NUMBER | Is.MARKED
    for census, cells, own in zip(censuses, columns, flags, strict=True):
        census.counts += (counts := np.bincount(own, minlength=len(FLAGS)))
        if counts[0] and len(census.words) <= FEW_WORDS:
            census.words |= set(cells.filter(own == 0).unique()[: FEW_WORDS + 1].to_pylist())
        if counts[either] and len(census.unclear) < 50:
            census.unclear += cells.filter(own == either)[:50].to_pylist()


def decimal_mark(census: Census, others: set[str], delimiter: str) -> str | None:
    """A column's mark, given those that `others` in its file have; None if it cannot be told."""
    if census.mark or len(others) == 1:
        return census.mark or next(iter(others))
    unclear = [cell.strip() for cell in census.unclear]
    if not unclear or any("," in cell for cell in unclear) or delimiter == ";":
        return None
    # Where thousands are marked, small numbers have no mark. Three decimals are usually on all.
    has_unmarked = census.count(Is.NUMBER, Is.MARKED) > 0
    keeps_zeros = any(cell.endswith("0") for cell in unclear)
    return None if has_unmarked and (keeps_zeros or delimiter != ",") else "."
