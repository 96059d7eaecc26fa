"""Launches for sums in a fixed order: by label, and over all rows."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import Launch, Runtime

# Past this many labels and entries, one pass of the sort would have too few chunks to fill a card.
ONE_PASS_LABELS, ONE_PASS_ENTRIES = 2**10, 2**16
# Past this many labels, few entries are no reason either: one warp would clear all their counts.
MOST_ONE_PASS_LABELS = 2**12
EVERY_BIT = 2**31 - 1
# A sum of this many partials or more is shared out among several threads.
MANY_PARTIALS = 32


class Queue(NamedTuple):
    """How sums take part in a queue of Lloyd iterations."""

    halt: Any
    found_empty: Any  # a flag for each problem


class Sorted(NamedTuple):
    order: Any  # indices into the labels, in stable order, less those of negative labels
    starts: Any  # of each label in that
    launches: list[Launch]


def prefix_sum(runtime: Runtime, values: Any, halt: Any = None) -> tuple[Any, Launch]:
    """Along the last axis."""
    *leading, count = values.shape
    prefix = runtime.empty((*leading, count + 1), values.dtype)
    defines = {"VALUE": "double" if values.dtype == np.float64 else "index_t"}
    return prefix, runtime.bind(
        "prefix_sum", defines, values.size // count, 256,
        values=values, count=count, prefix=prefix, halt=halt,
    )  # fmt: skip


def _empties(clusters: int, queue: Queue | None) -> dict[str, Any]:
    k = clusters // len(queue.found_empty) if queue else clusters
    return {"k": k, "found_empty": queue and queue.found_empty, "halt": queue and queue.halt}


def sort_by_label(runtime: Runtime, labels: Any, k: int, halt: Any) -> Sorted:
    n, ranks = len(labels), runtime.empty(len(labels), np.int32)

    def one_pass(digits: int, shift: int, mask: int, earlier: Sorted | None) -> Sorted:
        chunk_rows = plan.sort_chunk_rows(n, digits)
        chunks, order = plan.ceil_div(n, chunk_rows), runtime.empty(n, np.int64)
        table, counts = runtime.empty((chunks, digits), np.int64), runtime.empty(digits, np.int64)
        starts, scan = prefix_sum(runtime, counts, halt)
        common = {"k": digits, "table": table, "halt": halt}
        entries = {
            "labels": labels, "n": n, "shift": shift, "mask": mask, "chunk_rows": chunk_rows,
            "earlier": earlier and earlier.order, "earlier_count": earlier and earlier.starts[-1:],
            "ranks": ranks, **common,
        }  # fmt: skip
        return Sorted(order, starts, [
            runtime.spread_over("rank_in_chunks", {}, chunks * plan.WARP, 128, **entries),
            runtime.bind(
                "offset_chunks", {}, digits, min(plan.round_up(chunks, plan.WARP), 256),
                chunks=chunks, digit_counts=counts, **common,
            ),
            scan,
            runtime.spread_over(
                "scatter_entries", {}, n, 256, starts=starts, order=order, **entries
            ),
        ])  # fmt: skip

    if k <= (MOST_ONE_PASS_LABELS if n <= ONE_PASS_ENTRIES else ONE_PASS_LABELS):
        return one_pass(k, 0, EVERY_BIT, None)
    bits = (k.bit_length() + 1) // 2
    low = one_pass(2**bits, 0, 2**bits - 1, None)
    high, starts = one_pass((k >> bits) + 1, bits, EVERY_BIT, low), runtime.empty(k + 1, np.int64)
    find = runtime.spread_over(
        "find_starts", {}, k + 1, 128,
        labels=labels, order=high.order, count=high.starts[-1:], k=k, starts=starts, halt=halt,
    )  # fmt: skip
    return Sorted(high.order, starts, [*low.launches, *high.launches, find])


def add_partials(
    runtime: Runtime,
    partials: Any,
    sums: Any,
    queue: Queue | None,
    starts: Any = None,
    span_rows: int = 0,
    is_change: bool = False,
) -> Launch:
    """With no `starts`, `partials` has several layers of sums for each problem."""
    layers = partials.size // sums.size
    ways = plan.WARP if layers >= MANY_PARTIALS else 1
    return runtime.spread_over(
        "add_partials", {}, sums.size * ways, 256,
        partials=partials, starts=starts, span_rows=span_rows, layers=layers, ways=ways,
        clusters=len(sums), d=sums.shape[1] - 1, is_change=is_change, sums=sums,
        **_empties(len(sums), queue),
    )  # fmt: skip


class LabelSums:
    """Launches that sum all rows by label, or the rows in `listed`, which `labels` then follows.

    With `peaks`, the labels are the entries of changes.cu, and `sums` are brought up to date.
    """

    def __init__(
        self,
        matrix: DeviceMatrix,
        weights: Any,
        labels: Any,
        k: int,
        queue: Queue | None = None,
        listed: Any = None,
        peaks: Any = None,
    ) -> None:
        runtime, n, halt = matrix.runtime, len(labels), queue and queue.halt
        self.sums = runtime.empty((k, matrix.d + 1))
        self.order, self.starts, sort = sort_by_label(runtime, labels, k, halt)
        span_rows = plan.span_rows(n, matrix.d, matrix.width, matrix.vector)
        spans = plan.ceil_div(n, span_rows)
        partials = runtime.empty((spans + k, matrix.d + 1))
        sum_spans = matrix.sum_spans(
            n, k, peaks, weights=weights, listed=listed, labels=labels, order=self.order,
            starts=self.starts, span_rows=span_rows, partials=partials, halt=halt,
        )  # fmt: skip
        is_change = peaks is not None
        add = add_partials(runtime, partials, self.sums, queue, self.starts, span_rows, is_change)
        self.launches = [*sort, sum_spans, add]


class RunningSums:
    """Launches that keep one problem's unweighted sums from the rows whose `labels` change."""

    def __init__(self, matrix: DeviceMatrix, labels: Any, k: int, queue: Queue) -> None:
        self._runtime = runtime = matrix.runtime
        n = len(labels)
        earlier, entries = runtime.empty(n, np.int32), runtime.empty(2 * n, np.int32)
        peaks = runtime.empty(k, np.int32)
        changes = LabelSums(matrix, None, entries, k, queue, peaks=peaks)
        self.sums, self._state = changes.sums, (changes.sums, earlier, peaks)
        self.launches: list[Launch] = [
            runtime.spread_over(
                "list_changes", {}, n, 256,
                labels=labels, n=n, earlier=earlier, entries=entries, halt=queue.halt,
            ),
            *changes.launches,
            runtime.spread_over(
                "check_drift", {}, k * plan.WARP, 256,
                sums=self.sums, k=k, d=matrix.d, peaks=peaks, **queue._asdict(),
            ),
        ]  # fmt: skip
        self.forget()

    def forget(self) -> None:
        """Make the next launches sum every row."""
        for array in self._state:
            self._runtime.clear(array)


def label_sums(
    matrix: DeviceMatrix, weights: Any, labels: Any, k: int, queue: Queue | None = None
) -> tuple[Any, list[Launch]]:
    """The sums of `LabelSums`, and launches for them, where the sorted order is not needed."""
    runtime, n, d = matrix.runtime, matrix.n, matrix.d
    is_scanned = n <= plan.SCANNED_ROWS and n * k * (d + plan.WARP) <= plan.SCANNED_WORK
    small = None if queue else plan.fused_plan(n, d, k, 0, runtime.limits)
    if matrix.is_sparse or not (is_scanned or small):
        by_label = LabelSums(matrix, weights, labels, k, queue)
        return by_label.sums, by_label.launches
    sums = runtime.empty((k, d + 1))
    inputs = {**matrix.arguments, "weights": weights, "n": n, "labels": labels}
    if is_scanned or not small:
        return sums, [runtime.spread_over(
            "scan_and_sum", matrix.defines, k * (d // plan.WARP + 1) * plan.WARP, 128,
            **inputs, clusters=k, sums=sums, **_empties(k, queue),
        )]  # fmt: skip
    partials = runtime.empty((small.blocks * k, d + 1))
    add = runtime.bind(
        "sum_small_rows", {**matrix.defines, "REAL": "double", "COLUMNS": small.columns},
        small.blocks, plan.FUSED_THREADS, small.shared_bytes, **inputs, k=k, partials=partials,
    )  # fmt: skip
    return sums, [add, add_partials(runtime, partials, sums, None)]
