"""Rows that sit whole in the memory of the device that computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpukm.backends import arrays
from gpukm.backends.metric import METRICS
from gpukm.backends.protocol import Rows
from gpukm.backends.select import choose_backend
from gpukm.datasets.checks import as_weights, bad_row_error


@contextmanager
def resident_rows(
    matrix: Any, sample_weight: Any, device: str, metric: str = "euclidean", name: str = "X"
) -> Iterator[Rows]:
    """Put a result of `as_matrix` on `device`, check its values, and keep that device active."""
    weights = as_weights(sample_weight, matrix.shape[0])
    if not isinstance(metric, str) or metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(map(repr, METRICS))}, not {metric!r}.")
    if metric == "correlation" and arrays.is_sparse(matrix):
        raise ValueError("metric='correlation' needs dense rows; use 'cosine' on sparse ones.")
    backend = choose_backend(device, matrix).backend
    with backend.active():
        rows = backend.load(matrix, weights, metric)
        bad = rows.first_bad_row()
        if bad is not None:
            raise bad_row_error(name, bad, arrays.as_dense(matrix[bad : bad + 1])[0])
        yield rows
        rows.close()
