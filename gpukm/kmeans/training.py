"""The one mini-batch step, wherever the rows are, and the state that it leaves behind."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import Backend, Block, Rows
from gpukm.backends.state import BackendArray, Batches, Groups, Record, Start
from gpukm.datasets.blocks import Batch, BlockRows
from gpukm.kmeans.checkpoint import State
from gpukm.kmeans.tuning import TUNING

# However many rows there are, a record has room for this many a cluster, memory allowing.
RECORDED_PER_CLUSTER = 256
# A backend chooses its precision with at least this margin.
SHARPENING = 16


class Usage(NamedTuple):
    """Weighted totals over the rows last labelled with each cluster, of shape (problems, k)."""

    error: np.ndarray
    utility: np.ndarray  # how much the error would rise if they went to their second choice
    weight: np.ndarray


def partition(rows: Rows, count: int, k: int, rng: np.random.Generator) -> Batches:
    """Into `count` batches, or more if memory asks for it."""
    n = rows.length
    count = min(rows.batch_count(count), n)
    run = max(1, n // count // max(TUNING.runs_per_cluster * k, TUNING.fewest_runs))
    return Batches(count, run, rng.integers(count, size=-(-n // (count * run)), dtype=np.int32))


def one_batch(rows: Rows) -> Batches:
    return Batches(1, rows.length, np.zeros(1, np.int32))


def start_from(
    rows: Rows, centers: BackendArray, errors: np.ndarray, hartigan: float, masses: Any = None
) -> Start:
    """Centres that each count as one row, of average weight unless `masses` are given."""
    scatter, k = rows.scatter, len(centers) // rows.problems
    tallies = np.ones((len(centers), 3))
    tallies[:, 0] = (scatter.weights / rows.length).repeat(k) if masses is None else masses
    weights = scatter.weights
    return Start(centers, tallies, hartigan, scatter.means, scatter.totals / weights, errors)


def mean_errors(rows: Rows, centers: BackendArray, rng: np.random.Generator) -> np.ndarray:
    """A rough estimate of each problem's error for each unit of weight."""
    size = min(TUNING.precision_rows, rows.length // 4 + 1)
    index = np.arange(0, rows.n, rows.length)[:, None] + rng.integers(rows.length, size=size)
    weights = None if rows.weights is None else rows.weights[index.ravel()]
    totals = rows.subset(index.ravel(), weights, rows.problems).label(centers)[1]
    errors, weights = totals.reshape(rows.problems, -1, 2).sum(axis=1).T
    return errors / np.maximum(weights, 1e-300)


def record_room(rows: Rows, clusters: int) -> int:
    """The most rows that can all be recorded."""
    return min(max(rows.backend.record_rows, RECORDED_PER_CLUSTER * clusters), rows.record_limit)


def blank_record(backend: Backend, size: int, none: int) -> Record:
    return Record(
        backend.from_host(np.broadcast_to(np.int64(0), size)),
        backend.from_host(np.broadcast_to(np.int32(none), size)),
        backend.from_host(np.broadcast_to(0.0, (size, 3))),
    )


class Trainer:
    """Centres that follow decaying sums (Sculley, 2010), and a record of the last pass.

    The record has a slot for each batch. If the rows are too many for it, each slot keeps a
    weighted sample of its batch.
    """

    def __init__(self, rows: Rows, start: Start, batches: Batches) -> None:
        self.rows, self.start, self.batches = rows, start, batches
        self.backend, self.clusters = rows.backend, len(start.centers)
        self.table = self.backend.center_table(rows, start)
        room = record_room(rows, self.clusters)
        self.is_thinned = rows.problems == 1 and rows.n > room
        room = min(max(room // batches.count, 8), batches.size)
        self._slot_size = room if self.is_thinned else batches.size * rows.problems
        self.record = blank_record(self.backend, self._slot_size * batches.count, self.clusters)

    def slot(self, step: int, count: int = 1) -> Record:
        """The record of this step's batch, or of `count` from it within one pass."""
        first = step % self.batches.count * self._slot_size
        return self.record.part(first, first + count * self._slot_size)

    def step(self, step: int, decay: float | None) -> None:
        """Label a batch. With a `decay`, also scale every sum by it, and add the batch."""
        rows, backend, slot = self.rows, self.backend, self.slot(step)
        batch = self.batches, step * self.batches.stride
        if isinstance(rows, BlockRows) and rows.placement == "distributed":
            return self._step_on_workers(rows, batch, slot, decay)
        into = blank_record(backend, self.batches.size, self.clusters) if self.is_thinned else slot
        indices = None

        def absorb(block: Block, where: tuple[int, np.ndarray]) -> np.ndarray:
            self.table.step(block, None, into, decay)
            return where[1]

        if isinstance(rows, BlockRows):  # a streamed batch is one block, on this very backend
            indices = rows.map_reduce(absorb, batch)
        else:
            self.table.step(rows.whole(), batch, into, decay)
        if indices is not None:
            backend.from_host(indices, into.rows)
        if self.is_thinned and not self.table.thin(into, slot):
            self._keep(slot, _thinned(Record(*map(backend.to_host, into)), self._slot_size))

    def _step_on_workers(
        self, rows: BlockRows, batch: Batch, slot: Record, decay: float | None
    ) -> None:
        """Each block is scored against a copy of the table, and the sums add up."""
        table = self.table
        start = self.start._replace(centers=table.centers, tallies=table.tallies)
        earlier = slot.labels if table.groups and not self.is_thinned else None
        share = self._slot_size / self.batches.size
        task = partial(_scored, start, table.groups, earlier, share)
        sums, counts, parts = rows.map_reduce(task, batch)
        self._keep(slot, Record(*map(np.concatenate, zip(*parts, strict=True))))
        if decay is not None:
            table.blend(sums, counts, decay)

    def _keep(self, slot: Record, kept: Record) -> None:
        for target, values, blank in zip(slot, kept, (0, self.clusters, 0), strict=True):
            padded = np.full(target.shape, blank, target.dtype)
            padded[: len(values)] = values
            self.backend.from_host(padded, target)

    def usage(self) -> Usage:
        scores = self.backend.load(self.record.scores, None, EUCLIDEAN)
        sums = self.backend.to_host(scores.sums(self.record.labels, self.clusters + 1))
        return Usage(*sums[:-1, :3].T.reshape(3, self.rows.problems, -1))

    def sharpen(self, errors: np.ndarray) -> bool:
        """Choose the table's precision afresh, if the clusters have become much tighter."""
        if is_tighter := bool((errors < self.start.errors / SHARPENING).any()):
            old, tallies = self.table, self.backend.to_host(self.table.tallies)
            self.start = self.start._replace(centers=old.centers, tallies=tallies, errors=errors)
            self.table = self.backend.center_table(self.rows, self.start)
            self.table.groups = old.groups
        return is_tighter

    def settled_centers(self) -> BackendArray:
        """The mean of each cluster's rows in the record or, if that is a sample, its centre."""
        if not self.is_thinned:
            sums = self.rows.sums(self.record.labels, self.clusters + 1, self.record.rows)
            self.table.blend(sums[: self.clusters], None, 0)
        return self.table.centers

    def state(self) -> State:
        arrays = {"centers": self.table.centers, "tallies": self.table.tallies}
        arrays |= {f"record_{name}": part for name, part in self.record._asdict().items()}
        arrays |= {"offsets": self.batches.offsets, "errors": self.start.errors}
        if groups := self.table.groups:
            arrays |= {"centroids": groups.centroids, "groups": groups.labels}
        return {name: self.backend.to_host(array) for name, array in arrays.items()}

    @classmethod
    def restored(cls, rows: Rows, batches: Batches, state: State, head: int) -> "Trainer":
        start = start_from(rows, state["centers"], state["errors"], TUNING.hartigan)
        batches = replace(batches, offsets=state["offsets"])
        trainer = cls(rows, start._replace(tallies=state["tallies"], head=head), batches)
        trainer._keep(trainer.record, Record(*(state[f"record_{name}"] for name in Record._fields)))
        if "groups" in state:
            trainer.table.groups = Groups(state["centroids"], state["groups"])
        return trainer


def _scored(
    start: Start,
    groups: Groups | None,
    earlier: np.ndarray | None,
    share: float,
    block: Block,
    batch: tuple[int, np.ndarray],
) -> tuple[Any, ...]:
    """`batch` is where the block starts in its batch, and its rows' indices."""
    backend, k, (first, indices) = block.backend, len(start.centers), batch
    table, into = backend.center_table(block, start), blank_record(backend, block.n, k)
    if earlier is not None:
        backend.from_host(earlier[first : first + block.n], into.labels)
    table.groups = groups
    table.step(block, None, into, None)
    sums = backend.to_host(block.sums(into.labels, k + 1))[:k]
    scored = Record(indices, backend.to_host(into.labels), backend.to_host(into.scores))
    counts = np.bincount(scored.labels, minlength=k + 1)[:k]
    return sums, counts, [_thinned(scored, int(share * block.n)) if share < 1 else scored]


def _thinned(scored: Record, size: int) -> Record:
    """Up to `size` entries, with scores that make them stand for all.

    They are drawn equally by error, by gap, by weight, and by cluster, so none that is small but
    far off goes unseen.
    """
    shares = scored.scores @ (1 / np.maximum(np.ones(len(scored.rows)) @ scored.scores, 1e-300))
    totals = np.bincount(scored.labels, weights := scored.scores[:, 2])
    shares += weights / np.maximum(totals * np.count_nonzero(totals), 1e-300).take(scored.labels)
    chances = np.minimum(shares * (max(size - 1, 0) / 4), 1)
    drawn = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 0.5), prepend=0))[:size]
    scores = scored.scores[drawn] / chances[drawn, None]
    return Record(scored.rows[drawn], scored.labels[drawn], scores)
