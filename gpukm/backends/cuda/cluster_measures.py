"""Launches for medians, and for the silhouette's mean distances."""

from typing import Any

import numpy as np

from gpukm.backends.arrays import center_dtype_for
from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import run
from gpukm.backends.cuda.sums import sort_by_label

# A display's watchdog ends long launches. These are the most float32 differences in one, and the
# most rows x bisections. Many cards are 64 times slower in float64.
LAUNCH_WORK, LAUNCH_ROWS, FLOAT64_COST = 2**41, 2**26, 64


def medians(matrix: DeviceMatrix, weights: Any, labels: Any, previous: np.ndarray) -> np.ndarray:
    runtime, (k, d) = matrix.runtime, previous.shape
    order, starts, sort = sort_by_label(runtime, labels, k, None)
    centers = runtime.upload(previous, np.float64)
    run(sort)
    # A float32 fills only the upper 35 bits of a float64.
    lowest = 29 if center_dtype_for(matrix.element) == np.float32 and matrix.affine is None else 0
    bits, keys = max(1, LAUNCH_ROWS // matrix.n), runtime.empty((k, d, 2), np.uint64)
    for first in range(63, lowest - 1, -bits):
        runtime.bind(
            "medians", matrix.defines, k * plan.ceil_div(d, 8), 256,
            **matrix.arguments, weights=weights, order=order, starts=starts, first_bit=first,
            last_bit=max(first - bits + 1, lowest), keys=keys, centers=centers,
        )()  # fmt: skip
    return centers.get().astype(previous.dtype)


def mean_distances(matrix: DeviceMatrix, order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    runtime, n, direct = matrix.runtime, matrix.n, matrix.direct_defines(None)
    arguments = {
        "order": runtime.upload(order, np.int64),
        "labels": runtime.upload(np.repeat(np.arange(len(sizes)), sizes), np.int32),
        "ends": runtime.upload(np.cumsum(sizes), np.int64),
        "means": runtime.empty((n, 2)),
    }
    shared_bytes = plan.DIRECT_ROWS * (plan.DIRECT_CENTERS // 2 + 1) * plan.real_bytes(direct)
    cost = n * (matrix.d + 16) * (1 if direct["REAL"] == "float" else FLOAT64_COST)
    step = plan.round_up(LAUNCH_WORK // cost + 1, runtime.limits.processors * plan.DIRECT_ROWS)
    for first in range(0, n, step):
        blocks = plan.ceil_div(min(step, n - first), plan.DIRECT_ROWS)
        runtime.bind(
            "silhouette", direct, blocks, 256, shared_bytes,
            **matrix.arguments, n=n, first=first, **arguments,
        )()  # fmt: skip
    return arguments["means"].get()
