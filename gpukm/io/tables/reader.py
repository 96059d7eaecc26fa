"""What the reader of a table format provides."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from gpukm.io.sources import Source


class Kind(Enum):
    """What a column holds. The values read well in a message."""

    NUMBERS = "numbers"
    BOOLEANS = "booleans"
    VECTORS = "vectors"
    PACKED_VECTORS = "vectors in a form that gpukm does not read"
    PADDED = "a zero-padded code"
    MIXED = "a mix of numbers and text"
    TEXT = "text"
    BLANK = "blank"
    PARTITION = "a partition"


@dataclass
class Column:
    kind: Kind
    dtype: np.dtype = np.dtype(np.float64)  # noqa: RUF009
    cells: Any = None  # the first ones, as an Arrow array
    integers: np.ndarray | None = None  # the same, if all are whole numbers


class Batch(NamedTuple):
    columns: Any  # an Arrow record batch
    where: Callable[[int], str]  # a row's position, as users would look for it


class Reader:
    """One table. Names are unique: a repeated one gets a number, and is noted in `repeated`."""

    source: Source
    names: list[str]
    n: int | None = None
    has_header = True
    decimal: str | None = None  # the mark that was given for numbers in text
    repeated: Collection[str] = ()
    stored_index: Sequence[str] = ()

    def describe(self, names: Sequence[str], thorough: bool = True) -> dict[str, Column]:
        """What these columns hold. Unless `thorough`, a glance at the first rows will do."""
        raise NotImplementedError

    def batches(self, names: Sequence[str], numeric: Sequence[str], size: int) -> Iterator[Batch]:
        """These columns, in this order, about `size` rows at a time.

        A text format gives the `numeric` ones as float64, with NaN or null for gaps.
        """
        raise NotImplementedError

    def parts(self, names: Sequence[str], size: int) -> list[tuple[int, Iterator[Any]]]:
        """Runs of record batches that threads can read apart, each with its first row's number."""
        return []

    def usual_mark(self) -> str:
        """The decimal mark of numbers in text."""
        return self.decimal or "."

    def last_rows(self) -> list[list[str]]:
        """The texts in the last few rows, once `batches` has been through them."""
        raise NotImplementedError


def made_unique(names: Sequence[str]) -> tuple[list[str], set[str]]:
    """The names, with a number after each repeat; and those that share a name."""
    unique: dict[str, None] = {}
    repeated = set()
    for position, name in enumerate(names, 1):
        if name in unique:
            repeated |= {name, f"{name} ({position})"} if name else set()
            name = f"{name} ({position})" if name else f"Unnamed: {position - 1}"
        unique[name] = None
    return list(unique), repeated
