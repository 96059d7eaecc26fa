"""Pure functions from a problem's shape and a card's limits to a launch plan.

The numbers follow from budgets of registers, shared memory and L2. None has been tuned on a card.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

WARP = 32
TILE_CENTERS = 128  # in tensor_tile.cuh
DIRECT_ROWS, DIRECT_CENTERS = 128, 64  # in direct_tile.cuh
FUSED_THREADS = 128  # in small_rows.cuh
MOST_FUSED_COLUMNS = 32
BUCKETS = 8  # in ambiguous.cuh
CHUNK_ROWS = 256  # in masses.cuh
LOOKAHEAD = 32  # the most Lloyd iterations that are queued between waits
# Up to this many rows, and rows x clusters x columns, scanning the labels beats six launches.
SCANNED_ROWS, SCANNED_WORK = 2**14, 2**31
# Up to this many rows and distances, `predict` is sooner done by direct differences than by
# measuring the rows and packing the centres.
FEW_ROWS, FEW_DISTANCES = 2**10, 2**24
# From this many multiply-adds a pass, pruning is worth its two extra launches.
PRUNING_WORK = 2**33
# Up to this many multiply-adds an iteration, one block is as quick as the launches it replaces.
CHIP_WORK = 2**21
# Rows packed at a time when the whole fp16 copy is not kept.
PACKED_CHUNK_BYTES = 2**28
RESERVED_BYTES = 6400  # of shared memory: the static part, and the driver's share
TABLE_BYTES = 2**28  # of scores at a time, for neighbours
SCORES_BYTES = 3 * BUCKETS * 4  # of a row's results in a filter
MERGE_BYTES = 2**27  # of those at a time, when blocks share out the centres
LEAST_RANGE_TILES = 2  # a block's start and end cost about as much as a tile
MOST_RANGES = 32
SPAN_THREADS = 2**16  # two blocks on each processor of a large card
# From this many multiply-adds a pass, a spot check costs a few percent at most.
AUDITED_WORK = 2**38
ROWS_PER_AUDIT = 2**15
MOST_INT8_COLUMNS = 2**16  # its sums fit 32 bits


class Limits(NamedTuple):
    capability: int  # 90 for sm_90
    processors: int
    shared_bytes: int  # the most that one block may ask for
    l2_bytes: int = 50 * 2**20
    trusts_tensor_cores: bool = True  # False once they have failed a check


class TensorPlan(NamedTuple):
    width: int  # d, padded to whole steps; in int8, half of that
    warps_down: int
    depth: int
    stages: int
    rows_resident: bool
    wgmma: bool = False
    int8: bool = False

    @property
    def name(self) -> str:
        """Of the kernel's variant, which serves any width."""
        kind = f"{'wgmma' if self.wgmma else 'mma'} {'int8' if self.int8 else 'fp16'}"
        rows = f"{self.threads} {'resident' if self.rows_resident else 'streamed'} rows"
        return f"{kind}, {rows}, {self.stages} stages of {2 * self.depth} bytes"

    @property
    def threads(self) -> int:
        """Also the rows in a tile."""
        return 64 * self.warps_down

    @property
    def shared_bytes(self) -> int:
        row_columns = self.width if self.rows_resident else self.stages * self.depth
        return self.stages * TILE_CENTERS * (2 * self.depth + 8) + 2 * self.threads * row_columns

    @property
    def defines(self) -> dict[str, int]:
        return {
            "WARPS_DOWN": self.warps_down,
            "DEPTH": self.depth,
            "STAGES": self.stages,
            "ROWS_RESIDENT": int(self.rows_resident),
            **({"WGMMA": 1} if self.wgmma else {}),
            **({"INT8": 1} if self.int8 else {}),
        }


class FusedPlan(NamedTuple):
    columns: int
    blocks: int
    shared_bytes: int


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def real_bytes(direct: Mapping[str, object]) -> int:
    return 4 if direct["REAL"] == "float" else 8


def tensor_plan(d: int, limits: Limits) -> TensorPlan | None:
    """The default tile shape for the fp16 filter, or None where direct differences serve."""
    if d <= 8 or not limits.trusts_tensor_cores:
        return None
    depth = 64 if round_up(d, 32) % 64 == 0 or d > 512 else 32
    width = round_up(d, depth)
    # Two blocks on a processor overlap one's argmin with the other's products, which matters most
    # for short rows. Long rows need the larger tile, or L2 cannot feed the tensor cores.
    choices = [
        (TensorPlan(width, 2, depth, 3, True), 2),
        (TensorPlan(width, 4, depth, 3, True), 1),
        (TensorPlan(width, 4, depth, 3, False), 1),
        (TensorPlan(width, 4, 32, 3, False), 1),
    ]
    if limits.capability < 80:  # copies land at once, so a third stage would hide nothing
        choices = [(TensorPlan(width, 4, 32, 2, resident), 1) for resident in (True, False)]
    for plan, blocks in choices:
        if blocks * (plan.shared_bytes + RESERVED_BYTES) <= limits.shared_bytes:
            return plan
    return None


def candidate_plans(d: int, limits: Limits) -> list[TensorPlan]:
    """Every filter that the card can run on `d` columns, for tuning to try.

    Those in fp16 have the default's width, since they read the same packed rows.
    """
    if (default := tensor_plan(d, limits)) is None:
        return []
    has_async_copies = limits.capability >= 80
    stages = (3, 4) if has_async_copies else (2,)
    wgmma = (False, True) if limits.capability == 90 else (False,)
    int8 = (False, True) if has_async_copies and d <= MOST_INT8_COLUMNS else (False,)
    plans = (
        TensorPlan(round_up(ceil_div(d, 2), shape[1]) if shape[-1] else default.width, *shape)
        for shape in itertools.product((2, 4), (32, 64), stages, (True, False), wgmma, int8)
    )
    return [
        plan
        for plan in plans
        if plan.width % plan.depth == 0
        # A row's results reuse the tiles' memory.
        and SCORES_BYTES * plan.threads <= plan.shared_bytes <= limits.shared_bytes - RESERVED_BYTES
    ]


def rows_in_use(tiles: TensorPlan, limits: Limits) -> int:
    """The rows that a card's blocks hold at once, if each has a tile of its own."""
    fitting = limits.shared_bytes // (tiles.shared_bytes + RESERVED_BYTES)
    return limits.processors * min(fitting * tiles.threads, 256)


def center_ranges(tiles: TensorPlan, count: int, padded_k: int, limits: Limits) -> int:
    """Among how many blocks the centres are shared out, for each tile of `count` rows.

    Streamed rows are read again for every tile of centres, so those in use should fit L2. They get
    half of it, since the centres pass through too. And few rows should still fill the card.
    """
    in_use = rows_in_use(tiles, limits)
    for_l2 = 1 if tiles.rows_resident else ceil_div(4 * in_use * tiles.width, limits.l2_bytes)
    for_occupancy = in_use // round_up(count, tiles.threads)
    most = min(MOST_RANGES, padded_k // (LEAST_RANGE_TILES * TILE_CENTERS))
    return max(1, min(max(for_l2, for_occupancy), most))


def accumulation_error(width: int) -> float:
    """What error_bounds.cuh lets a tensor core lose, over two vectors' squared lengths."""
    return (width + 64) * 1.125 * 2.0**-22


def audited_rows(n: int, d: int, k: int) -> int:
    """How many labels of a pass are measured against every centre."""
    return min(max(n // ROWS_PER_AUDIT, 4), 64) if n * d * k >= AUDITED_WORK else 0


def fused_plan(n: int, d: int, k: int, real_bytes: int, limits: Limits) -> FusedPlan | None:
    """The plan for labelling and summing in one kernel, or None if the sums do not fit on chip."""
    columns = d if d <= 4 else round_up(d, 4)
    shared_bytes = FUSED_THREADS // WARP * k * (d + 1) * 8 + k * columns * real_bytes
    if d > MOST_FUSED_COLUMNS or shared_bytes > 48 * 1024:
        return None
    return FusedPlan(columns, min(ceil_div(n, FUSED_THREADS), 8 * limits.processors), shared_bytes)


def chip_plan(
    problems: int, n: int, d: int, k: int, real_bytes: int, limits: Limits
) -> FusedPlan | None:
    """The plan for a block a problem, or None if they do not fit or would leave the card idle."""
    fused = fused_plan(n, d, k, real_bytes, limits)
    is_worthwhile = n * k * d <= CHIP_WORK or problems >= 2 * limits.processors
    return fused._replace(blocks=problems) if fused and is_worthwhile else None


def sort_chunk_rows(n: int, k: int) -> int:
    """Rows per warp in the counting sort. Its table, k entries a chunk, stays within 2n + k."""
    return round_up(max(256, k // 2, ceil_div(n, 4096)), WARP)


def span_rows(n: int, d: int, width: int, vector: int) -> int:
    """Rows per partial sum. Sparse rows get long spans, since each partial is dense.

    A thread takes one vector of a span, so few or narrow rows get short spans, to fill a card.
    """
    if width < d:
        return max(128, min(n, 2 * d // width))
    return min(max(n * (d // vector) // SPAN_THREADS, 16), 128)


def vector_columns(d: int, itemsize: int) -> int:
    """Columns in a load of vectors.cuh: up to 16 bytes, and no more than 8 sums for a thread."""
    return min(d & -d, 16 // itemsize, 8)


def lanes_per_row(vectors: int) -> int:
    """Lanes that share a row in a memory-bound kernel, with two loads or more for each."""
    return min(1 << max(vectors // 2, 1).bit_length() - 1, WARP) if vectors > 4 else 1
