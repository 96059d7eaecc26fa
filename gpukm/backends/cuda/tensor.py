"""The packed copies that tensor-core kernels read, and launches of those kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.arrays import center_dtype_for
from gpukm.backends.cuda import plan
from gpukm.backends.cuda.launch import Bound
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import Launch

# The rows' extent is scaled to about this, which leaves room in fp16 both above and below.
PACKED_EXPONENT = 10
PACK_LANES = PACK_COLUMNS = 8  # in packing.cuh
CENTER_DEFINES = {"ROW": "float64", "UNIT": 0}


class Packed(NamedTuple):
    values: Any
    biases: Any
    error_bounds: Any

    def as_rows(self) -> dict[str, Any]:
        return {
            "rows": self.values,
            "row_biases": self.biases,
            "row_error_bounds": self.error_bounds,
        }

    def as_centers(self) -> dict[str, Any]:
        return {
            "centers": self.values,
            "center_biases": self.biases,
            "center_error_bounds": self.error_bounds,
        }

    def as_trained_centers(self) -> dict[str, Any]:
        """Centres packed with factors keep those in place of error_bounds."""
        return {
            "centers": self.values,
            "center_biases": self.biases,
            "center_factors": self.error_bounds,
        }


class PackedInt8(NamedTuple):
    packed: Packed
    steps: Any


class TensorFilter:
    """Get one from `check.tensor_filter`, which first makes sure that the card can be trusted."""

    def __init__(
        self, matrix: DeviceMatrix, tiles: plan.TensorPlan, keeps_copy: bool = False
    ) -> None:
        self.matrix = matrix
        self.tiles = tiles
        self.runtime = matrix.runtime
        self.scale = 2.0 ** min(PACKED_EXPONENT - math.frexp(matrix.bounds.extent)[1], 400)
        matrix.origins = matrix.origins or self._origins(matrix.bounds.mean)
        self.origin, self._narrow_origin = matrix.origins
        if matrix.packed is None and (keeps_copy or self._is_worth_keeping()):
            packed = self.buffers(matrix.n)
            self.pack_rows(packed, matrix.n)()
            matrix.packed = packed

    def _origins(self, mean: np.ndarray) -> tuple[Any, Any]:
        """The origin in float64 and, if rows can be centred in float32, in that too."""
        wide = np.zeros(plan.round_up(len(mean), PACK_COLUMNS))
        wide[: len(mean)] = mean
        # A unit row's rounding is not relative to its distance from the origin, so must stay small.
        largest_scale = 2.0**15 if self.matrix.metric.is_unit else 2.0**60
        is_narrow = center_dtype_for(self.matrix.element) == np.float32
        if not (is_narrow and 2.0**-60 <= self.scale <= largest_scale):
            return self.runtime.upload(wide), None
        narrow = wide.astype(np.float32)
        both = self.runtime.upload(np.append(narrow.astype(np.float64), narrow.view(np.float64)))
        return both[: len(wide)], both[len(wide) :].view(np.float32)

    def _is_worth_keeping(self) -> bool:
        """A large copy is kept only if there is room, and never of one-byte rows."""
        size = 2 * self.matrix.n * self.tiles.width
        has_room = self.matrix.values.dtype.itemsize > 1 and 2 * size < self.runtime.free_bytes()
        return size <= plan.PACKED_CHUNK_BYTES or has_room

    def buffers(self, count: int, tiles: plan.TensorPlan | None = None) -> Packed:
        empty = self.runtime.empty
        values = empty((count, (tiles or self.tiles).width), np.float16)
        return Packed(values, empty(count, np.float32), empty(count, np.float32))

    def _pack(self, defines: Any, into: Packed, problems: int, **arguments: Any) -> Launch:
        blocks = plan.ceil_div(arguments["padded_count"] * PACK_LANES, 256)
        optional = dict.fromkeys(["listed", "listed_count", "factors", "halt"])
        return self.runtime.bind(
            "pack", defines, (blocks, problems), 256,
            **self._packing(into), **optional | arguments,
        )  # fmt: skip

    def _packing(self, into: Packed) -> dict[str, Any]:
        return {
            "d": self.matrix.d,
            "width": into.values.shape[1],
            "origin": self.origin,
            "narrow_origin": self._narrow_origin,
            "scale": self.scale,
            "packed": into.values,
            "biases": into.biases,
            "error_bounds": into.error_bounds,
        }

    def pack_rows(self, into: Packed, count: int, start: int = 0, **optional: Any) -> Launch:
        matrix = self.matrix
        return self._pack(
            matrix.defines, into, 1, rows=matrix.values[start:],
            affine=None if matrix.affine is None else matrix.affine[start:],
            count=count, **{"padded_count": count, "multiple": 1} | optional,
        )  # fmt: skip

    def pack_centers(
        self, centers: Any, problems: int = 1, **optional: Any
    ) -> tuple[Packed, Launch]:
        k = len(optional.get("listed", centers)) // problems
        padded_k = plan.round_up(k, plan.TILE_CENTERS)
        packed = self.buffers(problems * padded_k)
        return packed, self._pack(
            CENTER_DEFINES, packed, problems,
            rows=centers, affine=None, count=k, padded_count=padded_k, multiple=-2, **optional,
        )  # fmt: skip

    def bind(self, kernel: str, count: int, problems: int = 1, /, **arguments: Any) -> Bound:
        """A launch with a block for each tile of `count` rows."""
        tiles = self.tiles
        grid = plan.ceil_div(count, tiles.threads), problems
        return self.runtime.bind(
            kernel, tiles.defines, grid, tiles.threads, tiles.shared_bytes,
            width=tiles.width, **arguments,
        )  # fmt: skip

    def tabulating(self, rows: Packed, count: int, centers: Packed, table: Any) -> Launch:
        """A launch that fills `table` with every score of the first `count` rows."""
        # Few rows would leave the card idle, so the centres are shared out as well.
        padded_k, blocks = len(centers.biases), plan.ceil_div(count, self.tiles.threads)
        ranges = plan.ceil_div(4 * self.runtime.limits.processors, blocks)
        range_k = plan.round_up(plan.ceil_div(padded_k, ranges), plan.TILE_CENTERS)
        return self.bind(
            "tensor_table", count, plan.ceil_div(padded_k, range_k),
            rows=rows.values, row_biases=rows.biases, count=count, centers=centers.values,
            center_biases=centers.biases, padded_k=padded_k, range_k=range_k, table=table,
        )  # fmt: skip

    def has_int8(self, tiles: plan.TensorPlan) -> bool:
        """Whether the matrix keeps an int8 copy, which is made now if there is room for it."""
        matrix, runtime = self.matrix, self.runtime
        is_wanted = matrix.packed_int8 is None and matrix.packed is not None
        if is_wanted and 4 * matrix.n * tiles.width < runtime.free_bytes():
            rows, pack = self._pack_int8(
                matrix.defines, tiles, matrix.n, rows=matrix.values, affine=matrix.affine,
                count=matrix.n, multiple=1, crowded_count=None, halt=None,
            )  # fmt: skip
            pack()
            matrix.packed_int8 = rows, runtime.zeros(3, np.int64)  # and their watch
        return matrix.packed_int8 is not None

    def pack_int8_centers(
        self, tiles: plan.TensorPlan, centers: Any, **arguments: Any
    ) -> tuple[PackedInt8, Launch]:
        return self._pack_int8(
            CENTER_DEFINES, tiles, plan.round_up(len(centers), plan.TILE_CENTERS),
            rows=centers, affine=None, count=len(centers), multiple=-2, **arguments,
        )  # fmt: skip

    def _pack_int8(
        self, defines: Any, tiles: plan.TensorPlan, padded_count: int, **arguments: Any
    ) -> tuple[PackedInt8, Launch]:
        into = self.buffers(padded_count, tiles)
        steps = self.runtime.empty(padded_count, np.float32)
        return PackedInt8(into, steps), self.runtime.spread_over(
            "pack_int8", defines, padded_count * PACK_LANES, 256,
            padded_count=padded_count, **self._packing(into), steps=steps, **arguments,
        )  # fmt: skip
