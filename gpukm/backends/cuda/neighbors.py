"""Each row's nearest few centres, and the pairs within reach, from bounded tables of scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.check import tensor_filter
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import run
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.cuda.tensor import Packed, TensorFilter
from gpukm.backends.ranges import GroupReaches, PairTiles, Reaches

Table = tuple[Defines, dict[str, Any]]

LISTED_CENTERS = 2**12  # for one block, so that a large tile does not hold up the launch


def _tables(matrix: DeviceMatrix, centers: Any, direct: Defines) -> Iterator[Table]:
    """For each chunk of rows, what neighbors.cu needs. Each table overwrites the one before."""
    runtime, k = matrix.runtime, len(centers)
    tensor = tensor_filter(matrix)
    stride = plan.round_up(k, plan.TILE_CENTERS) if tensor else k
    dtype = np.dtype(np.float32 if tensor or direct["REAL"] == "float" else np.float64)
    step = min(matrix.n, max(1, plan.TABLE_BYTES // (dtype.itemsize * (stride + matrix.width))))
    table, defines = runtime.empty((step, stride), dtype), {**matrix.defines, "OUT": dtype.name}
    common = {**matrix.arguments, "centers": centers, "k": k, "table": table, "stride": stride}
    if tensor:
        packed, pack_centers = tensor.pack_centers(centers)
        pack_centers()
        common |= {"center_error_bounds": packed.error_bounds, "unit": tensor.scale**-2}
    else:
        common |= {"center_error_bounds": None, "row_error_bounds": None, "unit": 1}
    for first in range(0, matrix.n, step):
        count = min(step, matrix.n - first)
        if tensor:
            common["row_error_bounds"] = _score(tensor, packed, first, count, table)
        else:
            listed = runtime.upload(np.arange(first, first + count))
            run(matrix.tabulating(centers, direct, table, listed, by_center=False))
        yield defines, {**common, "first": first, "count": count}


def _score(tensor: TensorFilter, centers: Packed, first: int, count: int, table: Any) -> Any:
    """Fill `table`, and return its rows' error_bounds."""
    if tensor.matrix.packed is None:
        rows = tensor.buffers(count)
        tensor.pack_rows(rows, count, first)()
    else:
        rows = Packed(*(part[first:] for part in tensor.matrix.packed))
    tensor.tabulating(rows, count, centers, table)()
    return rows.error_bounds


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
    matrix: DeviceMatrix,
    centers: Any,
    direct: Defines,
    reaches: Reaches,
    most: int,
    only: PairTiles | None,
) -> tuple[np.ndarray, np.ndarray] | None:
    runtime = matrix.runtime
    found, pairs = runtime.upload([0], np.int64), runtime.empty(most, np.int64)
    output = {"most": most, "found": found, "pairs": pairs}
    if only is None:
        _list_pairs(matrix, centers, direct, reaches, output)
    elif only.area:
        _list_tile_pairs(matrix, centers, direct, only, {**output, "reach": reaches})
    count = int(found.get()[0])
    return None if count > most else np.divmod(np.sort(pairs[:count].get()), len(centers))


def _list_pairs(
    matrix: DeviceMatrix, centers: Any, direct: Defines, reaches: Reaches, output: dict[str, Any]
) -> None:
    upload = matrix.runtime.upload
    if isinstance(reaches, GroupReaches):
        limits = {
            "reaches": upload(reaches.table, np.float64),
            "row_groups": upload(reaches.groups, np.int32),
            "row_offsets": upload(reaches.offsets, np.float64),
        }
    else:
        by_center = upload(np.broadcast_to(reaches, len(centers)), np.float64)
        limits = {"reaches": by_center, "row_groups": None, "row_offsets": None}
    for defines, table in _tables(matrix, centers, direct):
        matrix.runtime.spread_over(
            "list_pairs", defines, table["count"] * plan.WARP, 128, **table, **limits, **output
        )()


def _list_tile_pairs(
    matrix: DeviceMatrix, centers: Any, direct: Defines, only: PairTiles, output: dict[str, Any]
) -> None:
    """One launch, however many tiles there are. No score leaves the chip."""
    runtime, k = matrix.runtime, len(centers)
    common = {**matrix.arguments, **output, "centers": centers, "k": k}
    common["listed"] = runtime.upload(only.listed, np.int64)
    if (tensor := tensor_filter(matrix)) is None:
        bounds = runtime.upload(only.split(plan.DIRECT_ROWS, LISTED_CENTERS))
        runtime.bind("tile_pairs_direct", direct, len(bounds), 256, **common, bounds=bounds)()
        return
    tiles = tensor.tiles
    if (rows := matrix.packed) is None:
        rows = tensor.buffers(matrix.n)
        tensor.pack_rows(rows, matrix.n)()
    # A range may start anywhere, so its last tile may run past the centres by a whole one.
    padded = runtime.upload(np.append(np.arange(k), np.full(plan.TILE_CENTERS, -1)), np.int64)
    packed, pack_centers = tensor.pack_centers(centers, listed=padded)
    pack_centers()
    bounds = runtime.upload(only.split(tiles.threads, LISTED_CENTERS))
    runtime.bind(
        "tile_pairs_tensor", {**matrix.defines, **tiles.defines}, len(bounds), tiles.threads,
        tiles.shared_bytes, **common, bounds=bounds, width=tiles.width, unit=tensor.scale**-2,
        packed_rows=rows.values, row_biases=rows.biases, packed_centers=packed.values,
        center_biases=packed.biases,
    )()  # fmt: skip
