"""Launches that give a training batch its approximate labels."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.check import tensor_filter
from gpukm.backends.cuda.launch import Bound
from gpukm.backends.cuda.matrix import PLAIN_ROWS, DeviceMatrix
from gpukm.backends.cuda.runtime import Launch
from gpukm.backends.protocol import PROBES
from gpukm.backends.state import Batches, Groups

# Clusters tighter than this, relative to the whole, would blur in fp16.
FP16_TIGHTNESS = 0.03
COUNTER_STRIDE = 32  # in batches.cuh
MOST_GROUPS = 2**13  # choose_groups.cu's keys have room for no more

UNGROUPED = dict.fromkeys(["pair_groups", "slot_centers", "pair_counts"]) | {"groups": 0}
UNSORTED = dict.fromkeys(["order", "pair_starts", "slot_starts"]) | {"groups": 0}
UNPACKED = dict.fromkeys(["origin", "packed", "biases", "packed_factors", "center_slots"])
UNPACKED |= dict.fromkeys(["scale", "width", "padded_k"], 0)


class Scoring(NamedTuple):
    launches: list[Launch]
    listers: list[Bound]  # those that take the step's number
    chooser: Bound | None  # the one that takes the earlier labels
    repack: list[Launch]  # for after the centres or the groups change, unless by absorb_rows
    results: dict[str, Any]  # for keep_scores
    packed: dict[str, Any]  # for absorb_rows


class BatchSearch:
    def __init__(
        self,
        matrix: DeviceMatrix,
        weights: Any,
        batches: Batches,
        centers: Any,
        factors: Any,
        errors: np.ndarray,
    ) -> None:
        """`errors` has each problem's mean squared distance from its centres."""
        self.matrix, self.centers, self.factors = matrix, centers, factors
        self.runtime = runtime = matrix.runtime
        self.problems, self.size = len(errors), batches.size
        self.k, count = len(centers) // self.problems, self.problems * self.size
        self.listed, self.weights = runtime.empty(count, np.int64), runtime.empty(count)
        self._batch = {
            "offsets": runtime.upload(batches.offsets, np.int32), "count": self.size,
            "batches": batches.count, "run": batches.run, "step": 0, "n": matrix.n // self.problems,
            "weights": weights, "listed": self.listed, "batch_weights": self.weights,
        }  # fmt: skip
        grid = plan.ceil_div(self.size, 256), self.problems
        self._list = runtime.bind("list_batch", {}, grid, 256, **self._batch)
        is_sharp = errors.min() > FP16_TIGHTNESS * matrix.bounds.scatter and not matrix.is_sparse
        self.tensor = tensor_filter(matrix) if is_sharp else None
        self._gather: list[Launch] = []
        if self.tensor:
            packed = matrix.packed
            if packed is None:
                packed = self.tensor.buffers(count)
                self._gather = [self.tensor.pack_rows(packed, count, listed=self.listed)]
            self._rows = {"rows": packed.values, "row_biases": packed.biases}
            self._scored = {"listed": None if self._gather else self.listed, "count": self.size}

    def _outputs(self, probes: int) -> dict[str, Any]:
        empty, count = self.runtime.empty, len(self.listed) * probes
        return {"found_labels": empty(count, np.int32), "found_scores": empty((count, 2))}

    def _table(
        self, centers: Any, factors: Any, slots: int, slot_centers: Any = None
    ) -> tuple[dict[str, Any], dict[str, Any], Launch]:
        """A packed table as it is read, as it is written, and the launch that writes all of it."""
        assert self.tensor
        tensor, table = self.tensor, self.tensor.buffers(slots)
        written = {
            "packed": table.values, "biases": table.biases, "packed_factors": table.error_bounds,
            "origin": tensor.origin, "scale": tensor.scale, "width": tensor.tiles.width,
            "padded_k": slots // self.problems,
        }  # fmt: skip
        return table.as_trained_centers(), written, self.runtime.spread_over(
            "pack_table", PLAIN_ROWS, slots * plan.WARP, 128,
            centers=centers, center_factors=factors, d=self.matrix.d, slot_centers=slot_centers,
            named=0 if slot_centers is None else len(slot_centers), k=self.k, slots=slots,
            **written,
        )  # fmt: skip

    def scoring(self, groups: Groups | None) -> Scoring:
        """`groups` are on the device. Direct differences search every centre even so."""
        if groups and self.tensor and len(groups.centroids) <= MOST_GROUPS:
            return self._in_two_levels(groups)
        outputs, first = self._outputs(1), self._list
        if not self.tensor:
            score = self.matrix.score_batch(
                self.matrix.direct_defines(None), self.problems, listed=self.listed,
                count=self.size, centers=self.centers, factors=self.factors, k=self.k, **outputs,
            )  # fmt: skip
            results = outputs | UNGROUPED | {"unit": 1}
            return Scoring([first, *score], [first], None, [], results, UNPACKED)
        padded_k = plan.round_up(self.k, plan.TILE_CENTERS)
        table, written, pack = self._table(self.centers, self.factors, self.problems * padded_k)
        score = [first, *self._gather, self.tensor.bind(
            "score_batch_tensor", self.size, self.problems, **self._rows, **table, **outputs,
            **self._scored, padded_k=padded_k, **UNSORTED,
        )]  # fmt: skip
        results = outputs | UNGROUPED | {"unit": self.tensor.scale**-2}
        return Scoring(score, [first], None, [pack], results, UNPACKED | written)

    def _in_two_levels(self, groups: Groups) -> Scoring:
        """Against the centroids, then against the centres of the best groups."""
        assert self.tensor
        runtime, tensor, count, k = self.runtime, self.tensor, len(groups.centroids), self.k

        def ints(size: int) -> Any:
            return runtime.empty(size, np.int32)

        slots = plan.round_up(k, plan.TILE_CENTERS) + count * plan.TILE_CENTERS
        sizes, live, slot_starts = ints(count), ints(count), ints(count + 1)
        slot_centers, center_slots = ints(slots), ints(k)
        members = {"center_groups": groups.labels, "k": k}
        coarse_slots = plan.round_up(count, plan.TILE_CENTERS)
        coarse, _, pack_coarse = self._table(groups.centroids, None, coarse_slots, live)
        table, written, pack = self._table(self.centers, self.factors, slots, slot_centers)
        repack: list[Launch] = [
            runtime.bind("count_groups", {}, count, 256, **members, sizes=sizes, live=live),
            runtime.bind(
                "lay_out_groups", {}, count, 256, **members, sizes=sizes, slots=slots,
                slot_starts=slot_starts, slot_centers=slot_centers, center_slots=center_slots,
            ),
            pack_coarse,
            pack,
        ]  # fmt: skip

        size, outputs = self.size * PROBES, self._outputs(PROBES)
        pairs = {"pair_groups": ints(size), "groups": count}
        pairs["pair_counts"] = runtime.clear(ints(count * COUNTER_STRIDE))
        ranks, order = ints(size), {"order": ints(size), "pair_starts": ints(count + 1)}
        rows = self._rows | {"is_gathered": bool(self._gather)}
        choose = tensor.bind(
            "choose_groups", self.size, **rows, **self._batch, **coarse, **members, **pairs,
            labels=None, pair_ranks=ranks,
        )  # fmt: skip
        sort = runtime.bind(
            "sort_pairs", {}, min(plan.ceil_div(size, 256), 8 * runtime.limits.processors), 256,
            4 * count, **pairs, pair_ranks=ranks, pairs=size, **order,
        )  # fmt: skip
        score = tensor.bind(
            "score_batch_tensor", size + count * tensor.tiles.threads, **self._rows, **self._scored,
            **order, slot_starts=slot_starts, groups=count, padded_k=0, **table, **outputs,
        )  # fmt: skip
        first = [self._list] if self._gather else []
        return Scoring(
            [*first, *self._gather, choose, sort, score], [*first, choose], choose, repack,
            outputs | pairs | {"slot_centers": slot_centers, "unit": tensor.scale**-2},
            written | {"center_slots": center_slots},
        )  # fmt: skip
