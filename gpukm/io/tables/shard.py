"""A table as a shard: its chosen columns as a matrix, whatever its format."""

import csv
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpukm.datasets import vectors
from gpukm.datasets.shards import Piece, Shard, piece_rows
from gpukm.datasets.vectors import OddRow
from gpukm.errors import describe
from gpukm.io.options import ReadOptions
from gpukm.io.tables import cells
from gpukm.io.tables.audit import Gaps, Totals, may_be_totals, refuse_infinity
from gpukm.io.tables.cells import is_text
from gpukm.io.tables.columns import choose_columns, find_column, folded
from gpukm.io.tables.reader import Batch, Column, Kind, Reader

TRANSPOSED_VALUES = 2**16


class TableShard(Shard):
    """With `like`, an earlier file's shard, it reads the columns of that one, found by name."""

    can_seek = False
    used: list[str]  # the columns that hold the values

    def __init__(self, reader: Reader, options: ReadOptions, like: "TableShard | None") -> None:
        self.reader, self.name, self.n = reader, reader.source.name, reader.n
        own = set(map(folded, reader.names))
        self.partitions = {
            k: v for k, v in reader.source.partitions.items() if folded(k) not in own
        }
        described = reader.describe(reader.names, thorough=like is None)
        described |= {name: Column(Kind.PARTITION) for name in self.partitions}
        if like is not None:
            like.refuse_new_numbers(reader, described, options)
            options = replace(
                options, columns=like.used, exclude=(), id_column=like.id_column, usual_id=None
            )
        elif options.columns is None and (usual := options.usual_columns):
            is_positional = all(map(str.isdecimal, usual))
            if set(map(folded, usual)) <= own and is_positional != reader.has_header:
                options = replace(options, columns=usual)
        choice = choose_columns(described, reader.stored_index, options)
        self.described = described if like is None else {}
        self.used, self.left_out, self.reasons = choice.used, choice.left_out, choice.reasons
        self.excluded = choice.excluded
        self.id_column = None if like and like.id_column is None else choice.id_column
        self.kinds = {name: column.kind for name, column in described.items()}
        for name in [*self.used, self.id_column]:
            if name in reader.repeated or self.used.count(name) > 1:  # type: ignore[arg-type]
                raise ValueError(f"the column {name!r} appears more than once")

        coded = {folded(name): vocabulary for name, vocabulary in options.categorical.items()}
        self.coded = {name: coded[folded(name)] for name in self.used if folded(name) in coded}
        self.vocabularies = {self.used.index(name): own for name, own in self.coded.items()}
        kinds = [like.kinds[name] for name in like.used] if like else []
        self.kinds |= {n: k for n, k in zip(self.used, kinds, strict=False) if k is Kind.VECTORS}
        self.widths = {
            name: self._width(name) for name in self.used if self.kinds[name] is Kind.VECTORS
        }
        if self.coded and self.widths:
            raise ValueError("categorical columns cannot go with a column of vectors")
        self.d = sum(self.widths.get(name, 1) for name in self.used)
        self.columns = self.used if reader.has_header and not self.widths else None
        self.keeps_gaps = options.missing is not None
        types = {np.dtype(float) if n in self.coded else described[n].dtype for n in self.used}
        self.dtype = np.result_type(*types, *[np.float16] * self.keeps_gaps)
        id_type = getattr(reader, "types", {}).get(self.id_column, pa.string())
        self.id_type = id_type.value_type if pa.types.is_dictionary(id_type) else id_type

    def refuse_new_numbers(
        self, reader: Reader, described: dict[str, Column], options: ReadOptions
    ) -> None:
        """A later file's measurements must not be dropped just because this one lacks them."""
        known = {folded(name) for name, kind in self.kinds.items() if kind is not Kind.BLANK}
        known |= set(map(folded, options.exclude))
        new = [name for name in reader.names if folded(name) not in known]
        if options.columns is None and new and not self.widths:
            own = reader.describe(new) | {"\0": Column(Kind.NUMBERS)}
            if extra := choose_columns(own, reader.stored_index, ReadOptions()).used[:-1]:
                raise ValueError(
                    f"it has numbers in {extra[:12]}, which {self.name} does not; choose with "
                    "columns (--columns) or exclude (--exclude)"
                )

    def _width(self, name: str) -> int:
        with closing(self.reader.batches([name], [], 64)) as batches:  # type: ignore[type-var]
            for batch in batches:
                if width := self._vectors(Batch(batch.columns[:64], batch.where), name).shape[1]:
                    return width
        raise ValueError(f"its column {name!r} has no values")

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, csv.Error, pa.ArrowException) as error:
            raise ValueError(f"cannot read {self.name}: {describe(error).rstrip('.')}.") from error

    def batches(
        self, names: Sequence[str], size: int, numeric: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """Any of the table's columns, as Arrow has them. From text, only `numeric` are numbers."""
        stored = [name for name in names if name not in self.partitions] or self.reader.names[:1]
        numeric = [name for name in numeric if name not in self.partitions]
        pa.default_memory_pool().release_unused()  # or each pass may add to the last one's peak
        with self._naming_errors():
            for columns, where in self.reader.batches(stored, numeric, size):
                for name in self.partitions.keys() & set(names):
                    value = pa.scalar(self.partitions[name], pa.string())
                    columns = columns.append_column(name, pa.repeat(value, len(columns)))
                yield Batch(columns.select(names) if self.partitions else columns, where)

    def pieces(self, size: int, with_ids: bool = False) -> Iterator[Piece]:
        id_column = self.id_column if with_ids else None
        names = [*self.used, *[id_column] * (id_column not in (None, *self.used))]
        plain = [n for n in self.used if n not in {*self.widths, *self.coded, id_column}]
        gaps = Gaps([name for name in self.used for _ in range(self.widths.get(name, 1))])
        totals = Totals(self.d)
        for batch in self.batches(names, min(size, piece_rows(self.d)), plain):  # type: ignore[arg-type]
            with self._naming_errors():
                values = self._matrix(batch)
                if self.widths:  # NaN among stored vectors is found later, with other bad values
                    is_suspect = self._has_nulls(batch.columns) or values.dtype != self.dtype
                else:
                    is_suspect = not np.isfinite(totals.add(values, batch)).all()
                    if is_suspect:
                        refuse_infinity(values, self.used, batch)
                if is_suspect and not self.keeps_gaps:
                    gaps.add(values, batch.where)
            if not gaps.rows:  # after a gap, the rest is read only to count them
                values = values.astype(self.dtype, copy=False)
                ids = None if id_column is None else batch.columns[id_column].cast(self.id_type)
                for start in range(0, len(values), size):
                    own = None if ids is None else ids[start : start + size]
                    yield Piece(values[start : start + size], own)
        with self._naming_errors():
            totals.check(self.reader.last_rows)
            gaps.check()

    def numbers(self, wanted: str, size: int) -> Iterator[np.ndarray]:
        """Any one column of numbers, with NaN for gaps."""
        with self._naming_errors():
            name = find_column(wanted, self.kinds)
        for batch in self.batches([name], size, [name]):
            with self._naming_errors():
                yield self._scalars(batch, name)

    def read_all(self, out: np.ndarray) -> None:
        """Threads share out the rows. If they meet anything odd, reading in order will name it."""

        def read(start: int, batches: Iterator[Any]) -> np.ndarray:
            sums = np.zeros(self.d)
            for batch in batches:
                if self._has_nulls(batch):
                    return sums + np.nan
                rows, start = out[start : start + len(batch)], start + len(batch)
                if self.widths:
                    rows[:] = self._matrix(Batch(batch, str))
                else:
                    sums += _transposed([vectors.as_numbers(own) for own in batch.columns], rows)
            return sums

        is_plain = not self.coded and not self.partitions.keys() & set(self.used)
        parts = self.reader.parts(self.used, piece_rows(self.d)) if is_plain else []
        with suppress(ValueError, TypeError, OSError, pa.ArrowException):
            with ThreadPoolExecutor(pa.cpu_count(), "gpukm-reader") as pool:
                sums = sum(pool.map(lambda part: read(*part), parts), np.zeros(self.d))
            if parts and np.isfinite(sums).all() and not may_be_totals(out, sums):
                return
        super().read_all(out)

    def _has_nulls(self, columns: Any) -> bool:
        def inside(column: Any) -> bool:
            column = getattr(column, "storage", column)
            if column.null_count or is_text(column.type):
                return True
            return hasattr(column, "value_lengths") and inside(column.flatten())

        return any(inside(columns[name]) for name in self.used)

    def _matrix(self, batch: Batch) -> np.ndarray:
        """The values, of a float type and with NaN if any is missing."""
        if not (self.coded or self.widths):
            # The used columns come first. Arrow refuses any that are not plain numbers.
            with suppress(pa.ArrowException):
                columns = batch.columns.select(range(self.d))
                values = columns.to_tensor(null_to_nan=True, row_major=False).to_numpy()
                if values.dtype in (np.float64, self.dtype):
                    return values
        parts = [
            self._vectors(batch, name)
            if name in self.widths
            else self._scalars(batch, name)[:, None]
            for name in self.used
        ]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    @contextmanager
    def _naming_cell(self, batch: Batch, name: str) -> Iterator[None]:
        try:
            yield
        except OddRow as odd:
            raise ValueError(
                f"it has {odd.what} in {batch.where(odd.row)}, column {name!r}"
            ) from None

    def _vectors(self, batch: Batch, name: str) -> np.ndarray:
        column = batch.columns[name]
        with self._naming_cell(batch, name):
            column = cells.to_lists(column) if is_text(column.type) else column
            if vectors.vector_type(column.type) is None:
                raise ValueError(f"its column {name!r} holds {column.type}, not vectors")
            return vectors.as_rows(column, getattr(self, "widths", {}).get(name))

    def _scalars(self, batch: Batch, name: str) -> np.ndarray:
        column = batch.columns[name]
        if name in self.coded:
            return self.coded[name].codes(column.to_pylist())
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if is_text(column.type) or pa.types.is_null(column.type):
            with self._naming_cell(batch, name):
                return cells.to_numbers(column, self.reader.decimal or ".")
        if vectors.number_type(column.type) is None:
            raise ValueError(f"its column {name!r} holds {column.type}, not numbers")
        return vectors.as_numbers(column)


def _transposed(columns: list[np.ndarray], out: np.ndarray) -> np.ndarray:
    """Writes these columns into `out`, a cacheful at a time, and returns their sums."""
    step = max(TRANSPOSED_VALUES // len(columns), 1024)
    for start in range(0, len(out), step):
        out[start : start + step] = np.array(
            [own[start : start + step] for own in columns], out.dtype
        ).T
    with np.errstate(all="ignore"):
        return np.array([own.sum(dtype=np.float64) for own in columns])


def unify_ids(shards: Sequence[TableShard]) -> None:
    """Give all the files' IDs one type, which can hold any of them."""
    if len(kinds := {shard.id_type for shard in shards}) > 1:
        are_signed = all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds)
        for shard in shards:
            shard.id_type = pa.int64() if are_signed else pa.string()
