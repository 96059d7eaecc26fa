"""Blocks that stay on Dask workers. Centres go out, and sums come back through a fixed tree."""

import itertools
from collections.abc import Callable
from typing import Any

import dask
import dask.array
import numpy as np

from gpukm.backends import arrays
from gpukm.datasets.blocks import SAMPLE_VALUES, Batch, Work, add_parts
from gpukm.datasets.dataset import Dataset, Scaling
from gpukm.datasets.shards import Shard

# Each training step is a round trip through the scheduler, so a pass has few.
BATCHES_PER_PASS = 32
FAN_IN = 8
CHUNK_BYTES = 2**27


class _Opaque:
    """Keeps Dask from looking inside a task's argument, or from taking it for a task."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run(job: _Opaque, values: Any, weights: Any, first: int) -> _Opaque:
    work, batch = job.value
    if batch is None:
        return _Opaque(work(values, weights, first))
    own = batch[0].rows(batch[1], first, first + len(values))
    if not len(own):
        return _Opaque(None)
    weights = None if weights is None else weights[own - first]
    return _Opaque(work(values[own - first], weights, (batch[0].position(own[0]), own)))


def _add(*results: _Opaque) -> _Opaque:
    parts = [result.value for result in results if result.value is not None]
    return _Opaque(add_parts(*parts) if parts else None)


def _take(values: Any, index: np.ndarray) -> np.ndarray:
    return arrays.as_numpy(values[index])


class Workers:
    placement = "distributed"
    record_limit = 2**62

    def __init__(self, array: Any, is_one_pass: bool) -> None:
        self.shape, self.element = array.shape, arrays.element_of(array)
        self.sample_limit = max(1, SAMPLE_VALUES // array.shape[1])
        self.array = array if is_one_pass else array.persist()
        edges = np.cumsum([0, *array.chunks[0]]).tolist()
        chunks = zip(self.array.to_delayed().ravel(), itertools.pairwise(edges), strict=True)
        self.blocks = [(chunk, start, stop) for chunk, (start, stop) in chunks if stop > start]

    def batch_count(self, wanted: int) -> int:
        return min(wanted, BATCHES_PER_PASS)

    def take(self, indices: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(indices, return_inverse=True)
        wanted = (
            (chunk, distinct[slice(*distinct.searchsorted([a, b]))] - a)
            for chunk, a, b in self.blocks
        )
        parts = dask.compute(
            *(dask.delayed(_take)(chunk, own) for chunk, own in wanted if len(own))
        )
        return np.concatenate(parts)[places]

    def map_reduce(self, work: Work, weights: np.ndarray | None, batch: Batch | None) -> Any:
        shared = dask.delayed(_Opaque((work, batch)), traverse=False)
        results = [
            dask.delayed(_run)(shared, chunk, None if weights is None else weights[a:b], a)
            for chunk, a, b in self.blocks
        ]
        while len(results) > 1:
            results = [
                dask.delayed(_add)(*results[i : i + FAN_IN]) for i in range(0, len(results), FAN_IN)
            ]
        return results[0].compute().value


def lazily(function: Callable[[Any], Any], array: Any, columns: int | None, dtype: Any) -> Any:
    """`function` of each chunk: a value for each row, or `columns` of them."""
    shape = (0,) if columns is None else (0, columns)
    meta = np.empty_like(array._meta, dtype, shape=shape)

    def apply(chunk: Any) -> Any:
        return function(chunk) if len(chunk) else meta

    if columns is None:
        return array.map_blocks(apply, drop_axis=1, dtype=dtype, meta=meta)
    return array.map_blocks(apply, chunks=(array.chunks[0], (columns,)), dtype=dtype, meta=meta)


def _read(
    shard: Shard, scaling: Scaling | None, dtype: np.dtype, start: int, stop: int
) -> np.ndarray:
    own = Dataset([shard]) if scaling is None else Dataset([shard]).scaled(scaling)
    if shard.can_seek:
        values = own.read(np.array([[start, stop]]))
    else:
        values = np.concatenate(list(own.blocks()))
    return values if values.dtype == dtype else arrays.widen_bfloat16(values).astype(dtype)


def as_dask_array(dataset: Dataset) -> Any:
    """Workers read the files themselves, so they need them under the same absolute paths."""
    chunks, step = [], max(1, CHUNK_BYTES // (dataset.d * dataset.dtype.itemsize))
    for shard, size in zip(dataset.shards, dataset.sizes, strict=True):
        edges = [*range(0, size, step if shard.can_seek else max(size, 1)), size]
        for start, stop in itertools.pairwise(edges):
            values = dask.delayed(_read, traverse=False)(
                shard, dataset.scaling, dataset.dtype, start, stop
            )
            chunks.append(dask.array.from_delayed(values, (stop - start, dataset.d), dataset.dtype))
    return dask.array.concatenate(chunks)
