"""Launches for sums in a fixed order: by label, and over all rows."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import Launch, Runtime


class Queue(NamedTuple):
    """How sums take part in a queue of Lloyd iterations."""

    halt: Any
    found_empty: Any  # a flag for each problem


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


def sort_by_label(
    runtime: Runtime, labels: Any, k: int, halt: Any
) -> tuple[Any, Any, list[Launch]]:
    """Places in `labels`, in stable label order; where each label starts; and the launches."""
    n = len(labels)
    chunk_rows = plan.sort_chunk_rows(n, k)
    chunks = plan.ceil_div(n, chunk_rows)
    table, counts = runtime.empty((chunks, k), np.int64), runtime.empty(k, np.int64)
    ranks, order = runtime.empty(n, np.int32), runtime.empty(n, np.int64)
    starts, scan = prefix_sum(runtime, counts, halt)
    common = {"k": k, "table": table, "halt": halt}
    by_row = {"labels": labels, "ranks": ranks, "n": n, "chunk_rows": chunk_rows, **common}
    return order, starts, [
        runtime.spread_over("rank_in_chunks", {}, chunks * plan.WARP, 128, **by_row),
        runtime.spread_over(
            "offset_chunks", {}, k * plan.WARP, 128, chunks=chunks, label_counts=counts, **common
        ),
        scan,
        runtime.spread_over("scatter_rows", {}, n, 256, starts=starts, order=order, **by_row),
    ]  # fmt: skip


def add_partials(
    runtime: Runtime, partials: Any, starts: Any, span_rows: int, sums: Any, queue: Queue | None
) -> Launch:
    """With no `starts`, `partials` has several layers of sums for each problem."""
    k, d = len(sums), sums.shape[1] - 1
    return runtime.bind(
        "add_partials", {}, k * (d // plan.WARP + 1), 256,
        partials=partials, starts=starts, span_rows=span_rows,
        layers=partials.size // sums.size if starts is None else 0, d=d, sums=sums,
        **_empties(k, queue),
    )  # fmt: skip


class LabelSums:
    """Launches that sum all rows by label, or the rows in `listed`, which `labels` then follows."""

    def __init__(
        self,
        matrix: DeviceMatrix,
        weights: Any,
        labels: Any,
        k: int,
        queue: Queue | None = None,
        listed: Any = None,
    ) -> None:
        runtime, n, halt = matrix.runtime, len(labels), queue and queue.halt
        self.sums = runtime.empty((k, matrix.d + 1))
        self.order, self.starts, sort = sort_by_label(runtime, labels, k, halt)
        span_rows = plan.span_rows(n, matrix.d, matrix.width)
        spans = plan.ceil_div(n, span_rows)
        partials = runtime.empty((spans + k, matrix.d + 1))
        sum_spans = matrix.sum_spans(
            spans, weights=weights, listed=listed, n=n, labels=labels, order=self.order,
            starts=self.starts, span_rows=span_rows, partials=partials, halt=halt,
        )  # fmt: skip
        add = add_partials(runtime, partials, self.starts, span_rows, self.sums, queue)
        self.launches = [*sort, sum_spans, add]


def label_sums(
    matrix: DeviceMatrix, weights: Any, labels: Any, k: int, queue: Queue | None = None
) -> tuple[Any, list[Launch]]:
    """The sums of `LabelSums`, and launches for them, where the sorted order is not needed."""
    runtime, n, d = matrix.runtime, matrix.n, matrix.d
    if matrix.is_sparse or n > plan.SCANNED_ROWS or n * k * (d + plan.WARP) > plan.SCANNED_WORK:
        by_label = LabelSums(matrix, weights, labels, k, queue)
        return by_label.sums, by_label.launches
    sums = runtime.empty((k, d + 1))
    return sums, [runtime.spread_over(
        "scan_and_sum", matrix.defines, k * (d // plan.WARP + 1) * plan.WARP, 128,
        **matrix.arguments, weights=weights, n=n, labels=labels, clusters=k, sums=sums,
        **_empties(k, queue),
    )]  # fmt: skip
