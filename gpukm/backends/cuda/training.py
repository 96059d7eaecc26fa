"""Training centres on the device. A step on resident rows never waits for the host."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan, thinning
from gpukm.backends.cuda.batch_search import BatchSearch
from gpukm.backends.cuda.matrix import PLAIN_ROWS, on_device, wide_copy
from gpukm.backends.cuda.relocation import Relocator
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.sums import LabelSums
from gpukm.backends.protocol import Block, CenterTable, Rows
from gpukm.backends.state import Batches, Groups, Prospects, Record, Shortlist, Stakes, Start

LISTED_MEMBERS = 128  # in batches.cuh
# A segment of a batch has this many rows a cluster, so that few clusters overflow their lists.
SEGMENT_MEMBERS = 48
# The most blocks that share a cluster. One of them adds up all their results.
MOST_SHARERS = 1024
# A round of relocation needs about as much scratch memory as the record's scores. Up to this many
# bytes it is kept for the next, and beyond it is left for the fit's last sums.
KEPT_SCRATCH_BYTES = 2**26


class _Step:
    """The launches and scratch arrays that every batch of one block shares."""

    def __init__(self, table: "CudaTable", block: Any, batches: Batches) -> None:
        runtime, matrix, clusters = table.runtime, block.matrix, len(table.centers)
        self.block, self.batches = block, batches
        self._search = search = BatchSearch(
            matrix, block.device_weights, batches, table.centers, table.factors, table.errors
        )
        self._labels = runtime.empty(len(search.listed), np.int32)
        self._sums: LabelSums | None = None
        entries = min(SEGMENT_MEMBERS * search.k, search.size)
        segments = plan.ceil_div(search.size, entries)
        self._members: dict[str, Any] = {"segment_entries": entries, "segments": segments}
        self._members |= dict.fromkeys(["member_counts", "members"])
        self._sharing = dict.fromkeys(["partials", "arrivals"])
        self._grid = clusters, min(segments, MOST_SHARERS)
        if matrix.is_sparse:  # a block would walk every column of every row
            self._sums = LabelSums(
                matrix, block.device_weights, self._labels, clusters + 1, listed=search.listed
            )
        else:
            self._members["member_counts"] = runtime.zeros((clusters, segments), np.int32)
            self._members["members"] = runtime.empty((clusters, segments, LISTED_MEMBERS), np.int32)
            if segments > 1:
                self._sharing["partials"] = runtime.empty((*self._grid, matrix.d + 2))
                self._sharing["arrivals"] = runtime.zeros(clusters, np.int32)
        self.use(table)

    def use(self, table: "CudaTable") -> None:
        """Bind the launches for the table's present groups."""
        search, runtime, matrix = self._search, table.runtime, self.block.matrix
        self.groups, self._scoring = table.groups, search.scoring(table.groups)
        self.is_packed = False
        batch = {
            "count": search.size, "k": search.k, "listed": search.listed,
            "batch_weights": search.weights, "batch_labels": self._labels, **self._members,
        }  # fmt: skip
        self._keep = runtime.bind(
            "keep_scores", {}, (plan.ceil_div(search.size, 256), search.problems), 256,
            **batch, **self._scoring.results, factors=table.factors,
            **dict.fromkeys(Record._fields),
        )  # fmt: skip
        if self._sums:
            self._absorb = table.absorbing(self._sums.sums, self._sums.starts, 0)
            return
        loads = matrix.d // matrix.vector * max(1, batch["segment_entries"] // search.k // 4)
        threads = min(plan.round_up(loads, plan.WARP), 256)
        self._absorb = runtime.bind(
            "absorb_rows", matrix.defines, self._grid, threads, 8 * threads * matrix.vector,
            **matrix.arguments | table.state, **batch, **self._sharing, **self._scoring.packed,
            decay=0,
        )  # fmt: skip

    def __call__(self, step: int, into: Record, decay: float | None) -> None:
        scoring = self._scoring
        if not self.is_packed:
            run(scoring.repack)
        for lister in scoring.listers:
            lister.change({"step": step % self.batches.count})
        if scoring.chooser:
            scoring.chooser.change({"labels": into.labels})
        run(scoring.launches)
        counts = None if decay is None else self._members["member_counts"]
        self._keep.change(
            {"rows": into[0], "labels": into[1], "scores": into[2], "member_counts": counts}
        )
        self._keep()
        self.is_packed = decay is None or not self._sums
        if decay is not None:
            run(self._sums.launches if self._sums else [])
            self._absorb.change({"decay": decay})
            self._absorb()


class CudaTable(CenterTable):
    def __init__(self, runtime: Runtime, rows: Rows, start: Start) -> None:
        self.runtime, self.errors, (_, once, twice) = runtime, start.errors, start.tallies.T
        self.centers = wide_copy(runtime, start.centers)
        self.tallies = runtime.upload(start.tallies)
        self.factors = runtime.upload(once**2 / (once**2 + start.hartigan * twice), np.float32)
        self.state = {
            "d": rows.d,
            "hartigan": start.hartigan,
            "centers": self.centers,
            "tallies": self.tallies,
            "factors": self.factors,
        }
        self._to_unit = rows.metric.is_unit
        self._step: _Step | None = None
        self._keeps_scratch = rows.placement == "resident"
        self._kept: Relocator | None = None

    def step(
        self, block: Block, batch: tuple[Batches, int] | None, into: Record, decay: float | None
    ) -> None:
        batches, step = batch or (Batches(1, block.length, np.zeros(1, np.int32)), 0)
        own = self._step
        if not (own and own.block is block and own.batches is batches):
            self._upload_groups()
            own = _Step(self, block, batches)
        elif own.groups is not self.groups:
            self._upload_groups()
            own.use(self)
        own(step, into, decay)
        self._step = own if batch else None
        if not batch:  # a staged block's memory is reused as soon as it is dropped
            self.runtime.wait()

    def _upload_groups(self) -> None:
        if self.groups and isinstance(self.groups.labels, np.ndarray):
            self.groups = Groups(*map(self.runtime.upload, self.groups, (np.float64, np.int32)))

    def _unpack(self) -> None:
        if self._step:
            self._step.is_packed = False

    def thin(self, scored: Record, into: Record) -> bool:
        thinning.thin(self.runtime, scored, into, len(self.centers))
        return True

    def regroup(self, centers: Any, centroids: Any) -> bool:
        runtime, centroids = self.runtime, on_device(self.runtime, centroids, np.float64)
        labels = centers.search(centroids).roughly()
        runtime.spread_over(
            "move_centroids", {}, centroids.size, 256, sums=centers.sums(labels, len(centroids)),
            groups=len(centroids), d=centers.d, centroids=centroids,
        )()  # fmt: skip
        self.groups = Groups(centroids, labels)
        return True

    def blend(self, sums: Any, counts: np.ndarray | None, decay: float) -> None:
        runtime = self.runtime
        starts = None if counts is None else runtime.upload(np.append(0, counts.cumsum()), np.int64)
        self.absorbing(on_device(runtime, sums, float), starts, decay)()
        self._unpack()

    def absorbing(self, sums: Any, starts: Any, decay: float) -> Any:
        return self.runtime.spread_over(
            "absorb_batch", PLAIN_ROWS, len(self.centers) * plan.WARP, 128,
            sums=sums, starts=starts, clusters=len(self.centers), decay=decay, **self.state,
            to_unit=self._to_unit,
        )  # fmt: skip

    def _relocator(self, record: Record) -> Relocator:
        if self._kept and self._kept.record is record:
            return self._kept
        fresh = Relocator(self.runtime, self.centers, record)
        if self._keeps_scratch and record.scores.nbytes <= KEPT_SCRATCH_BYTES:
            self._kept = fresh
        return fresh

    def weigh_moves(
        self,
        rows: Rows,
        record: Record,
        donors: np.ndarray,
        victims: np.ndarray,
        reaches: np.ndarray,
        rng: np.random.Generator,
    ) -> Prospects:
        return self._relocator(record).weigh(rows, donors, victims, reaches, rng)

    def shortlist(
        self, rows: Rows, record: Record, stakes: Stakes, rng: np.random.Generator
    ) -> Shortlist:
        return self._relocator(record).shortlist(rows, stakes, rng)

    def restart(self, halves: Any, moves: np.ndarray, record: Record) -> None:
        groups = self.groups and self.groups.labels  # those on the host follow there
        self._relocator(record).restart(
            halves, moves, **self.state, to_unit=self._to_unit,
            center_groups=None if isinstance(groups, np.ndarray) else groups,
        )  # fmt: skip
        self._unpack()
