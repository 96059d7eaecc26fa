"""Blocks read from a dataset in turn. The next is read and copied while one is worked on."""

import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.protocol import Backend, Batches
from gpukm.datasets.blocks import Numbers, Parts, Work, add_parts
from gpukm.datasets.dataset import Dataset

# A block, the next one, their widened copies and per-row arrays take up to this much for a value.
BYTES_PER_VALUE, BYTES_PER_ROW = 48, 512
# A batch is made of at least this many runs of adjacent rows, from all over the dataset.
RUNS_PER_BATCH = 256


class Stream:
    placement = "streamed"

    def __init__(
        self, dataset: Dataset, backend: Backend, memory_limit: int, is_one_pass: bool
    ) -> None:
        self.dataset, self.backend, self.is_one_pass = dataset, backend, is_one_pass
        self.shape, self.element = dataset.shape, arrays.element_of(dataset)
        self._reader = ThreadPoolExecutor(1, "gpukm-reader")
        self._next_batch: tuple[Batches, int, Future[Any]] | None = None
        row_bytes = BYTES_PER_VALUE * dataset.d + BYTES_PER_ROW
        usual = backend.batch_values // max(dataset.d, 16)
        self.block_rows = self.sample_limit = max(1, min(memory_limit // row_bytes, usual))

    def batch_count(self, wanted: int) -> int:
        return max(wanted, math.ceil(self.shape[0] / self.block_rows))

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.dataset.take(indices)

    def map_reduce(
        self, work: Work, weights: np.ndarray | None, batch: tuple[Batches, int] | None
    ) -> Parts:
        def run(values: Any, numbers: Numbers) -> Parts:
            return work(values, None if weights is None else weights[numbers], numbers)

        if batch is not None:
            return run(*self._prefetched_batch(*batch))
        blocks, total, self._next_batch = self._blocks(), None, None
        upcoming = self._reader.submit(next, blocks, None)
        while (block := upcoming.result()) is not None:
            upcoming = self._reader.submit(next, blocks, None)
            result = run(*block)
            total = result if total is None else add_parts(total, result)
        assert total is not None
        return total

    def _staged(self, ranges: np.ndarray) -> Any:
        shape = int(np.diff(ranges).sum()), self.dataset.d
        return self.backend.stage(
            shape, self.dataset.dtype, lambda out: self.dataset.read(ranges, out)
        )

    def _blocks(self) -> Iterator[tuple[Any, slice]]:
        n, start = self.shape[0], 0
        if self.is_one_pass and not all(shard.can_seek for shard in self.dataset.shards):
            for _, (values, _) in self.dataset.pieces(self.block_rows):  # not worth a raw copy
                yield values, slice(start, start + len(values))
                start += len(values)
            return
        for start in range(0, n, self.block_rows):
            stop = min(start + self.block_rows, n)
            yield self._staged(np.array([[start, stop]])), slice(start, stop)

    def _prefetched_batch(self, batches: Batches, step: int) -> tuple[Any, np.ndarray]:
        ahead = self._next_batch
        is_ready = ahead is not None and ahead[0] is batches and ahead[1] == step
        current = (
            ahead[2] if ahead and is_ready else self._reader.submit(self._batch, batches, step)
        )
        self._next_batch = batches, step + 1, self._reader.submit(self._batch, batches, step + 1)
        return current.result()

    def _batch(self, batches: Batches, step: int) -> tuple[Any, np.ndarray]:
        """Runs of rows are dealt as single rows are in memory."""
        n = self.shape[0]
        size = max(1, len(batches.offsets) // RUNS_PER_BATCH)
        runs = math.ceil(n / size)
        dealt = Batches(batches.count, batches.offsets[: math.ceil(runs / batches.count)])
        starts = np.unique(dealt.rows(step, runs)) * size
        numbers = (starts[:, None] + np.arange(size)).ravel()
        return self._staged(np.column_stack([starts, np.minimum(starts + size, n)])), numbers[
            numbers < n
        ]
