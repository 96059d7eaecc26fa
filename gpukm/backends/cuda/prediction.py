"""Labels for a few rows at a time, against centres that stay on the device between calls."""

import weakref
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.arrays import center_dtype_for
from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.metric import Metric
from gpukm.backends.protocol import LARGEST_VALUE


class _Kept(NamedTuple):
    stored: bytes  # since the caller may write to the array
    key: tuple[Any, ...]
    compared: Any


# By the identity of a model's array of centres, for as long as that lives.
_kept: dict[int, _Kept] = {}


def kept_centers(runtime: Runtime, centers: np.ndarray, metric: Metric) -> Any:
    """`centers` as compared, in float64 on the device. They are uploaded only if they changed."""
    known, key = _kept.get(id(centers)), (runtime, metric, centers.shape, centers.dtype)
    values = np.ascontiguousarray(centers)
    if known and known.key == key and known.stored.startswith(values.data):  # compares in place
        return known.compared
    if known is None:
        weakref.finalize(centers, _kept.pop, id(centers), None).atexit = False
    compared = runtime.upload(metric.compared(values), np.float64)
    _kept[id(centers)] = _Kept(values.tobytes(), key, compared)
    return compared


def nearest_few(matrix: DeviceMatrix, centers: Any, dtype: np.dtype) -> Any:
    """Exact labels, or -1 for a bad row. `dtype` is the type that `centers` were stored in.

    No range is needed: a float32 distance that overflows or underflows is re-checked as a tie.
    """
    runtime, n, k = matrix.runtime, matrix.n, len(centers)
    is_narrow = matrix.affine is None and center_dtype_for(matrix.element) == dtype == np.float32
    direct = {**matrix.defines, "REAL": "float" if is_narrow else "double"}
    table, labels = runtime.empty((n, k), f"f{plan.real_bytes(direct)}"), runtime.empty(n, "i4")
    run(matrix.tabulating(centers, direct, table, None, by_center=False))
    runtime.bind(
        "pick_nearest", direct, n, 256, **matrix.arguments, centers=centers, k=k, table=table,
        largest_value=LARGEST_VALUE, labels=labels,
    )()  # fmt: skip
    return labels
