"""A shard is one file's rows. Some can be read at random, and the others only in order."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends import arrays
from gpukm.datasets.categories import Vocabulary

PIECE_VALUES = 2**20
PIECE_ROWS = 2**17  # bounds the arrays that have an entry for each row, such as IDs


def piece_rows(d: int) -> int:
    """How many rows of `d` values to read at a time."""
    return max(1, min(PIECE_VALUES // d, PIECE_ROWS))


class Piece(NamedTuple):
    values: np.ndarray
    ids: Any = None  # a table's ID column, as an Arrow array


class Shard:
    """A shard that can seek overrides `read`; any other, `pieces`."""

    name: str
    n: int | None  # None if only reading it all would tell
    d: int
    dtype: np.dtype
    columns: list[str] | None = None
    id_column: str | None = None
    can_seek = True
    vocabularies: Mapping[int, Vocabulary] = {}  # by column, for those that hold categories

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        """Write these ranges of rows into `out`, one after another."""
        raise NotImplementedError

    def pieces(self, size: int, with_ids: bool = False) -> Iterator[Piece]:
        """All rows in order, at most `size` at a time."""
        assert self.n is not None
        for start in range(0, self.n, size):
            out = np.empty((min(size, self.n - start), self.d), self.dtype)
            self.read([(start, start + len(out))], out)
            yield Piece(out)

    def read_all(self, out: np.ndarray) -> None:
        """Write every row into `out`, which has the shard's own type."""
        if self.can_seek:
            return self.read([(0, len(out))], out)
        start = 0
        for values, _ in self.pieces(piece_rows(self.d)):
            out[start : start + len(values)] = values
            start += len(values)

    def rows_in_file(self, rows: np.ndarray) -> np.ndarray:
        """The file's own numbers for these of the shard's rows."""
        return rows


def read_slices(source: Any, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
    """`Shard.read` for anything that slices like an array."""
    filled, step = 0, piece_rows(out.shape[1])
    for start, stop in ranges:
        for first in range(start, stop, step):  # a slice of a file is a copy, so keep it small
            count = min(step, stop - first)
            out[filled : filled + count] = arrays.as_numpy(source[first : first + count])
            filled += count


def has_gaps(values: np.ndarray) -> np.ndarray:
    """Whether each row has a missing value."""
    return np.isnan(arrays.widen_bfloat16(values)).any(axis=1)


class CompleteRows(Shard):
    """Another shard, without its rows that have missing values."""

    can_seek = False

    def __init__(self, whole: Shard) -> None:
        self.whole, self.name, self.n = whole, whole.name, None
        self.d, self.dtype, self.columns = whole.d, whole.dtype, whole.columns
        self.id_column, self.vocabularies = whole.id_column, whole.vocabularies
        self.dropped = np.empty(0, np.int64)  # known once the rows have been read

    def pieces(self, size: int, with_ids: bool = False) -> Iterator[Piece]:
        first, dropped = 0, [np.empty(0, np.int64)]
        for values, ids in self.whole.pieces(size, with_ids):
            is_dropped = has_gaps(values)
            dropped.append(first + np.flatnonzero(is_dropped))
            first += len(values)
            yield Piece(values[~is_dropped], None if ids is None else ids.filter(~is_dropped))
        self.dropped = np.concatenate(dropped)

    def rows_in_file(self, rows: np.ndarray) -> np.ndarray:
        kept_before = self.dropped - np.arange(len(self.dropped))
        return rows + kept_before.searchsorted(rows, "right")


class RawShard(Shard):
    """Rows at a known offset in a file. Reading, unlike mapping, leaves no pages behind."""

    def __init__(self, path: Path, offset: int, n: int, d: int, dtype: np.dtype) -> None:
        self.path, self.name, self.offset, self.n, self.d = path, str(path), offset, n, d
        self.file_dtype, self.dtype = dtype, dtype.newbyteorder("=")

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        with self.path.open("rb") as file:
            self.read_from(file, ranges, out)

    def read_from(self, file: Any, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        row_bytes, target, filled = self.d * self.dtype.itemsize, out.reshape(-1).view(np.uint8), 0
        for start, stop in ranges:
            size = (stop - start) * row_bytes
            file.seek(self.offset + start * row_bytes)
            if file.readinto(target[filled : filled + size]) != size:
                raise ValueError(f"{self.name} became shorter while it was being read.")
            filled += size
        if self.file_dtype != self.dtype:
            out.byteswap(inplace=True)


class Spool:
    """A temporary file that a dataset's shards share. It goes when nothing refers to it."""

    def __init__(self) -> None:
        self.file, self.lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class Spooled(RawShard):
    """A raw copy of a shard, at the end of a spool."""

    def __init__(self, shard: Shard, spool: Spool) -> None:
        offset, n = spool.file.seek(0, 2), 0
        for values, _ in shard.pieces(piece_rows(shard.d)):
            try:
                spool.file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            except OSError as error:
                remedy = "set TMPDIR to a folder with more room"
                raise OSError(
                    f"cannot write a temporary copy of {shard.name}: {error.strerror}; {remedy}."
                ) from error
            n += len(values)
        super().__init__(Path(shard.name), offset, n, shard.d, shard.dtype)
        self.name, self.spool = shard.name, spool

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        with self.spool.lock:
            self.read_from(self.spool.file, ranges, out)
