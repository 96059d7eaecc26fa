"""Blocks read from a dataset in turn. The next is read and copied while one is worked on."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.protocol import Backend
from gpukm.backends.state import Batches
from gpukm.datasets.blocks import SAMPLE_VALUES, Batch, Work, add_parts
from gpukm.datasets.dataset import Dataset

# A block, the next one, their widened copies and per-row arrays take up to this much for a value.
BYTES_PER_VALUE, BYTES_PER_ROW = 48, 512
# A sample takes this many times its values' own size, and a row in training's record this much.
SAMPLE_OVERHEAD, RECORD_BYTES = 4, 128


class Stream:
    placement = "streamed"

    def __init__(
        self, dataset: Dataset, backend: Backend, memory_limit: int | None, is_one_pass: bool
    ) -> None:
        """With no `memory_limit`, batches and samples are those that resident rows would get."""
        self.dataset, self.backend, self.is_one_pass = dataset, backend, is_one_pass
        self.shape, self.element, d = dataset.shape, arrays.element_of(dataset), dataset.d
        self._reader = ThreadPoolExecutor(1, "gpukm-reader")
        self._next_batch: tuple[Batches, int, Future[Any]] | None = None
        room, itemsize = memory_limit or 2**62, max(dataset.dtype.itemsize, 4)
        fitting = room // (BYTES_PER_VALUE * d + BYTES_PER_ROW)
        self.block_rows = max(1, min(fitting, backend.batch_rows(d)))
        fitting = room // (SAMPLE_OVERHEAD * itemsize * d + BYTES_PER_ROW // 2)
        self.sample_limit = max(1, min(fitting, SAMPLE_VALUES // d))
        self.record_limit = room // RECORD_BYTES

    def batch_count(self, wanted: int) -> int:
        return max(wanted, math.ceil(self.shape[0] / self.block_rows))

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.dataset.take(indices)

    def map_reduce(self, work: Work, weights: np.ndarray | None, batch: Batch | None) -> Any:
        """A batch is one block, with its padding, which has no weight."""
        if batch is not None:
            values, indices, count = self._prefetched_batch(*batch)
            own = None if weights is None else weights[indices]
            if count < len(indices):
                own = (np.arange(len(indices)) < count) * (1.0 if own is None else own)
            return work(values, own, (0, indices))
        blocks, total, self._next_batch = self._blocks(), None, None
        upcoming = self._reader.submit(next, blocks, None)
        while (block := upcoming.result()) is not None:
            upcoming, (values, rows) = self._reader.submit(next, blocks, None), block
            result = work(values, None if weights is None else weights[rows], rows.start)
            total = result if total is None else add_parts(total, result)
        return total

    def _staged(self, ranges: np.ndarray, size: int) -> Any:
        """These ranges of rows, and copies of the last up to `size`."""
        ends = np.diff(ranges).ravel().cumsum()
        # A shard that cannot seek is copied to a file by whichever thread reads it first.
        can_seek = all(shard.can_seek for shard in self.dataset.shards)
        turn = nullcontext() if can_seek else threading.Lock()

        def fill(out: np.ndarray, first: int) -> None:
            start, stop = min(first, ends[-1] - 1), min(first + len(out), ends[-1])
            low, high = ends.searchsorted([start + 1, stop])
            own = ranges[low : high + 1].copy()
            own[0, 0] = own[0, 1] - (ends[low] - start)
            own[-1, 1] -= ends[high] - stop
            with turn:
                self.dataset.read(own, out[: stop - start])
            out[stop - start :] = out[stop - start - 1]

        return self.backend.stage((size, self.dataset.d), self.dataset.dtype, fill)

    def _blocks(self) -> Iterator[tuple[Any, slice]]:
        n, start = self.shape[0], 0
        if self.is_one_pass and not all(shard.can_seek for shard in self.dataset.shards):
            for values in self.dataset.blocks(self.block_rows):  # not worth a raw copy
                yield values, slice(start, start + len(values))
                start += len(values)
            return
        for start in range(0, n, self.block_rows):
            stop = min(start + self.block_rows, n)
            yield self._staged(np.array([[start, stop]]), stop - start), slice(start, stop)

    def _prefetched_batch(self, batches: Batches, step: int) -> tuple[Any, np.ndarray, int]:
        ahead = self._next_batch
        is_ready = ahead is not None and ahead[0] is batches and ahead[1] == step
        current = (
            ahead[2] if ahead and is_ready else self._reader.submit(self._batch, batches, step)
        )
        step += batches.stride
        self._next_batch = batches, step, self._reader.submit(self._batch, batches, step)
        return current.result()

    def _batch(self, batches: Batches, step: int) -> tuple[Any, np.ndarray, int]:
        n, indices = self.shape[0], batches.rows(step)
        count = int(indices.searchsorted(n))
        starts = indices[: count : batches.run]
        ranges = np.column_stack([starts, np.minimum(starts + batches.run, n)])
        return self._staged(ranges, len(indices)), np.minimum(indices, n - 1), count
