"""Launches for exact labels: a filter, then a re-check of the rows that it leaves ambiguous."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cuda import plan, tuned
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import Launch
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.cuda.status import Status
from gpukm.backends.cuda.tensor import Packed, PackedInt8, TensorFilter

# Re-checking a row moves as many bytes as scoring it against about this many centres.
RECHECK_CLUSTERS = 2048
_UNUSED = dict.fromkeys(["listed", "listed_count", "uppers", "others", "partials", "arrivals"])
_UNUSED |= dict.fromkeys(["row_steps", "center_steps", "crowded", "crowded_count", "watch"])


class Job(NamedTuple):
    """Rows to label. With several `problems`, rows and centres are stacked in equal numbers."""

    matrix: DeviceMatrix
    centers: Any  # float64
    problems: int
    labels: Any
    halt: Any
    ambiguous_count: Any  # zero at the start
    ambiguous_rows: Any
    bucket_candidates: Any

    @classmethod
    def of(
        cls, matrix: DeviceMatrix, centers: Any, problems: int, labels: Any, status: Status
    ) -> "Job":
        rows = matrix.runtime.empty(matrix.n, np.int64)
        candidates = matrix.runtime.empty((matrix.n, plan.BUCKETS), np.int32)
        return cls(
            matrix, centers, problems, labels, status.halt, status.ambiguous_count, rows, candidates
        )

    @property
    def n(self) -> int:
        return self.matrix.n // self.problems

    @property
    def k(self) -> int:
        return len(self.centers) // self.problems

    @property
    def inputs(self) -> dict[str, Any]:
        return {**self.matrix.arguments, "centers": self.centers, "n": self.n, "k": self.k}

    @property
    def outputs(self) -> dict[str, Any]:
        names = "labels", "halt", "ambiguous_count", "ambiguous_rows", "bucket_candidates"
        return {name: getattr(self, name) for name in names}


def direct_launches(job: Job, direct: Defines, most_blocks: int = 2**31 - 1) -> list[Launch]:
    """With direct differences as the filter."""
    tiles = plan.ceil_div(job.n, plan.DIRECT_ROWS)
    grid = min(tiles, plan.ceil_div(most_blocks, job.problems)), job.problems
    bind = job.matrix.runtime.bind
    return [bind("nearest_tiled", direct, grid, 256, **job.inputs, **job.outputs), _recheck(job)]


def _recheck(job: Job, tensor: TensorFilter | None = None, packed: Packed | None = None) -> Launch:
    runtime = job.matrix.runtime
    shortcut = dict.fromkeys(["packed_centers", "center_biases", "origin"])
    shortcut |= dict.fromkeys(["padded_k", "width", "scale"], 0)
    if tensor and packed:
        shortcut = {
            "packed_centers": packed.values,
            "center_biases": packed.biases,
            "padded_k": len(packed.biases) // job.problems,
            "width": tensor.tiles.width,
            "origin": tensor.origin,
            "scale": tensor.scale,
        }
    blocks = min(plan.ceil_div(job.matrix.n, 8), 8 * runtime.limits.processors)
    return runtime.bind(
        "recheck", job.matrix.defines, blocks, 256, **job.inputs, **shortcut, **job.outputs
    )


class TensorLabelling:
    """With tensor cores as the filter. `filters` and `ranges` default to the best known."""

    def __init__(
        self,
        job: Job,
        tensor: TensorFilter,
        filters: tuned.Filters | None = None,
        ranges: int | None = None,
    ) -> None:
        self._job = job
        self._tensor = tensor
        self._runtime = runtime = tensor.runtime
        self._filters = filters or tuned.choose_filters(
            runtime.timings, tensor.tiles, job.matrix.d, job.k, runtime.limits
        )
        self._ranges = ranges
        self._padded_k = plan.round_up(job.k, plan.TILE_CENTERS)
        self.centers, self._pack_centers = tensor.pack_centers(
            job.centers, job.problems, halt=job.halt
        )
        self.int8_centers: PackedInt8 | None = None

    def stages(self, **optional: Any) -> list[list[Launch]]:
        """The int8 pass if there is one, the fp16 pass, and the re-check.

        `optional` may list the rows to cover, and give arrays for their bounds.
        """
        job, stages = self._job, []
        if self._filters.int8 and job.problems == 1 and self._tensor.has_int8(self._filters.int8):
            crowded = self._runtime.empty(job.n, np.int64)
            count = self._runtime.empty(1, np.int64)
            stages.append(self._in_int8(crowded=crowded, crowded_count=count, **optional))
            optional |= {"listed": crowded, "listed_count": count}
        recheck = _recheck(job, self._tensor, self.centers)
        return [*stages, self.half_pass(**optional), [recheck]]

    def half_pass(self, **optional: Any) -> list[Launch]:
        """It labels every row that it covers, though the ambiguous ones perhaps wrongly."""
        return [self._pack_centers, *self._in_half(**optional)]

    def launches(self, **optional: Any) -> list[Launch]:
        return [launch for stage in self.stages(**optional) for launch in stage]

    def pruned(self, moved: Any, has_moved: Any, status: Status) -> list[Launch]:
        """Launches that score the centres that moved, then label only the rows that may change."""
        job, tensor, empty = self._job, self._tensor, self._runtime.empty
        bounds = {"uppers": empty(job.n, np.float32), "others": empty(job.n, np.float32)}
        unsettled = empty(job.n, np.int64)
        packed, pack_moved = tensor.pack_centers(
            job.centers, listed=moved, listed_count=status.moved_count, halt=job.halt
        )
        score_moved = tensor.bind(
            "nearest_moved", job.n, **job.matrix.packed.as_rows(), n=job.n, **packed.as_centers(),
            moved=moved, moved_count=status.moved_count, has_moved=has_moved, labels=job.labels,
            **bounds, unsettled=unsettled, unsettled_count=status.unsettled_count, halt=job.halt,
        )  # fmt: skip
        rest = self.launches(listed=unsettled, listed_count=status.unsettled_count, **bounds)
        return [pack_moved, score_moved, *rest]

    def _in_half(self, **optional: Any) -> list[Launch]:
        """Rows are packed a chunk at a time if no copy of them is kept."""
        job, tensor, tiles = self._job, self._tensor, self._filters.half
        if job.matrix.packed is not None:
            inputs = job.matrix.packed.as_rows() | self.centers.as_centers() | optional
            split = self._split(job.n, job.problems)
            return self._filter(tiles, job.n, job.problems, split, first_number=0, **inputs)
        step = min(job.n, max(1, plan.PACKED_CHUNK_BYTES // (2 * tiles.width)))
        chunk, split, launches = tensor.buffers(step), self._split(step, 1), []
        for problem in range(job.problems):
            own = Packed(*(part[problem * self._padded_k :] for part in self.centers))
            for start in range(0, job.n, step):
                first, count = problem * job.n + start, min(step, job.n - start)
                launches.append(tensor.pack_rows(chunk, count, first, halt=job.halt))
                inputs = chunk.as_rows() | own.as_centers()
                launches += self._filter(tiles, count, 1, split, first_number=first, **inputs)
        return launches

    def _in_int8(self, **optional: Any) -> list[Launch]:
        job, tiles, saving = self._job, self._filters.int8, self._filters.int8_saving
        assert tiles
        rows, watch = job.matrix.packed_int8
        self.int8_centers, pack = self._tensor.pack_int8_centers(
            tiles, job.centers, crowded_count=optional["crowded_count"], halt=job.halt
        )
        inputs = rows.packed.as_rows() | self.int8_centers.packed.as_centers() | optional
        whole = {"ranges": 1, "range_k": self._padded_k}
        return [pack, *self._filter(
            tiles, job.n, 1, whole, first_number=0, **inputs, row_steps=rows.steps,
            center_steps=self.int8_centers.steps, watch=watch, crowded_cost=1 / saving,
            ambiguous_cost=min(1, RECHECK_CLUSTERS / job.k) / saving,
        )]  # fmt: skip

    def _split(self, count: int, problems: int) -> dict[str, Any]:
        """How the centres are shared out among blocks, and the memory in which those meet."""
        runtime, tiles = self._runtime, self._filters.half
        wanted = self._ranges or plan.center_ranges(tiles, count, self._padded_k, runtime.limits)
        range_k = plan.round_up(plan.ceil_div(self._padded_k, wanted), plan.TILE_CENTERS)
        ranges = plan.ceil_div(self._padded_k, range_k)
        if ranges == 1 or problems > 1:
            return {"ranges": 1, "range_k": self._padded_k}
        tile_bytes = ranges * tiles.threads * plan.SCORES_BYTES
        row_tiles = min(plan.ceil_div(count, tiles.threads), plan.MERGE_BYTES // tile_bytes or 1)
        return {
            "ranges": ranges,
            "range_k": range_k,
            "partials": runtime.empty(row_tiles * tile_bytes // 4, np.float32),
            "arrivals": runtime.zeros(row_tiles, np.int32),
        }

    def _filter(
        self,
        tiles: plan.TensorPlan,
        count: int,
        problems: int,
        split: dict[str, Any],
        /,
        **inputs: Any,
    ) -> list[Launch]:
        """One launch, unless the ranges' partial results do not all fit at once."""
        step = len(split["arrivals"]) * tiles.threads if "arrivals" in split else count
        ranges = split["ranges"]
        costs = {"crowded_cost": 0, "ambiguous_cost": 0}
        arguments = _UNUSED | costs | self._job.outputs | split | inputs
        return [
            self._runtime.bind(
                "nearest_tensor", tiles.defines,
                (plan.ceil_div(min(step, count - first), tiles.threads) * ranges, problems),
                tiles.threads, tiles.shared_bytes,
                width=tiles.width, count=count, first_place=first, padded_k=self._padded_k,
                **arguments,
            )
            for first in range(0, count, step)
        ]  # fmt: skip
