"""Launches for the tensor-core filters, and the packed copies that they read."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import Launch
from gpukm.backends.cuda.status import Status

# The rows' extent is scaled to about this, which leaves room in fp16 both above and below.
PACKED_EXPONENT = 10
CENTER_DEFINES = {"ROW": "float64", "UNIT": 0}


class Packed(NamedTuple):
    values: Any
    floors: Any
    slacks: Any

    def as_rows(self) -> dict[str, Any]:
        return {"rows": self.values, "row_floors": self.floors, "row_slacks": self.slacks}

    def as_centers(self) -> dict[str, Any]:
        return {"centers": self.values, "center_floors": self.floors, "center_slacks": self.slacks}

    def as_trained_centers(self) -> dict[str, Any]:
        """Centres packed with factors keep those in place of slacks."""
        return {"centers": self.values, "center_floors": self.floors, "center_factors": self.slacks}


class TensorFilter:
    def __init__(self, matrix: DeviceMatrix, tiles: plan.TensorPlan) -> None:
        self.matrix, self.tiles, self.runtime = matrix, tiles, matrix.runtime
        self.origin = self.runtime.upload(matrix.bounds.mean)
        self.scale = 2.0 ** min(PACKED_EXPONENT - math.frexp(matrix.bounds.extent)[1], 400)
        if matrix.packed is None and self._is_worth_keeping():
            packed = self.buffers(matrix.n)
            self.pack_rows(packed, matrix.n)()
            matrix.packed = packed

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
        blocks = plan.ceil_div(arguments["padded_count"] * plan.WARP, 256)
        optional = dict.fromkeys(["listed", "listed_count", "factors", "halt"])
        return self.runtime.bind(
            "pack", defines, (blocks, problems), 256,
            d=self.matrix.d, width=self.tiles.width, origin=self.origin, scale=self.scale,
            packed=into.values, floors=into.floors, slacks=into.slacks, **optional | arguments,
        )  # fmt: skip

    def pack_rows(self, into: Packed, count: int, start: int = 0, **optional: Any) -> Launch:
        matrix = self.matrix
        return self._pack(
            matrix.defines, into, 1, rows=matrix.values[start:],
            affine=None if matrix.affine is None else matrix.affine[start:],
            count=count, padded_count=count, multiple=1, **optional,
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

    def bind(self, kernel: str, count: int, problems: int = 1, /, **arguments: Any) -> Launch:
        """A launch with a block for each tile of `count` rows."""
        tiles = self.tiles
        grid = plan.ceil_div(count, tiles.threads), problems
        return self.runtime.bind(
            kernel, tiles.defines, grid, tiles.threads, tiles.shared_bytes,
            width=tiles.width, **arguments,
        )  # fmt: skip

    def all_rows(
        self, centers: Any, problems: int, halt: Any, outputs: dict[str, Any]
    ) -> list[Launch]:
        """Launches that filter every row, packing them a chunk at a time if no copy is kept."""
        n, packed_rows = self.matrix.n // problems, self.matrix.packed
        packed, pack_centers = self.pack_centers(centers, problems, halt=halt)
        padded_k = len(packed.floors) // problems
        common = dict.fromkeys(["listed", "listed_count", "uppers", "others"]) | outputs
        common |= {"padded_k": padded_k, "halt": halt}
        common |= dict.fromkeys(["row_steps", "center_steps", "crowded", "crowded_count"])
        if packed_rows is not None:
            int8 = plan.int8_plan(self.matrix.d, len(centers), self.runtime.limits)
            first_pass = self._in_int8(int8, centers, common) if int8 and problems == 1 else []
            return [*first_pass, pack_centers, self.bind(
                "nearest_tensor", n, problems, **packed_rows.as_rows(), count=n, first_number=0,
                **packed.as_centers(), **common,
            )]  # fmt: skip
        launches = [pack_centers]
        chunk = self.buffers(min(n, max(1, plan.PACKED_CHUNK_BYTES // (2 * self.tiles.width))))
        for problem in range(problems):
            own = Packed(*(part[problem * padded_k : (problem + 1) * padded_k] for part in packed))
            for start in range(0, n, len(chunk.floors)):
                first, count = problem * n + start, min(len(chunk.floors), n - start)
                launches.append(self.pack_rows(chunk, count, first, halt=halt))
                launches.append(self.bind(
                    "nearest_tensor", count, **chunk.as_rows(), count=count, first_number=first,
                    **own.as_centers(), **common,
                ))  # fmt: skip
        return launches

    def _in_int8(
        self, tiles: plan.TensorPlan, centers: Any, common: dict[str, Any]
    ) -> list[Launch]:
        """Launches that filter in int8. `common` is left listing the rows that fp16 must redo."""
        matrix, runtime, n, k = self.matrix, self.runtime, self.matrix.n, len(centers)
        crowded = {
            "crowded": runtime.empty(n, np.int64),
            "crowded_count": runtime.empty(1, np.int64),
        }

        def pack(defines: Any, padded_count: int, **arguments: Any) -> tuple[Packed, Any, Launch]:
            into, steps = self.buffers(padded_count, tiles), runtime.empty(padded_count, np.float32)
            return into, steps, runtime.spread_over(
                "pack_int8", defines, padded_count * plan.WARP, 256, padded_count=padded_count,
                width=tiles.width, origin=self.origin, scale=self.scale, packed=into.values,
                floors=into.floors, slacks=into.slacks, steps=steps, **arguments,
            )  # fmt: skip

        if matrix.packed_int8 is None:
            *matrix.packed_int8, pack_rows = pack(
                matrix.defines, n, **matrix.arguments, count=n, multiple=1, crowded_count=None,
                halt=None,
            )  # fmt: skip
            pack_rows()
        rows, row_steps = matrix.packed_int8
        packed, center_steps, pack_centers = pack(
            CENTER_DEFINES, common["padded_k"], rows=centers, affine=None, d=matrix.d, count=k,
            multiple=-2, crowded_count=crowded["crowded_count"], halt=common["halt"],
        )  # fmt: skip
        search = runtime.bind(
            "nearest_tensor", tiles.defines | {"INT8": 1}, plan.ceil_div(n, tiles.threads),
            tiles.threads, tiles.shared_bytes, width=tiles.width, **rows.as_rows(), count=n,
            first_number=0, **packed.as_centers(),
            **common | crowded | {"row_steps": row_steps, "center_steps": center_steps},
        )  # fmt: skip
        common.update(listed=crowded["crowded"], listed_count=crowded["crowded_count"])
        return [pack_centers, search]

    def pruned(
        self, centers: Any, moved: Any, has_moved: Any, status: Status, outputs: dict[str, Any]
    ) -> list[Launch]:
        """Launches that score the centres that moved, then filter only the rows that may change."""
        n, empty, halt = self.matrix.n, self.runtime.empty, status.halt
        bounds = {"uppers": empty(n, np.float32), "others": empty(n, np.float32)}
        unsettled = empty(n, np.int64)
        packed, pack_moved = self.pack_centers(
            centers, listed=moved, listed_count=status.moved_count, halt=halt
        )
        score_moved = self.bind(
            "nearest_moved", n, **self.matrix.packed.as_rows(), n=n, **packed.as_centers(),
            moved=moved, moved_count=status.moved_count, has_moved=has_moved,
            labels=outputs["labels"], **bounds, unsettled=unsettled,
            unsettled_count=status.unsettled_count, halt=halt,
        )  # fmt: skip
        listed = {"listed": unsettled, "listed_count": status.unsettled_count}
        return [
            pack_moved,
            score_moved,
            *self.all_rows(centers, 1, halt, outputs | bounds | listed),
        ]
