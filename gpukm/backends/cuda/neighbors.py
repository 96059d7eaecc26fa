"""Each row's nearest few centres, and the pairs within reach, from bounded tables of scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.cuda.tensor import Packed, TensorFilter

Table = tuple[Defines, dict[str, Any]]


def _tables(matrix: DeviceMatrix, centers: Any, direct: Defines) -> Iterator[Table]:
    """For each chunk of rows, what neighbors.cu needs. Each table overwrites the one before."""
    runtime, k = matrix.runtime, len(centers)
    tiles = plan.tensor_plan(matrix.d, runtime.limits) if matrix.suits_tensor_cores else None
    stride = plan.round_up(k, plan.TILE_CENTERS) if tiles else k
    dtype = np.dtype(np.float32 if tiles or direct["REAL"] == "float" else np.float64)
    step = min(matrix.n, max(1, plan.TABLE_BYTES // (dtype.itemsize * (stride + matrix.width))))
    table, defines = runtime.empty((step, stride), dtype), {**matrix.defines, "OUT": dtype.name}
    common = {**matrix.arguments, "centers": centers, "k": k, "table": table, "stride": stride}
    if tiles:
        tensor = TensorFilter(matrix, tiles)
        packed, pack_centers = tensor.pack_centers(centers)
        pack_centers()
        common |= {"center_slacks": packed.slacks, "unit": tensor.scale**-2}
    else:
        common |= {"center_slacks": None, "row_slacks": None, "unit": 1}
    for first in range(0, matrix.n, step):
        count = min(step, matrix.n - first)
        if tiles:
            common["row_slacks"] = _score(tensor, packed, first, count, table)
        else:
            listed = runtime.upload(np.arange(first, first + count))
            matrix.tabulate(centers, direct, table, listed, by_center=False)
        yield defines, {**common, "first": first, "count": count}


def _score(tensor: TensorFilter, centers: Packed, first: int, count: int, table: Any) -> Any:
    """Fill `table`, and return its rows' slacks."""
    if tensor.matrix.packed is None:
        rows = tensor.buffers(count)
        tensor.pack_rows(rows, count, first)()
    else:
        rows = Packed(*(part[first:] for part in tensor.matrix.packed))
    # Few rows would leave the card idle, so the centres are shared out as well.
    padded_k, blocks = len(centers.floors), plan.ceil_div(count, tensor.tiles.threads)
    ranges = plan.ceil_div(4 * tensor.runtime.limits.processors, blocks)
    range_k = plan.round_up(plan.ceil_div(padded_k, ranges), plan.TILE_CENTERS)
    tensor.bind(
        "tensor_table", count, plan.ceil_div(padded_k, range_k),
        rows=rows.values, row_floors=rows.floors, count=count, centers=centers.values,
        center_floors=centers.floors, padded_k=padded_k, range_k=range_k, table=table,
    )()  # fmt: skip
    return rows.slacks


def top_k(
    matrix: DeviceMatrix, centers: Any, direct: Defines, wanted: int, offsets: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    runtime, shape = matrix.runtime, (matrix.n, wanted)
    distances, indices = runtime.empty(shape), runtime.empty(shape, np.int32)
    on_device = None if offsets is None else runtime.upload(offsets, np.float64)
    for defines, table in _tables(matrix, centers, direct):
        runtime.spread_over(
            "select_nearest", defines, table["count"] * plan.WARP, 128,
            **table, offsets=on_device, wanted=wanted, distances=distances, indices=indices,
        )()  # fmt: skip
    return distances.get(), indices.get()


def range_search(
    matrix: DeviceMatrix, centers: Any, direct: Defines, reaches: np.ndarray | float, most: int
) -> tuple[np.ndarray, np.ndarray] | None:
    runtime, k = matrix.runtime, len(centers)
    found, pairs = runtime.upload([0], np.int64), runtime.empty(most, np.int64)
    on_device = runtime.upload(np.broadcast_to(reaches, k), np.float64)
    for defines, table in _tables(matrix, centers, direct):
        runtime.spread_over(
            "list_pairs", defines, table["count"] * plan.WARP, 128,
            **table, reaches=on_device, most=most, found=found, pairs=pairs,
        )()  # fmt: skip
    count = int(found.get()[0])
    return None if count > most else np.divmod(np.sort(pairs[:count].get()), k)
