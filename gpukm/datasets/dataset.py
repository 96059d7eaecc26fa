"""Rows that are read only when needed, from any number of shards."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from gpukm.backends import arrays
from gpukm.datasets.shards import Piece, Shard, Spool, Spooled, piece_rows, read_slices


class ArrayShard(Shard):
    def __init__(self, array: np.ndarray, name: str) -> None:
        self.array, self.name = array, name
        (self.n, self.d), self.dtype = array.shape, array.dtype.newbyteorder("=")

    def read(self, ranges: Sequence[tuple[int, int]], out: np.ndarray) -> None:
        read_slices(self.array, ranges, out)


class Scaling(NamedTuple):
    """Prepares columns: it fills gaps, takes logarithms, and gives (value - offset) / scale."""

    method: str
    offset: np.ndarray
    scale: np.ndarray
    fill: np.ndarray | None = None  # what stands in for each column's missing values
    logged: np.ndarray | None = None  # whether each column becomes sign(x) log(1 + |x|)

    def apply(self, values: Any) -> Any:
        """Rows in their own units, as the model sees them."""
        with np.errstate(all="ignore"):  # bad values are reported later, with their rows
            if self.fill is not None:
                values = np.where(np.isnan(values), self.fill, values)
            if self.logged is not None:
                wide = values.astype(np.float64)
                values = np.where(self.logged, np.sign(wide) * np.log1p(np.abs(wide)), wide)
            shifted = values - self.offset
            shifted /= self.scale
            return shifted

    def undo(self, values: np.ndarray) -> np.ndarray:
        """Prepared rows or centres, in the columns' own units."""
        values = values * self.scale + self.offset
        if self.logged is not None:
            logs = values[..., self.logged]
            values[..., self.logged] = np.sign(logs) * np.expm1(np.abs(logs))
        return values


class Dataset:
    """What `open_dataset` returns: rows in files, which estimators take in place of an array.

    Attributes
    ----------
    shape : (rows, columns)
        For text files, asking for it reads them once.
    dtype : numpy.dtype
    column_names : list of str or None
    id_column : str or None
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = list(shards)
        self.scaling: Scaling | None = None
        first = shards[0]
        self.d, self.column_names, self.id_column = first.d, first.columns, first.id_column
        self.vocabularies = first.vocabularies
        for shard in shards:
            if shard.d != first.d:
                raise ValueError(
                    f"{shard.name} has {shard.d} columns, but {first.name} has {first.d}."
                )
        dtypes = {shard.dtype for shard in shards}
        widened = (np.float32 if dtype == arrays.BFLOAT16 else dtype for dtype in dtypes)
        self.dtype = first.dtype if len(dtypes) == 1 else np.result_type(*widened)
        self._seekable = list(shards)  # shared with scaled copies, as are the counts and the spool
        self._counts = [shard.n for shard in shards]
        self._spool: list[Spool] = []

    def __repr__(self) -> str:
        columns = f"{self.d:,} {arrays.element_of(self)} columns"
        return f"<Dataset of {len(self.shards):,} file(s), {columns}>"

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.sizes), self.d

    @property
    def sizes(self) -> list[int]:
        for index, count in enumerate(self._counts):
            if count is None:
                self._counts[index] = self._seeking(index).n
        return [count or 0 for count in self._counts]

    def load(self) -> np.ndarray:
        """All rows, as one array."""
        if any(shard.n is None for shard in self._seekable):
            return self._load_counting()
        out, start = np.empty(self.shape, self.dtype), 0
        for shard in self._seekable:
            if self.scaling is None and shard.dtype == self.dtype and shard.n:
                shard.read_all(out[start : start + shard.n])
                start += shard.n
                continue
            for values, _ in shard.pieces(piece_rows(self.d)):
                out[start : start + len(values)] = self.finish(values)
                start += len(values)
        return out

    def _load_counting(self) -> np.ndarray:
        """Grows the array in place, which spares a raw copy made only to count the rows."""
        out, start = np.empty((0, self.d), self.dtype), 0
        for index, shard in enumerate(self._seekable):
            first = start
            for values, _ in shard.pieces(piece_rows(self.d)):
                out.resize((start + len(values), self.d), refcheck=False)
                out[start:], start = self.finish(values), start + len(values)
            self._counts[index] = start - first
        return out

    def take(self, indices: ArrayLike) -> np.ndarray:
        """The rows with these numbers, in this order."""
        distinct, order = np.unique(self._checked(indices), return_inverse=True)
        if not len(distinct):
            return np.empty((0, self.d), self.dtype)
        breaks = np.flatnonzero(np.diff(distinct) > 1)  # adjacent rows are read as one range
        starts, lasts = distinct[np.append(0, breaks + 1)], distinct[np.append(breaks, -1)]
        return self.read(np.column_stack([starts, lasts + 1]))[order]

    def ids(self, indices: ArrayLike | None = None) -> np.ndarray:
        """The ID of every row, or of the rows with these numbers.

        IDs from text files are text, so 007 stays 007. With no ID column, they are row numbers.
        """
        if self.id_column is None:
            return np.arange(len(self)) if indices is None else self._checked(indices)
        if indices is not None:
            distinct, order = np.unique(self._checked(indices), return_inverse=True)
        parts, first = [], 0
        for _, (_, ids) in self.pieces():
            own, stop = ids, first + len(ids)
            if indices is not None:
                own = ids.take(distinct[slice(*distinct.searchsorted([first, stop]))] - first)
            # As floats, which is how Arrow would give integers with gaps, long IDs would change.
            parts.append(
                np.array(own.to_pylist(), object)
                if own.null_count
                else own.to_numpy(zero_copy_only=False)
            )
            first = stop
        return np.concatenate(parts) if indices is None else np.concatenate(parts)[order]

    @overload
    def locate(self, row: int) -> tuple[str, int]: ...

    @overload
    def locate(self, row: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def locate(self, row: Any) -> tuple[Any, Any]:
        """The file that holds `row`, and the row's number in it. An array gives two arrays."""
        rows, edges = self._checked(row), np.cumsum([0, *self.sizes])
        files = edges.searchsorted(rows, "right") - 1
        numbers = np.array(rows - edges[files])
        for index in np.unique(files).tolist():
            if self.shards[index].n is None:  # only such a shard may have left rows out
                numbers[files == index] = self.shards[index].rows_in_file(numbers[files == index])
        names = np.array([shard.name for shard in self.shards], object)[files]
        return (names, numbers) if rows.ndim else (names, int(numbers))

    def _checked(self, indices: ArrayLike) -> np.ndarray:
        rows, n = np.asarray(indices), len(self)
        if rows.dtype == bool and rows.shape == (n,):
            return np.flatnonzero(rows)
        if rows.size and rows.dtype.kind not in "iu":
            raise ValueError(f"row numbers must be integers, not {rows.dtype}.")
        if (is_outside := (rows < -n) | (rows >= n)).any():
            raise IndexError(f"there is no row {rows[is_outside][0]}; the dataset has {n:,}.")
        return np.asarray(rows.astype(np.int64) % max(n, 1))

    def scaled(self, scaling: Scaling) -> "Dataset":
        other: Any = copy.copy(self)
        if self.scaling is not None and scaling.fill is None:
            scaling = scaling._replace(fill=self.scaling.fill)
        other.scaling, other.dtype = scaling, arrays.center_dtype_for(arrays.element_of(self))
        return other

    def finish(self, values: np.ndarray) -> np.ndarray:
        # A shard's values, in the dataset's type and scale.
        if self.scaling is None and values.dtype == self.dtype:
            return values
        values = arrays.widen_bfloat16(values)
        with np.errstate(over="ignore"):
            prepared = values if self.scaling is None else self.scaling.apply(values)
            return prepared.astype(self.dtype, copy=False)

    def pieces(self, size: int | None = None) -> Iterator[tuple[Shard, Piece]]:
        # All rows in order, with their IDs, straight from the files.
        for shard in self.shards:
            for values, ids in shard.pieces(size or piece_rows(self.d), with_ids=True):
                if len(values):
                    yield shard, Piece(self.finish(values), ids)

    def blocks(self, size: int | None = None) -> Iterator[np.ndarray]:
        # All rows in order, from the raw copy if one has been made.
        for shard in self._seekable:
            for values, _ in shard.pieces(size or piece_rows(self.d)):
                if len(values):
                    yield self.finish(values)

    def read(self, ranges: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        # The rows in these ascending (start, stop) ranges.
        if out is None:
            out = np.empty((int(np.diff(ranges).sum()), self.d), self.dtype)
        edges, filled = np.cumsum([0, *self.sizes]), 0
        firsts = ranges[:, 1].searchsorted(edges[:-1], "right")
        lasts = ranges[:, 0].searchsorted(edges[1:])
        for index in np.flatnonzero((lasts > firsts) & (np.diff(edges) > 0)).tolist():
            own = ranges[firsts[index] : lasts[index]].clip(*edges[index : index + 2])
            shard, part = self._seeking(index), out[filled : filled + int(np.diff(own).sum())]
            target = part if shard.dtype == self.dtype else np.empty(part.shape, shard.dtype)
            shard.read((own - edges[index]).tolist(), target)
            if target is not part or self.scaling is not None:
                for start in range(0, len(part), step := piece_rows(self.d)):
                    part[start : start + step] = self.finish(target[start : start + step])
            filled += len(part)
        return out

    def _seeking(self, index: int) -> Shard:
        """The shard or, if it cannot seek, a raw copy of it in a temporary file."""
        if not self._seekable[index].can_seek:
            if not self._spool:
                self._spool.append(Spool())
            self._seekable[index] = Spooled(self.shards[index], self._spool[0])
        return self._seekable[index]


def stored_rows(matrix: Any, indices: np.ndarray) -> Any:
    """These rows of a result of `as_matrix`, on the host, and sparse if it is."""
    if arrays.is_sparse(matrix):
        return matrix[indices]
    if not len(indices):
        return np.empty((0, matrix.shape[1]), arrays.center_dtype_for(arrays.element_of(matrix)))
    if isinstance(matrix, Dataset):
        return arrays.widen_bfloat16(matrix.take(indices))
    return arrays.widen_bfloat16(arrays.gathered(matrix, indices))
