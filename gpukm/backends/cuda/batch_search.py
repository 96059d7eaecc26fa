"""Launches that give a training batch its approximate labels."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.check import tensor_filter
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import Launch
from gpukm.backends.cuda.sums import sort_by_label

# Clusters tighter than this, relative to the whole, would blur in fp16.
FP16_TIGHTNESS = 0.03


class Scoring(NamedTuple):
    """Launches, and what keep_scores needs to read their results."""

    launches: list[Launch]
    results: dict[str, Any]
    unit: float  # of the scores


class BatchSearch:
    def __init__(
        self, matrix: DeviceMatrix, listed: Any, centers: Any, factors: Any, errors: np.ndarray
    ) -> None:
        """`errors` has each problem's mean squared distance from its centres."""
        self.problems = len(errors)
        self.matrix, self.listed, self.centers, self.factors = matrix, listed, centers, factors
        self.runtime, self.count = matrix.runtime, len(listed)
        is_sharp = errors.min() > FP16_TIGHTNESS * matrix.bounds.scatter and not matrix.is_sparse
        self.tensor = tensor_filter(matrix) if is_sharp else None
        self.prepare: list[Launch] = []
        if self.tensor:
            packed = matrix.packed
            if packed is None:
                packed, listed = self.tensor.buffers(self.count), None
                self.prepare = [self.tensor.pack_rows(packed, self.count, listed=self.listed)]
            self.rows = {"rows": packed.values, "row_biases": packed.biases, "listed": listed}

    def _outputs(self, probes: int) -> dict[str, Any]:
        empty, count = self.runtime.empty, self.count * probes
        return {"found_labels": empty(count, np.int32), "found_scores": empty((count, 2))}

    def flat(self) -> Scoring:
        """Against every centre."""
        problems, outputs = self.problems, self._outputs(1)
        k, count = len(self.centers) // problems, self.count // problems
        results = {**outputs, "probes": 1, "slot_centers": None}
        if not self.tensor:
            return Scoring(self.matrix.score_batch(
                self.matrix.direct_defines(None), problems, listed=self.listed, count=count,
                centers=self.centers, factors=self.factors, k=k, **outputs,
            ), results, 1.0)  # fmt: skip
        packed, pack = self.tensor.pack_centers(self.centers, problems, factors=self.factors)
        score = self.tensor.bind(
            "score_batch_tensor", count, problems, **self.rows, count=count,
            **packed.as_trained_centers(), k=k, last_groups=None, probes=None, **outputs,
        )  # fmt: skip
        return Scoring([*self.prepare, pack, score], results, self.tensor.scale**-2)

    def grouped(self, centroids: np.ndarray, groups: np.ndarray, last_groups: Any) -> Scoring:
        """Against the centroids, then against the centres of the best groups. No group is empty."""
        assert self.tensor and len(centroids) >= plan.BUCKETS
        runtime, tensor, count = self.runtime, self.tensor, self.count
        sizes = np.bincount(groups)
        line_starts = np.cumsum([0, *(plan.round_up(size, plan.TILE_CENTERS) for size in sizes)])
        order = np.argsort(groups, kind="stable")
        padding = line_starts[:-1] - (np.cumsum(sizes) - sizes)
        slot_centers = np.full(line_starts[-1], -1)
        slot_centers[np.arange(len(order)) + padding[groups[order]]] = order
        lines = runtime.upload(slot_centers, np.int64)

        ones = runtime.upload(np.ones(len(centroids), np.float32))
        packed, pack = tensor.pack_centers(runtime.upload(centroids, np.float64), factors=ones)
        pack()
        probes = runtime.empty(count * plan.BUCKETS, np.int32)
        choose = tensor.bind(
            "score_batch_tensor", count, **self.rows, count=count, **packed.as_trained_centers(),
            k=len(centroids), last_groups=last_groups, probes=probes, found_labels=None,
            found_scores=None,
        )  # fmt: skip
        pairs, pair_starts, sort = sort_by_label(runtime, probes, len(centroids), None)
        packed, pack = tensor.pack_centers(self.centers, listed=lines, factors=self.factors)
        outputs = self._outputs(plan.BUCKETS)
        score = tensor.bind(
            "score_groups", len(probes) + len(centroids) * tensor.tiles.threads, **self.rows,
            order=pairs, pair_starts=pair_starts, line_starts=runtime.upload(line_starts, np.int32),
            groups=len(centroids), **packed.as_trained_centers(), **outputs,
        )  # fmt: skip
        results = {**outputs, "probes": plan.BUCKETS, "slot_centers": lines}
        return Scoring([*self.prepare, choose, *sort, pack, score], results, tensor.scale**-2)
