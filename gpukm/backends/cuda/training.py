"""Training centres on the device. A step on resident rows never waits for the host."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.batch_search import BatchSearch
from gpukm.backends.cuda.matrix import on_device, wide_copy
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.cuda.sums import LabelSums, sort_by_label
from gpukm.backends.protocol import POWER_STEPS, SPLIT_ROWS, Block, CenterTable, Rows
from gpukm.backends.state import Batches, Groups, Prospects, Record, Start

PLAIN_ROWS: Defines = {"ROW": "float64", "UNIT": 0}


class _Step:
    """The launches and scratch arrays that every batch of one block shares."""

    def __init__(self, table: "CudaTable", block: Any, batches: Batches) -> None:
        runtime, size = table.runtime, batches.size * block.problems
        self.block, self.batches = block, batches
        self.offsets = runtime.upload(batches.offsets, np.int32)
        self.listed, self.labels = runtime.empty(size, np.int64), runtime.empty(size, np.int32)
        self.search = BatchSearch(
            block.matrix, self.listed, table.centers, table.factors, table.errors
        )
        self.sums = LabelSums(
            block.matrix,
            block.device_weights,
            self.labels,
            len(table.centers) + 1,
            listed=self.listed,
        )
        self.use(table.groups)

    def use(self, groups: Groups | None) -> None:
        runtime, self.groups = self.search.runtime, groups
        self.grouping: dict[str, Any] = {"groups": None, "last_groups": None}
        if not (groups and self.search.tensor):  # direct differences search every centre
            self.scoring = self.search.flat()
            return
        self.grouping = {
            "groups": runtime.upload(np.append(groups.labels, -1), np.int32),
            "last_groups": runtime.empty(len(self.listed), np.int32),
        }
        self.scoring = self.search.grouped(*groups, self.grouping["last_groups"])


class CudaTable(CenterTable):
    def __init__(self, runtime: Runtime, rows: Rows, start: Start) -> None:
        self.runtime, self.errors, (_, once, twice) = runtime, start.errors, start.tallies.T
        self.centers, self.tallies = (
            wide_copy(runtime, start.centers),
            runtime.upload(start.tallies),
        )
        self.factors = runtime.upload(once**2 / (once**2 + start.hartigan * twice), np.float32)
        self._state = {
            "d": rows.d,
            "hartigan": start.hartigan,
            "to_unit": rows.metric.is_unit,
            "centers": self.centers,
            "tallies": self.tallies,
            "factors": self.factors,
        }
        self._step: _Step | None = None

    def step(
        self, block: Block, batch: tuple[Batches, int] | None, into: Record, decay: float | None
    ) -> None:
        batches, step = batch or (Batches(1, block.length, np.zeros(1, np.int32)), 0)
        own = self._step
        if not (own and own.block is block and own.batches is batches):
            own = _Step(self, block, batches)
        elif own.groups is not self.groups:
            own.use(self.groups)
        runtime, grid = self.runtime, (plan.ceil_div(batches.size, 256), block.problems)
        entries = {"count": batches.size, "labels": into.labels, "scores": into.scores}
        runtime.bind(
            "list_batch", {}, grid, 256, offsets=own.offsets, batches=batches.count,
            run=batches.run, step=step, n=block.length, weights=own.block.device_weights,
            listed=own.listed, rows=into.rows, **own.grouping, **entries,
        )()  # fmt: skip
        run(own.scoring.launches)
        runtime.bind(
            "keep_scores", {}, grid, 256, k=len(self.centers) // block.problems,
            factors=self.factors, unit=own.scoring.unit, batch_labels=own.labels,
            **own.scoring.results, **entries,
        )()  # fmt: skip
        if decay is not None:
            run(own.sums.launches)
            self._absorb(own.sums.sums, own.sums.starts, decay)
        if batch:
            self._step = own
        else:  # a staged block's memory is reused as soon as it is dropped
            into.labels[:1].get()

    def blend(self, sums: Any, counts: np.ndarray | None, decay: float) -> None:
        starts = np.arange(len(sums) + 1) if counts is None else np.append(0, counts.cumsum())
        runtime = self.runtime
        self._absorb(on_device(runtime, sums, float), runtime.upload(starts, np.int64), decay)

    def _absorb(self, sums: Any, starts: Any, decay: float) -> None:
        self.runtime.spread_over(
            "absorb_batch", {}, len(self.centers) * plan.WARP, 128,
            sums=sums, starts=starts, clusters=len(self.centers), decay=decay, **self._state,
        )()  # fmt: skip

    def weigh_moves(
        self,
        rows: Rows,
        record: Record,
        donors: np.ndarray,
        victims: np.ndarray,
        reaches: np.ndarray,
        rng: np.random.Generator,
    ) -> Prospects:
        runtime, count, upload = self.runtime, len(donors), self.runtime.upload
        order, starts, sort = sort_by_label(runtime, record.labels, len(self.centers) + 1, None)
        run(sort)
        members, weights = (
            runtime.empty((count, SPLIT_ROWS), np.int64),
            runtime.empty((count, SPLIT_ROWS)),
        )
        runtime.spread_over(
            "sample_members", {}, count * plan.WARP, 128,
            clusters=upload(donors, np.int64), count=count, order=order, starts=starts,
            rows=record.rows, scores=record.scores, size=SPLIT_ROWS, phase=rng.random(),
            members=members, member_weights=weights,
        )()  # fmt: skip
        guess, halves = (
            upload(rng.standard_normal(SPLIT_ROWS)),
            runtime.empty((count, 2, rows.d + 2)),
        )
        results = runtime.empty(2 * count + victims.size)  # one array, so one wait
        for block, own, sets in rows.gathered(members):
            matrix = block.matrix  # type: ignore[attr-defined]
            runtime.bind(
                "cut_sets", matrix.defines, len(own), SPLIT_ROWS,
                **matrix.arguments, members=on_device(runtime, own, np.int64),
                weights=weights[sets], guess=guess, steps=POWER_STEPS, halves=halves[sets],
                results=results[2 * sets.start :],
            )()  # fmt: skip
        runtime.bind(
            "find_redundant", PLAIN_ROWS, victims.shape[::-1], SPLIT_ROWS,
            centers=self.centers, d=rows.d, victims=upload(victims, np.int64),
            reaches=upload(reaches), is_redundant=results[2 * count :],
        )()  # fmt: skip
        cuts, is_redundant = np.split(results.get(), [2 * count])
        return Prospects(cuts[::2], cuts[1::2], is_redundant.reshape(victims.shape) > 0, halves)

    def restart(self, halves: Any, moves: np.ndarray, record: Record) -> None:
        runtime, labels = self.runtime, np.arange(len(self.centers) + 1, dtype=np.int32)
        runtime.spread_over(
            "restart_centers", PLAIN_ROWS, len(moves) * plan.WARP, 128,
            halves=halves, moves=runtime.upload(moves, np.int64), count=len(moves), **self._state,
        )()  # fmt: skip
        labels[moves[:, 1:]] = len(self.centers)
        runtime.spread_over(
            "relabel", PLAIN_ROWS, len(record.labels), 256,
            replacements=runtime.upload(labels), n=len(record.labels), labels=record.labels,
        )()  # fmt: skip
