"""The state of mini-batch training on the device. A step never waits for the host."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.batch_search import BatchSearch, Scoring
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import run
from gpukm.backends.cuda.sums import LabelSums
from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import Block, Start, Usage

if TYPE_CHECKING:
    from gpukm.backends.cuda.rows import CudaRows


class CudaTrainer:
    def __init__(self, rows: "CudaRows", start: Start) -> None:
        centers, masses, worths, batches, joining, tightness = start
        self._rows, self._runtime, self._k = rows, rows.runtime, len(centers)
        runtime, k, count = self._runtime, self._k, len(batches.offsets)
        self._unit = rows.spread().scale ** -2
        self._state = {
            "centers": runtime.upload(centers, np.float64),
            "masses": runtime.upload(masses, np.float64),
            "counts": runtime.upload(np.column_stack([worths, worths]), np.float64),
            "factors": runtime.upload(worths / (worths + joining), np.float32),
            "joining": joining,
        }
        offsets = runtime.upload(batches.offsets, np.int32)
        self._batches = {"offsets": offsets, "count": count, "batches": batches.count, "n": rows.n}
        self._labels, self._scores = (
            runtime.empty(rows.n, np.int32),
            runtime.empty((rows.n, 2), np.float32),
        )
        self._forget(None)
        self._listed, self._batch_labels = (
            runtime.empty(count, np.int64),
            runtime.empty(count, np.int32),
        )
        self._grouping: dict[str, Any] = {"groups": None, "last_groups": None}
        self._search = BatchSearch(
            rows.matrix, self._listed, self._state["centers"], self._state["factors"], tightness
        )
        self.can_group = self._search.tensor is not None
        self._use(self._search.flat())
        self._sums = LabelSums(
            rows.matrix, rows.device_weights, self._batch_labels, k, listed=self._listed
        )
        scores = DeviceMatrix(runtime, self._scores, "float32", EUCLIDEAN)
        self._usage = LabelSums(scores, rows.device_weights, self._labels, k + 1)

    def _use(self, scoring: Scoring) -> None:
        count = len(self._listed)
        self._score = [*scoring.launches, self._runtime.spread_over(
            "keep_scores", {}, count, 256, listed=self._listed, count=count, **scoring.results,
            factors=self._state["factors"], to_unit=scoring.unit / self._unit,
            batch_labels=self._batch_labels, labels=self._labels, scores=self._scores,
        )]  # fmt: skip

    def _forget(self, is_forgotten: Any) -> None:
        n = self._rows.n
        self._runtime.spread_over(
            "forget_rows", {}, n, 256,
            is_forgotten=is_forgotten, n=n, k=self._k, labels=self._labels, scores=self._scores,
        )()  # fmt: skip

    def label(self, step: int) -> None:
        self._runtime.spread_over(
            "list_batch", {}, len(self._listed), 256,
            **self._batches, step=step, labels=self._labels, listed=self._listed, **self._grouping,
        )()  # fmt: skip
        run(self._score)

    def absorb(self, decay: float) -> None:
        run(self._sums.launches)
        self._runtime.spread_over(
            "absorb_batch", {}, self._k * plan.WARP, 128,
            sums=self._sums.sums, starts=self._sums.starts, k=self._k, d=self._rows.d, decay=decay,
            to_unit=self._rows.metric.is_unit, **self._state,
        )()  # fmt: skip

    def batch_errors(self, first_step: int, count: int) -> np.ndarray:
        totals = self._runtime.empty(count)
        self._runtime.bind(
            "total_batches", {}, count, 256, **self._batches, first_step=first_step,
            scores=self._scores, weights=self._rows.device_weights, totals=totals,
        )()  # fmt: skip
        return totals.get() * self._unit

    def usage(self) -> Usage:
        run(self._usage.launches)
        error, utility, weight = self._usage.sums.get()[:-1].T
        return Usage(error * self._unit, utility * self._unit, weight)

    def sample(
        self, clusters: np.ndarray, size: int, phase: float
    ) -> tuple[np.ndarray, np.ndarray]:
        runtime, usage, count = self._runtime, self._usage, len(clusters)
        both = runtime.empty((2, count, size))  # one array, so one wait
        runtime.spread_over(
            "sample_members", {}, count * plan.WARP, 128,
            clusters=runtime.upload(clusters, np.int64), count=count, order=usage.order,
            starts=usage.starts, scores=self._scores, weights=self._rows.device_weights,
            usage=usage.sums, size=size, phase=phase, members=both[0].view(np.int64),
            member_weights=both[1],
        )()  # fmt: skip
        members, weights = both.get()
        return members.view(np.int64), weights

    def restart(
        self, clusters: np.ndarray, members: np.ndarray, weights: np.ndarray, masses: np.ndarray
    ) -> None:
        upload, matrix = self._runtime.upload, self._rows.matrix
        self._runtime.bind(
            "restart_centers", matrix.defines, len(clusters), 256,
            **matrix.arguments, members=upload(members), weights=upload(weights),
            size=members.shape[1], clusters=upload(clusters, np.int64), new_masses=upload(masses),
            **self._state,
        )()  # fmt: skip
        self._forget(upload(np.bincount(clusters, minlength=self._k + 1), np.int32))

    def masses(self) -> np.ndarray:
        return self._state["masses"].get()

    def center_rows(self) -> Block:
        return self._rows.wrap(self._state["centers"])

    def use_groups(self, leaders: np.ndarray, groups: np.ndarray) -> None:
        if len(leaders) < plan.CLASSES:  # every row would probe them all
            self._use(self._search.flat())
            return
        last_groups = self._runtime.empty(len(self._listed), np.int32)
        self._grouping = {
            "groups": self._runtime.upload(np.append(groups, -1), np.int32),
            "last_groups": last_groups,
        }
        self._use(self._search.grouped(leaders, groups, last_groups))

    def settled_centers(self) -> np.ndarray:
        rows = self._rows
        sums = rows.sums(self._labels, self._k + 1)[:-1]
        return rows.metric.means(sums, self.centers(), rows.center_dtype)

    def last_scores(self) -> tuple[np.ndarray, np.ndarray]:
        return self._labels.get(), self._scores.get()[:, 0] * np.float64(self._unit)

    def centers(self) -> np.ndarray:
        return self._state["centers"].get()
