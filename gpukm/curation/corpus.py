"""The rows to search, read a piece at a time, and the memory that each step may take."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.protocol import LARGEST_VALUE
from gpukm.datasets.checks import as_matrix, bad_row_error
from gpukm.datasets.dataset import Dataset

MOST_ROWS = 2**31  # a pair of row numbers then fits 64 bits
# The order, the ranks, the result and each row's cell.
BYTES_PER_ROW = 80
# More memory than this makes no step faster.
AMPLE_BYTES = 2**33


class Budget(NamedTuple):
    """Shares of the working memory. Each divisor allows for the copies that its step makes."""

    working: int

    @classmethod
    def within(cls, limit: int, n: int) -> "Budget":
        return cls(min(max(limit - BYTES_PER_ROW * n, limit // 4), AMPLE_BYTES))

    @property
    def sketch_bytes(self) -> int:
        """A larger sketch goes to a temporary file."""
        return self.working // 8

    @property
    def block_bytes(self) -> int:
        return self.working // 12

    @property
    def piece_values(self) -> int:
        """Of full-width rows, read at a time."""
        return min(self.working // 64, 2**23)

    @property
    def visits(self) -> int:
        return max(self.working // 200, 2**12)

    @property
    def pairs(self) -> int:
        return max(self.working // 400, 2**10)


class Corpus:
    """The rows of `X`, then those of `against`, numbered straight through."""

    def __init__(self, X: Any, against: Any = None) -> None:
        given = {"X": X} if against is None else {"X": X, "against": against}
        self.names = list(given)
        self.parts = [_as_part(rows, name) for name, rows in given.items()]
        self.n, self.d = self.parts[0].shape
        self.edges = np.cumsum([0, *(part.shape[0] for part in self.parts)])
        self.total = int(self.edges[-1])
        if (other := self.parts[-1].shape[1]) != self.d:
            raise ValueError(f"against has {other:,} columns, but X has {self.d:,}.")
        names = [_column_names(rows) for rows in given.values()]
        if names[0] and names[-1] and names[0] != names[-1]:
            raise ValueError(
                f"against has the columns {names[-1][:12]}, but X has {names[0][:12]}."
            )
        if self.total > MOST_ROWS:
            raise ValueError(f"there are {self.total:,} rows; the limit is {MOST_ROWS:,}.")
        self.dtype = np.result_type(
            *(arrays.center_dtype_for(arrays.element_of(part)) for part in self.parts)
        )

    def pieces(self, values: int) -> Iterator[tuple[int, np.ndarray]]:
        """All rows in order, each piece with its first row's number."""
        size = max(1, values // self.d)
        for first, part in zip(self.edges.tolist(), self.parts, strict=False):
            for start in range(0, part.shape[0], size):
                stop = min(start + size, part.shape[0])
                is_lazy = isinstance(part, Dataset)
                rows = part.read(np.array([[start, stop]])) if is_lazy else part[start:stop]
                yield first + start, arrays.widen_bfloat16(rows)

    def gather(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An array that holds these rows, which are all of one part, and their places in it."""
        which = int(numbers[0] >= self.n)
        part, places = self.parts[which], numbers - self.edges[which]
        if not isinstance(part, Dataset):
            return part, places
        distinct, places = np.unique(places, return_inverse=True)
        return part.take(distinct), places

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random rows, checked, and in random order."""
        numbers = rng.choice(self.total, min(count, self.total), replace=False)
        rows = np.empty((len(numbers), self.d), self.dtype)
        for own in (numbers < self.n, numbers >= self.n):
            if own.any():
                source, places = self.gather(numbers[own])
                rows[own] = arrays.widen_bfloat16(source[places])
        self.check(rows, numbers)
        return rows

    def check(self, rows: np.ndarray, numbers: Any) -> None:
        """Raise an error that says where a NaN or a huge value is, if these rows have one."""
        if max(float(rows.max()), -float(rows.min())) <= LARGEST_VALUE:
            return
        place = int((np.abs(rows, dtype=np.float64) <= LARGEST_VALUE).all(axis=1).argmin())
        which = int(numbers[place] >= self.n)
        part, row = self.parts[which], int(numbers[place] - self.edges[which])
        name, row = part.locate(row) if isinstance(part, Dataset) else (self.names[which], row)
        raise bad_row_error(name, row, rows[place])


def _column_names(rows: Any) -> list[str]:
    names = getattr(rows, "column_names", getattr(rows, "columns", None))
    return [name.casefold() for name in (() if names is None else names) if isinstance(name, str)]


def _as_part(rows: Any, name: str) -> Any:
    if arrays.is_dask(rows) or arrays.is_sparse(rows):
        raise TypeError(
            f"{name} must be a dense array, or files opened with open_dataset, "
            f"not a {'Dask' if arrays.is_dask(rows) else 'sparse'} array."
        )
    matrix = as_matrix(rows, name)
    return matrix if isinstance(matrix, Dataset) else arrays.as_numpy(matrix)
