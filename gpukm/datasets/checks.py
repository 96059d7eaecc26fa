"""Checks on what callers pass in. None of them copies a numeric array."""

import sys
from typing import Any

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.metric import Metric
from gpukm.backends.protocol import LARGEST_VALUE
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.vectors import column_of_vectors

ELEMENTS = {"bfloat16", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
MOST_COLUMNS = 2**20


def as_matrix(X: Any, name: str = "X") -> Any:
    """`X` as a 2-D array of numbers, left on the GPU if it is there."""
    if arrays.is_torch(X) and str(X.layout) != "torch.strided":
        raise TypeError(f"{name} is a sparse tensor; pass a SciPy sparse array or a dense one.")
    if arrays.is_device_sparse(X):  # the backend lays sparse rows out afresh, from the host
        X = X.get()
    if np.ma.is_masked(X):
        raise ValueError(f"{name} has masked values; fill or drop them first.")
    if arrays.is_dask(X):
        X = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
        X = X.rechunk({1: -1}) if X.ndim == 2 else X  # every column in each chunk
    if isinstance(X, Dataset) and X.vocabularies:
        raise ValueError(f"{name} has categorical columns, which only KPrototypes takes.")
    is_lazy = isinstance(X, Dataset) or arrays.is_dask(X)
    is_ready = is_lazy or arrays.is_sparse(X) or arrays.gpu_of(X) is not None
    matrix: Any = X if is_ready else _host_numbers(X, name)
    shape = tuple(matrix.shape)
    if len(shape) != 2:
        advice = " Reshape your data with reshape(-1, 1) if it is one column." * (len(shape) < 2)
        raise ValueError(f"{name} must be a 2D array, but its shape is {shape}.{advice}")
    if 0 in shape:
        what = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"{name} has 0 {what} (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MOST_COLUMNS:
        raise ValueError(f"{name} has {shape[1]:,} columns; the limit is {MOST_COLUMNS:,}.")
    element = arrays.element_of(matrix)
    if element == "bool":
        if arrays.is_sparse(matrix):
            return _canonical_csr(matrix.astype(np.uint8))
        return matrix.view(sys.modules["torch"].uint8 if arrays.is_torch(matrix) else np.uint8)
    if element.startswith("complex"):
        raise ValueError(f"Complex data not supported: {name} is {element}.")
    if element not in ELEMENTS:
        raise ValueError(f"{name} must hold real numbers, not {element}.")
    return _canonical_csr(matrix) if arrays.is_sparse(matrix) else matrix


def _canonical_csr(matrix: Any) -> Any:
    """CSR with sorted columns and no repeats, sharing the caller's memory if it is so already."""
    from scipy.sparse import csr_array

    rows = csr_array(matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _host_numbers(X: Any, name: str) -> np.ndarray:
    try:
        vectors = column_of_vectors(X)
        array = arrays.as_numpy(X) if vectors is None else vectors
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype.kind in "US":
        raise ValueError(f"{name} holds text (bytes/strings), not numbers.")
    if array.dtype != object and array.dtype != np.longdouble:
        return array
    try:
        if hasattr(X, "iloc") and vectors is None:  # pandas has its own missing value
            return X.to_numpy(np.float64, na_value=np.nan)
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        advice = " To cluster a column of vectors, pass it alone." * ("sequence" in str(error))
        raise type(error)(f"{name} holds something that is not a number: {error}{advice}") from None


def bad_row_error(name: str, row: int, values: np.ndarray) -> ValueError:
    column = int(np.argmin(np.abs(values, dtype=np.float64) <= LARGEST_VALUE))
    value = float(values[column])
    if np.isfinite(value):
        what = f"{value:g}, beyond the limit of {LARGEST_VALUE:g},"
    else:
        what = "NaN" if np.isnan(value) else "infinity"
    message = f"{name} contains {what} in row {row}, column {column} (counting from 0)."
    if np.isnan(value) and "/" in name.replace("\\", "/"):  # a file, and not an argument
        message += (
            " For missing values, use --missing drop or --missing median (missing= in Python)."
        )
    return ValueError(message)


def as_weights(sample_weight: Any, n: int, name: str = "sample_weight") -> np.ndarray | None:
    """float64 weights on the host, or None for all ones."""
    if sample_weight is None:
        return None
    weights = arrays.widen_bfloat16(_host_numbers(sample_weight, name))
    if weights.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {weights.dtype}.")
    if weights.shape not in ((), (n,)):
        raise ValueError(f"{name} has shape {weights.shape}, but there are {n} rows.")
    weights = np.ascontiguousarray(np.broadcast_to(weights, n), np.float64)
    usable = (weights >= 0) & (weights <= LARGEST_VALUE**0.5)
    if not usable.all():
        row = int(usable.argmin())
        raise ValueError(
            f"{name} must be between 0 and {LARGEST_VALUE**0.5:g}, "
            f"but is {weights[row]:g} in row {row}."
        )
    if not weights.any():
        raise ValueError(f"{name} is all zero; at least one weight must be positive.")
    return None if (weights == 1).all() else weights


def as_centers(
    centers: Any, name: str, shape: tuple[int, int], dtype: np.dtype, metric: Metric
) -> np.ndarray:
    """A finite copy of `centers` on the host."""
    given = arrays.as_dense(as_matrix(centers, name))
    if given.shape != shape:
        raise ValueError(
            f"The shape of the initial centers {given.shape} does not match the number of "
            f"clusters and features {shape}."
        )
    with np.errstate(over="ignore"):
        copy = given.astype(dtype, order="C")
    if not max(float(copy.max()), -float(copy.min())) <= LARGEST_VALUE:  # both find a NaN
        usable = (np.abs(copy, dtype=np.float64) <= LARGEST_VALUE).all(axis=1)
        raise bad_row_error(name, int(usable.argmin()), copy[usable.argmin()])
    if metric.is_unit and not (factors := metric.affine(copy)[:, 1]).all():
        raise ValueError(f"{name} has no direction in row {factors.argmin()}, so no {metric.name}.")
    return copy
