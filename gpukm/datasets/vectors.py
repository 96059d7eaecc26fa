"""Columns whose cells are vectors, from Arrow or pandas, as matrices."""

import sys
from typing import Any

import numpy as np

SPARK_FIELDS = ["type", "size", "indices", "values"]  # of Spark ML's vector


class OddRow(ValueError):
    """A cell that is not a vector of the expected length."""

    def __init__(self, row: int, what: str) -> None:
        super().__init__(f"it has {what} in row {row}")
        self.row, self.what = row, what


def _stored(kind: Any) -> Any:
    return getattr(kind, "storage_type", kind)


def _is_list(kind: Any) -> bool:
    return hasattr(kind, "value_field") and not hasattr(kind, "key_field")


def _is_spark(kind: Any) -> bool:
    return (
        not _is_list(kind) and [kind.field(i).name for i in range(kind.num_fields)] == SPARK_FIELDS
    )


def number_type(kind: Any) -> np.dtype | None:
    """The NumPy type for an Arrow type of numbers or booleans."""
    types, kind = sys.modules["pyarrow"].types, _stored(kind)
    if types.is_floating(kind) or types.is_integer(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        return np.dtype(f"{letter}{kind.bit_width // 8}")
    if types.is_boolean(kind):
        return np.dtype(np.uint8)
    return np.dtype(np.float64) if types.is_decimal(kind) else None


def vector_type(kind: Any) -> np.dtype | None:
    """The NumPy type of the elements, for Arrow lists of numbers, tensors and Spark vectors."""
    kind = _stored(kind)
    if _is_spark(kind):
        return np.dtype(np.float64)
    if not _is_list(kind):
        return None
    return number_type(kind.value_type) or (
        None if _is_spark(_stored(kind.value_type)) else vector_type(kind.value_type)
    )


def hides_vectors(kind: Any) -> bool:
    """Whether an Arrow type has a list of floats somewhere inside it."""
    kind = _stored(kind)
    if (element := vector_type(kind)) is not None:
        return element.kind == "f"
    return any(hides_vectors(kind.field(i).type) for i in range(kind.num_fields))


def _flags(column: Any) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def as_numbers(column: Any) -> np.ndarray:
    """An Arrow array of numbers or booleans. With gaps it is of floats, and they are NaN."""
    column = getattr(column, "storage", column)
    types = sys.modules["pyarrow"].types
    if types.is_decimal(column.type):
        column = column.cast("string").cast("float64")  # a direct cast may be off in the last bit
    return _flags(column.cast("uint8") if types.is_boolean(column.type) else column)


def as_rows(column: Any, width: int | None = None) -> np.ndarray:
    """An Arrow array of vectors, with no copy where its layout allows. A missing one is all NaN.

    With no `width`, the first vector sets it.
    """
    column = getattr(column, "storage", column)
    if column.null_count:
        present = np.flatnonzero(_flags(column.is_valid()))
        try:
            found = as_rows(column.drop_null(), width)
        except OddRow as odd:
            raise OddRow(int(present[odd.row]), odd.what) from None
        rows = np.full((len(column), found.shape[1]), np.nan, np.result_type(found, np.float16))
        rows[present] = found
        return rows
    if not len(column):
        return np.empty((0, width or 0), vector_type(column.type))
    if _is_spark(column.type):
        return _spark_rows(column, width)
    lengths, inner = _flags(column.value_lengths()), column.flatten()
    if number_type(inner.type) is None:
        try:
            values = as_rows(inner)
        except OddRow as odd:
            raise OddRow(int(lengths.cumsum().searchsorted(odd.row, "right")), odd.what) from None
        lengths = lengths * values.shape[1]
    else:
        values = as_numbers(inner)
    return values.reshape(len(column), _common_length(lengths, width))


def _common_length(lengths: np.ndarray, width: int | None) -> int:
    width = int(lengths[0]) if width is None else width
    if (is_odd := lengths != width).any():
        row = int(is_odd.argmax())
        raise OddRow(row, f"a list of {lengths[row]:,} values, not {width:,},")
    return width


def _spark_rows(column: Any, width: int | None) -> np.ndarray:
    kinds, sizes, indices, values = column.flatten()
    is_sparse, counts = _flags(kinds) == 0, _flags(values.value_lengths().fill_null(0))
    width = _common_length(np.where(is_sparse, _flags(sizes.fill_null(0)), counts), width)
    entries = as_numbers(values.flatten())
    if not is_sparse.any():
        return entries.reshape(len(column), width)
    rows, owners = np.zeros((len(column), width)), np.arange(len(column)).repeat(counts)
    is_listed, positions = is_sparse[owners], as_numbers(indices.filter(is_sparse).flatten())
    if len(positions) != is_listed.sum() or ((positions < 0) | (positions >= width)).any():
        raise OddRow(int(is_sparse.argmax()), "sparse vectors with bad indices, starting")
    rows[~is_sparse] = entries[~is_listed].reshape(-1, width)
    rows[owners[is_listed], positions] = entries[is_listed]
    return rows


def column_of_vectors(X: Any) -> np.ndarray | None:
    """The matrix, if `X` is one pandas, Polars or Arrow column of vectors, or a table of one."""
    if (arrow := sys.modules.get("pyarrow")) is not None:
        if isinstance(X, arrow.Table | arrow.RecordBatch) and X.num_columns == 1:
            X = X.column(0)
        if isinstance(X, arrow.Array | arrow.ChunkedArray) and vector_type(X.type) is not None:
            parts: list[np.ndarray] = []
            for chunk in getattr(X, "chunks", [X]):
                if len(chunk):
                    try:
                        parts.append(as_rows(chunk, parts[0].shape[1] if parts else None))
                    except OddRow as odd:
                        raise OddRow(odd.row + sum(map(len, parts)), odd.what) from None
            return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty((0, 1))])
    shape = tuple(getattr(X, "shape", ()))
    if not shape or tuple(shape[1:]) not in ((), (1,)) or not hasattr(X, "__array__"):
        return None
    if getattr(getattr(X, "dtype", None), "kind", "O") != "O" or hasattr(X, "detach"):
        return None
    if (array := np.asarray(X)).ndim > len(shape):  # Polars gives fixed-size lists as rows
        return array
    cells = array.reshape(-1)
    is_present = (cell is not None and np.ndim(cell) > 0 for cell in cells[:100])
    if cells.dtype != object or not any(is_present):
        return None
    lengths = np.array([len(cell) if hasattr(cell, "__len__") else 0 for cell in cells])
    _common_length(lengths, int(lengths[(lengths > 0).argmax()]))
    return np.array(cells.tolist())
