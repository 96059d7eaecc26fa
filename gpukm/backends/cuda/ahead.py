"""Starts compiling what a large job will need, so that every core helps and no launch waits long.

One kernel stands for its whole file. Each list is in the order of need.
"""

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import PLAIN_ROWS, DeviceMatrix
from gpukm.backends.cuda.moments import defines_for
from gpukm.backends.cuda.sources import Defines

# Smaller jobs may take other kernels.
LEAST_VALUES = 2**24


def _prepare(matrix: DeviceMatrix, defines: Defines, *kernels: str) -> None:
    for kernel in kernels:
        matrix.runtime.prepare(kernel, defines)


def _is_large(matrix: DeviceMatrix) -> bool:
    return not matrix.is_sparse and matrix.n * matrix.d >= LEAST_VALUES


def _plain(d: int, element: str = "float64") -> Defines:
    vector = plan.vector_columns(d, 8 if element == "float64" else 4)
    return {**PLAIN_ROWS, "ROW": element, "VECTOR": vector}


def for_labelling(matrix: DeviceMatrix) -> None:
    """From before the rows are measured. Narrow rows are left out, as their kernels depend on k."""
    is_wide = matrix.d > plan.MOST_FUSED_COLUMNS and matrix.suits_tensor_cores
    if (
        is_wide
        and _is_large(matrix)
        and (tiles := plan.tensor_plan(matrix.d, matrix.runtime.limits))
    ):
        _prepare(matrix, defines_for(matrix.defines), "column_moments")
        _prepare(matrix, tiles.defines, "nearest_tensor")
        _prepare(matrix, PLAIN_ROWS, "pack")
        _prepare(matrix, matrix.defines, "pack", "recheck")


def for_training(matrix: DeviceMatrix, has_groups: bool) -> None:
    """The rest of a default fit."""
    if not _is_large(matrix):
        return
    own, direct, d = matrix.defines, matrix.direct_defines(None), matrix.d
    table = {"OUT": f"float{8 * plan.real_bytes(direct)}"}
    tiles = plan.tensor_plan(d, matrix.runtime.limits)
    _prepare(matrix, own, "residuals", "take_rows")
    _prepare(matrix, {}, "draw_rows")
    _prepare(matrix, {"VALUE": "double"}, "prefix_sum")
    _prepare(matrix, direct | table | {"REPORTED": 0}, "distance_table")
    _prepare(matrix, table, "accept_seeds")
    if tiles:
        _prepare(matrix, tiles.defines, "score_batch_tensor", *["choose_groups"] * has_groups)
    if tiles and has_groups:
        _prepare(matrix, _plain(d), "absorb_rows")
        _prepare(matrix, {}, "sort_pairs")
    _prepare(matrix, own, "absorb_rows", "cut_sets")
    _prepare(matrix, {}, "pick_victims", "keep_scores", "rank_in_chunks", "add_partials")
    _prepare(matrix, direct, "nearest_tiled")
    for rows in (own, _plain(3)):  # the second is for the record's scores
        _prepare(matrix, {**rows, "CHANGES": 0}, "sum_spans")
    _prepare(matrix, PLAIN_ROWS, "absorb_batch", "scan_and_sum")
    _prepare(matrix, own, "audit")
    _prepare(matrix, _plain(d), "take_rows")
    _prepare(matrix, _plain(d, "float32"), "take_rows")
    _prepare(matrix, {"VALUE": "index_t"}, "prefix_sum")
    _prepare(matrix, {}, "ramp_labels")
