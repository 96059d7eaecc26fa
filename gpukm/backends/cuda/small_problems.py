"""The launch that fits many small problems, with a block for each."""

from typing import Any

import numpy as np

from gpukm.backends.arrays import center_dtype_for
from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.state import FittedStack, SmallFit

CLUSTER_FIELDS = 7  # in solve_problems.cu


def solve(matrix: DeviceMatrix, weights: Any, problems: int, fit: SmallFit) -> FittedStack | None:
    """None if the problems do not fit on chip, or are too few to keep the card busy."""
    if matrix.is_sparse or matrix.metric.is_unit:
        return None
    runtime, n, d, k = matrix.runtime, matrix.n // problems, matrix.d, fit.k
    direct, dtype = matrix.direct_defines(None), center_dtype_for(matrix.element)
    chip = plan.chip_plan(problems, n, d, k, plan.real_bytes(direct), runtime.limits)
    if not chip:
        return None
    centers, labels = runtime.empty((problems, k, d), dtype), runtime.empty((problems, n), np.int32)
    results = runtime.empty((problems, 2))
    runtime.bind(
        "solve_problems", {**direct, "COLUMNS": chip.columns, "OUT": dtype.name},
        chip.blocks, plan.FUSED_THREADS, chip.shared_bytes,
        rows=matrix.values, weights=weights, n=n, d=d, **fit._asdict(),
        scratch=runtime.empty((problems, n + k * (5 * d + CLUSTER_FIELDS))),
        centers=centers, labels=labels, results=results,
    )()  # fmt: skip
    inertias, is_complete = runtime.download(results).T
    return FittedStack(centers, labels, inertias.copy(), is_complete > 0)
