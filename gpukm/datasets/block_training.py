"""Mini-batch training for rows in many blocks, in memory that does not grow with their number.

In place of a label for every row, it keeps each cluster's totals and a weighted sample of its rows
for the last pass, in `SLICES` parts that are replaced in turn.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukm.backends.host_training import Tallies, importance, sample_members, systematic
from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import Batches, Block, Start, Usage

if TYPE_CHECKING:
    from gpukm.datasets.blocks import BlockRows

SLICES = 4
KEPT_ROWS_PER_CLUSTER, MOST_KEPT_ROWS = 128, 2**20
KEPT_ROW = np.dtype(
    [("number", "i8"), ("label", "i4"), ("slice", "i4"), ("error", "f8"), ("weight", "f8")]
)


def _train_on(
    start: Start, groups: Any, kept_share: float, block: Block, numbers: np.ndarray
) -> tuple[Any, ...]:
    k = len(start.centers)
    trainer = block.start_training(start._replace(batches=Batches(1, np.zeros(block.n, np.int32))))
    if groups and trainer.can_group:
        trainer.use_groups(*groups)
    trainer.label(0)
    usage, (labels, errors) = trainer.usage(), trainer.last_scores()
    weights = np.ones(block.n) if block.weights is None else block.weights
    # Every cluster gets the same part of the sample, and a far-off row is sure of a place.
    shares = importance(labels, errors, weights, usage) * kept_share * block.n / k
    chances = np.minimum(
        1, np.maximum(shares, weights * errors * (k / 4) / max(usage.error.sum(), 1e-300))
    )
    drawn = systematic(chances, 0.5)
    kept = np.zeros(len(drawn), KEPT_ROW)
    kept["number"], kept["label"], kept["error"] = numbers[drawn], labels[drawn], errors[drawn]
    kept["weight"] = weights[drawn] / chances[drawn]
    counts = np.bincount(labels, weights > 0, k)
    return block.sums(block.backend.from_host(labels), k), np.array(usage), counts, [kept]


class BlockTrainer:
    can_group = True

    def __init__(self, rows: "BlockRows", start: Start) -> None:
        self._rows, self._start, self._k = rows, start, len(start.centers)
        self._centers = start.centers.astype(np.float64)
        self._tallies = Tallies(start.masses, start.worths, start.joining)
        self._usage = np.zeros((SLICES, 3, self._k))
        self._kept = [np.empty(0, KEPT_ROW)]
        self._errors = np.zeros(start.batches.count)
        self._groups: tuple[np.ndarray, ...] = ()

    def label(self, step: int) -> None:
        rows, count = self._rows, self._start.batches.count
        start = self._start._replace(
            centers=self._centers, worths=self._tallies.worths(), batches=None
        )
        kept_share = min(KEPT_ROWS_PER_CLUSTER * self._k, MOST_KEPT_ROWS) / rows.n
        task = partial(_train_on, start, self._groups, kept_share)
        self._sums, usage, self._counts, kept = rows.map_reduce(task, (self._start.batches, step))
        part = step % count * SLICES // count
        if step % count == 0 or part != (step - 1) % count * SLICES // count:
            self._usage[part] = 0
            self._keep_only(self._all_kept()["slice"] != part)
        self._usage[part] += usage
        self._errors[step % count] = usage[0].sum()
        for records in kept:
            records["slice"] = part
        self._kept += kept

    def _all_kept(self) -> np.ndarray:
        self._kept = [np.concatenate(self._kept)]
        return self._kept[0]

    def _keep_only(self, wanted: np.ndarray) -> None:
        self._kept = [self._all_kept()[wanted]]

    def absorb(self, decay: float) -> None:
        masses = self._tallies.masses
        sums = (
            np.column_stack([self._centers * (masses * decay)[:, None], masses * decay])
            + self._sums
        )
        self._tallies.add(decay, self._sums[:, -1], self._counts)
        self._centers = self._rows.metric.means(sums, self._centers, self._centers.dtype)
        if self._rows.metric.is_unit:
            masses[:] = np.linalg.norm(sums[:, :-1], axis=1)

    def batch_errors(self, first_step: int, count: int) -> np.ndarray:
        return self._errors.take(range(first_step, first_step + count), mode="wrap")

    def usage(self) -> Usage:
        return Usage(*self._usage.sum(axis=0))

    def sample(
        self, clusters: np.ndarray, size: int, phase: float
    ) -> tuple[np.ndarray, np.ndarray]:
        kept = self._all_kept()
        places, weights = sample_members(
            clusters, size, phase, self.usage(), kept["label"], kept["error"], 1, kept["weight"]
        )
        return np.append(kept["number"], 0)[places], weights

    def restart(
        self, clusters: np.ndarray, members: np.ndarray, weights: np.ndarray, masses: np.ndarray
    ) -> None:
        def sums(block: Block, own: np.ndarray, sets: slice) -> np.ndarray:
            values = block.take(own.ravel()).reshape(*own.shape, -1)
            return np.column_stack(
                [(weights[sets, None] @ values)[:, 0], weights[sets].sum(axis=1)]
            )

        totals, previous = self._rows.each_set(members, sums), self._centers[clusters]
        self._centers[clusters] = self._rows.metric.means(totals, previous, previous.dtype)
        self._tallies.restart(clusters, masses, weights)
        self._usage[:, :, clusters] = 0
        self._keep_only(~np.isin(self._all_kept()["label"], clusters))

    def masses(self) -> np.ndarray:
        return self._tallies.masses.copy()

    def center_rows(self) -> Block:
        return self._rows.backend.load(self._centers, None, EUCLIDEAN)

    def use_groups(self, leaders: np.ndarray, groups: np.ndarray) -> None:
        self._groups = leaders, groups

    def settled_centers(self) -> np.ndarray:
        """The decayed means, which by the end of training stand on about a pass's worth of rows."""
        return self._centers

    def centers(self) -> np.ndarray:
        return self._centers

    def state(self) -> dict[str, Any]:
        batches = self._start.batches
        return {
            "centers": self._centers,
            "tallies": self._tallies.values,
            "usage": self._usage,
            "kept": self._all_kept(),
            "offsets": batches.offsets,
            "tightness": self._start.tightness,
            **dict(zip(("group_leaders", "groups"), self._groups, strict=False)),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._centers, self._tallies.values = state["centers"], state["tallies"]
        self._usage, self._kept = state["usage"], [state["kept"]]
        batches = Batches(self._start.batches.count, state["offsets"])
        self._start = self._start._replace(batches=batches, tightness=state["tightness"])
        self._groups = (state["group_leaders"], state["groups"]) if "groups" in state else ()
