"""Parquet files, with one list column or with numeric columns."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.datasets.dataset import Piece
from gpukm.io.optional import require
from gpukm.io.tables import TableOptions, TableShard


def _element_type(kind: Any) -> np.dtype | None:
    """The NumPy type of a column's numbers, or of those in its lists."""
    types = require("pyarrow").types
    kind = kind.value_type if _is_list(kind) else kind
    if types.is_integer(kind) or types.is_floating(kind):
        return np.dtype(kind.to_pandas_dtype())
    return (
        np.dtype(np.uint8)
        if types.is_boolean(kind)
        else np.dtype(float)
        if types.is_decimal(kind)
        else None
    )


def _is_list(kind: Any) -> bool:
    types = require("pyarrow").types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


class ParquetShard(TableShard):
    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path, self.name, self.id_column = path, str(path), None
        with self._open() as file:
            self.n, kinds = (
                file.metadata.num_rows,
                {field.name: field.type for field in file.schema_arrow},
            )
            numeric = [name for name, kind in kinds.items() if _element_type(kind) is not None]
            lists = [name for name in numeric if _is_list(kinds[name])]
            if len(lists) > 1 and options.columns is None:
                raise ValueError(f"it has several list columns, {lists}; choose with columns")
            self.choose_columns(file.schema_arrow.names, lists or numeric, options)
            self.coded = {self.used[place]: own for place, own in self.vocabularies.items()}
            if self.coded and set(self.used) & set(lists):
                raise ValueError("categorical columns cannot go with a list column")
            for name in set(self.used) - set(numeric) - self.coded.keys():
                raise ValueError(f"its column {name!r} holds {kinds[name]}, not numbers")
            self.widths = dict.fromkeys(self.used, 1)
            for name in set(self.used) & set(lists):
                first = next(file.iter_batches(1, columns=[name]), None)
                self.widths[name] = 0 if first is None else len(first[0][0].as_py() or [])
                if self.n and not self.widths[name]:
                    raise ValueError(f"its column {name!r} has no values in row 0")
        self.d = sum(self.widths.values())
        types = (float if name in self.coded else _element_type(kinds[name]) for name in self.used)
        self.dtype = np.result_type(*types)
        self.columns = None if set(self.used) & set(lists) else self.used

    def _open(self) -> Any:
        return require("pyarrow.parquet").ParquetFile(
            self.path, buffer_size=2**20, pre_buffer=False
        )

    def pieces(self, size: int) -> Iterator[Piece]:
        wanted, first = list(dict.fromkeys([*self.used, self.id_column or self.used[0]])), 0
        try:
            with self._open() as file:
                for batch in file.iter_batches(size, columns=wanted):
                    parts = [self._values(batch[name], name, first) for name in self.used]
                    values = parts[0] if len(parts) == 1 else np.hstack(parts)
                    ids = None if self.id_column is None else batch[self.id_column]
                    yield Piece(values, ids)
                    first += len(batch)
        except (require("pyarrow").ArrowException, OSError) as error:
            raise ValueError(f"cannot read {self.name}: {error}") from error

    def _values(self, column: Any, name: str, first: int) -> np.ndarray:
        def flags(array: Any) -> np.ndarray:
            return array.to_numpy(zero_copy_only=False)

        if name in self.coded:
            return self.coded[name].codes(column.to_pylist())[:, None]
        width = self.widths[name]
        if _is_list(column.type) and not column.null_count:
            lengths = flags(column.value_lengths())
            if (is_odd := lengths != width).any():
                what = f"a list of {lengths[is_odd.argmax()]} values, not {width},"
                raise self.refuse(first + int(is_odd.argmax()), name, what)
            column = column.flatten()
        if column.null_count:
            place = int(flags(column.is_null()).argmax())
            raise self.refuse(
                first + (place if _is_list(column.type) else place // width),
                name,
                "a missing value",
            )
        return flags(column).astype(self.dtype, copy=False).reshape(-1, width)
