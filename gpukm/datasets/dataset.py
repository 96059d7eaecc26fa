"""Rows that are read only when needed, from any number of shards."""

import copy
import math
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends import arrays
from gpukm.datasets.categories import Vocabulary

PIECE_VALUES = 2**22


class Piece(NamedTuple):
    values: np.ndarray
    ids: Any = None  # a table's ID column, as pyarrow read it


class Shard:
    """One file's rows. A shard that can seek overrides `read`; any other, `pieces`."""

    name: str
    n: int | None  # None if only reading it all would tell
    d: int
    dtype: np.dtype
    columns: list[str] | None = None
    can_seek = True
    vocabularies: Mapping[int, Vocabulary] = {}  # by column, for those that hold categories

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        """Write these ranges of rows into `out`, one after another."""
        raise NotImplementedError

    def pieces(self, size: int) -> Iterator[Piece]:
        """All rows in order, about `size` at a time."""
        assert self.n is not None
        for start in range(0, self.n, size):
            out = np.empty((min(size, self.n - start), self.d), self.dtype)
            self.read([(start, start + len(out))], out)
            yield Piece(out)


def read_slices(source: Any, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
    """`Shard.read` for anything that slices like an array."""
    place = 0
    for start, stop in ranges:
        out[place : place + stop - start] = arrays.as_numpy(source[start:stop])
        place += stop - start


class ArrayShard(Shard):
    def __init__(self, array: np.ndarray, name: str) -> None:
        self.array, self.name = array, name
        (self.n, self.d), self.dtype = array.shape, array.dtype.newbyteorder("=")

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        read_slices(self.array, ranges, out)


class Scaling(NamedTuple):
    """Each column becomes (value - offset) / scale."""

    method: str
    offset: np.ndarray
    scale: np.ndarray


class Dataset:
    """What `open_dataset` returns: rows in files, which estimators take in place of an array.

    Attributes
    ----------
    shape : (rows, columns)
        For CSV and TSV, asking for it reads the files once.
    dtype : numpy.dtype
    column_names : list of str or None
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = list(shards)
        self.scaling: Scaling | None = None
        first = shards[0]
        self.d, self.column_names = first.d, first.columns
        self.vocabularies = first.vocabularies
        for shard in shards:
            if shard.d != first.d:
                raise ValueError(
                    f"{shard.name} has {shard.d} columns, but {first.name} has {first.d}."
                )
        dtypes = {shard.dtype for shard in shards}
        widened = (np.float32 if dtype == arrays.BFLOAT16 else dtype for dtype in dtypes)
        self.dtype = first.dtype if len(dtypes) == 1 else np.result_type(*widened)
        self._seekable = list(shards)  # shared with scaled copies, as are the spool files

    def __repr__(self) -> str:
        columns = f"{self.d:,} {arrays.element_of(self)} columns"
        return f"<Dataset of {len(self.shards):,} file(s), {columns}>"

    def scaled(self, scaling: Scaling) -> "Dataset":
        other: Any = copy.copy(self)
        other.scaling, other.dtype = scaling, arrays.center_dtype_for(arrays.element_of(self))
        return other

    @property
    def sizes(self) -> list[int]:
        """Each shard's row count."""
        return [
            self._seeking(place).n or 0 if shard.n is None else shard.n
            for place, shard in enumerate(self.shards)
        ]

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.sizes), self.d

    def __len__(self) -> int:
        return self.shape[0]

    def locate(self, row: int) -> tuple[str, int]:
        """The file that holds `row`, and the row's number in it."""
        ends = np.cumsum(self.sizes)
        place = int(np.searchsorted(ends, row, side="right"))
        return self.shards[place].name, row - int(ends[place]) + self.sizes[place]

    def pieces(self, size: int | None = None) -> Iterator[tuple[Shard, Piece]]:
        """All rows in order, straight from the files."""
        for shard in self.shards:
            for values, ids in shard.pieces(size or math.ceil(PIECE_VALUES / self.d)):
                if len(values):
                    yield shard, Piece(self.finish(values), ids)

    def finish(self, values: np.ndarray) -> np.ndarray:
        """A shard's values, in the dataset's type and scale."""
        if self.scaling is None and values.dtype == self.dtype:
            return values
        values = arrays.widen_bfloat16(values)
        if self.scaling is not None:
            with np.errstate(all="ignore"):  # bad values are reported later, with their rows
                return ((values - self.scaling.offset) / self.scaling.scale).astype(self.dtype)
        return values.astype(self.dtype)

    def read(self, ranges: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The rows in these ascending (start, stop) ranges."""
        if out is None:
            out = np.empty((int(np.diff(ranges).sum()), self.d), self.dtype)
        edges, place = np.cumsum([0, *self.sizes]), 0
        firsts, lasts = (
            ranges[:, 1].searchsorted(edges[:-1], "right"),
            ranges[:, 0].searchsorted(edges[1:]),
        )
        for number in np.flatnonzero((lasts > firsts) & (np.diff(edges) > 0)).tolist():
            own = (
                ranges[firsts[number] : lasts[number]].clip(*edges[number : number + 2])
                - edges[number]
            )
            shard, part = self._seeking(number), out[place : place + int(np.diff(own).sum())]
            is_direct = self.scaling is None and shard.dtype == self.dtype
            target = part if is_direct else np.empty(part.shape, shard.dtype)
            shard.read(own.tolist(), target)
            if not is_direct:
                part[:] = self.finish(target)
            place += len(part)
        return out

    def take(self, indices: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(indices, return_inverse=True)
        return self.read(np.column_stack([distinct, distinct + 1]))[places]

    def load(self) -> np.ndarray:
        """All rows, as one array."""
        out, place = np.empty(self.shape, self.dtype), 0
        for shard in self._seekable:
            for values, _ in shard.pieces(math.ceil(PIECE_VALUES / self.d)):
                out[place : place + len(values)] = self.finish(values)
                place += len(values)
        return out

    def _seeking(self, place: int) -> Shard:
        """The shard or, if it cannot seek, a raw copy of it in a temporary file."""
        if not self._seekable[place].can_seek:
            spool = next((s.spool for s in self._seekable if isinstance(s, _Spooled)), None)
            self._seekable[place] = _Spooled(self.shards[place], spool or tempfile.TemporaryFile())  # noqa: SIM115
        return self._seekable[place]


def stored_rows(matrix: Any, indices: np.ndarray) -> Any:
    """These rows of a result of `as_matrix`, on the host, and sparse if it is."""
    if arrays.is_sparse(matrix):
        return matrix[indices]
    if not len(indices):
        return np.empty((0, matrix.shape[1]), arrays.center_dtype_for(arrays.element_of(matrix)))
    if isinstance(matrix, Dataset):
        return arrays.widen_bfloat16(matrix.take(indices))
    return arrays.widen_bfloat16(arrays.gathered(matrix, indices))


class RawShard(Shard):
    """Rows at a known place in a file. Reading, unlike mapping, leaves no pages behind."""

    def __init__(self, path: Path, offset: int, n: int, d: int, dtype: np.dtype) -> None:
        self.path, self.name, self.offset, self.n, self.d = path, str(path), offset, n, d
        self.file_dtype, self.dtype = dtype, dtype.newbyteorder("=")

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        with self.path.open("rb") as file:
            self.read_from(file, ranges, out)

    def read_from(self, file: Any, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        row_bytes, target, place = self.d * self.dtype.itemsize, out.reshape(-1).view(np.uint8), 0
        for start, stop in ranges:
            size = (stop - start) * row_bytes
            file.seek(self.offset + start * row_bytes)
            if file.readinto(target[place : place + size]) != size:
                raise ValueError(f"{self.name} became shorter while it was being read.")
            place += size
        if self.file_dtype != self.dtype:
            out.byteswap(inplace=True)


class _Spooled(RawShard):
    """A dataset's spooled shards share one file, which vanishes when it is closed."""

    def __init__(self, shard: Shard, spool: Any) -> None:
        offset, n = spool.seek(0, 2), 0
        for values, _ in shard.pieces(math.ceil(PIECE_VALUES / shard.d)):
            spool.write(np.ascontiguousarray(values))
            n += len(values)
        super().__init__(Path(shard.name), offset, n, shard.d, shard.dtype)
        self.spool = spool

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        with _SPOOL_POSITION:
            self.read_from(self.spool, ranges, out)


_SPOOL_POSITION = threading.Lock()
