"""Launches for medians, and for the silhouette's mean distances."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import run
from gpukm.backends.cuda.sums import sort_by_label

# Differences in one launch: a fraction of a second, since a display's watchdog ends long ones.
LAUNCH_WORK = 2**41


def medians(matrix: DeviceMatrix, weights: Any, labels: Any, previous: np.ndarray) -> np.ndarray:
    runtime, (k, d) = matrix.runtime, previous.shape
    order, starts, sort = sort_by_label(runtime, labels, k, None)
    centers = runtime.upload(previous, np.float64)
    run(sort)
    runtime.bind(
        "medians", matrix.direct_defines(None), k * plan.ceil_div(d, 8), 256,
        **matrix.arguments, weights=weights, order=order, starts=starts, centers=centers,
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
    wave = 2 * runtime.limits.processors * plan.DIRECT_ROWS
    step = plan.round_up(LAUNCH_WORK // (n * (matrix.d + 16)) + 1, wave)
    for first in range(0, n, step):
        blocks = plan.ceil_div(min(step, n - first), plan.DIRECT_ROWS)
        runtime.bind(
            "silhouette", direct, blocks, 256, shared_bytes,
            **matrix.arguments, n=n, first=first, **arguments,
        )()  # fmt: skip
    return arguments["means"].get()
