"""Rows in many blocks, streamed or on Dask workers, behind the interface of resident rows.

A task runs on one block at a time, on that block's backend, and its results add up. Nothing is kept
on a backend between tasks, so any task can be run again.
"""

import copy
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Protocol

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.metric import Metric
from gpukm.backends.numpy.rows import compact_copy
from gpukm.backends.protocol import Backend, Block, Rows
from gpukm.backends.select import choose_backend
from gpukm.backends.state import BackendArray, Batches, Moments, Projection, Scatter
from gpukm.errors import BadRow

Parts = tuple[Any, ...]
Batch = tuple[Batches, int]  # and a step
# Where a block's rows are: the first one's index, or for a batch, where they start in it and which.
Where = int | tuple[int, np.ndarray]
Work = Callable[[Any, np.ndarray | None, Where], Any]  # takes values, weights and where they are

# The most values that a sample of rows in blocks gathers in one place.
SAMPLE_VALUES = 2**27


def add_parts(*results: Parts) -> Parts:
    return reduce(lambda total, result: tuple(map(operator.add, total, result)), results)


class Source(Protocol):
    """Where the blocks are."""

    shape: tuple[int, int]
    element: str
    placement: str
    sample_limit: int
    record_limit: int

    def map_reduce(self, work: Work, weights: np.ndarray | None, batch: Batch | None) -> Any:
        """Run `work` over all rows, or one step's batch, and add the results in a fixed order."""

    def take(self, indices: np.ndarray) -> np.ndarray: ...

    def batch_count(self, wanted: int) -> int: ...


def _survey(block: Block, first: int) -> Parts:
    return [(first, block.moments())], [block.zero_norm() + first], [block.backend.name]


def _merged(parts: list[Moments]) -> Moments:
    """By Chan et al.'s pairwise update."""
    count, mean, total = parts[0].count, parts[0].mean, parts[0].scatter * parts[0].count
    for part in parts[1:]:
        step, share = part.mean - mean, part.count / (count + part.count)
        total = total + part.scatter * part.count + float(step @ step) * count * share
        count, mean = count + part.count, mean + step * share
    extent = max(part.extent + float(np.abs(part.mean - mean).max()) for part in parts)
    magnitude = max(part.magnitude for part in parts)
    return Moments(count, mean, total / count / len(mean), extent, magnitude)


def _nearest(centers: np.ndarray, block: Block) -> Parts:
    return (block.nearest(centers),)


def _label(centers: np.ndarray, block: Block) -> Parts:
    return block.label(centers)


def _distances(centers: np.ndarray, dtype: np.dtype, block: Block) -> Parts:
    return (block.distances(centers, dtype),)


def _by_row(task: Callable[[Block], Parts], out: Any, block: Block, first: int) -> Parts:
    values, *totals = task(block)
    values = block.backend.to_host(values)
    if out is None:
        return [values], *totals
    out[first : first + block.n] = values
    return [], *totals


def _sums(labels: np.ndarray, k: int, block: Block, first: int) -> Parts:
    return (block.backend.to_host(block.sums(labels[first : first + block.n], k)),)


@dataclass(frozen=True)
class _Work:
    """A task, with what it takes to put a block on the backend of whichever machine runs it."""

    task: Callable[[Block, Any], Any]
    device: str
    metric: Metric
    must_check: bool = True
    within: Moments | None = None
    projection: Projection | None = None

    def __call__(self, values: Any, weights: np.ndarray | None, where: Where) -> Any:
        backend = choose_backend(self.device, values).backend
        with backend.active():
            try:
                block = backend.load(
                    values, weights, self.metric, check=self.must_check, within=self.within
                )
            except BadRow as bad:
                row = where[1][bad.row] if isinstance(where, tuple) else where + bad.row
                raise BadRow(int(row), bad.values) from None
            return self.task(self.viewed(block), where)

    def viewed(self, block: Block) -> Block:
        return (
            block.projected(self.projection).subset(np.arange(block.n), block.weights)
            if self.projection
            else block
        )


class BlockRows(Rows):
    """`backend` serves for samples and centres; each block goes to `device`, where it is."""

    def __init__(
        self, source: Source, backend: Backend, device: str, weights: Any, metric: Metric
    ) -> None:
        self.source, self.backend, self.weights, self.metric = source, backend, weights, metric
        (self.n, self.d), self.width = source.shape, source.shape[1]
        self.center_dtype, self.placement = (
            arrays.center_dtype_for(source.element),
            source.placement,
        )
        self.sample_limit, self.record_limit = source.sample_limit, source.record_limit
        self._work = _Work(_survey, device, metric)

    def map_reduce(self, task: Any, batch: Batch | None = None) -> Any:
        """With `batch`, the task gets the other kind of `Where`."""
        result = self.source.map_reduce(replace(self._work, task=task), self.weights, batch)
        if batch is None:
            self._work = replace(self._work, must_check=False)
        return result

    @cached_property
    def _surveyed(self) -> tuple[dict[int, Moments], np.ndarray, str]:
        blocks, zero_norm, devices = self.map_reduce(_survey)
        self._work = replace(self._work, within=_merged([moments for _, moments in blocks]))
        return dict(blocks), np.concatenate(zero_norm), ", ".join(sorted(set(devices)))

    @property
    def device(self) -> str:
        return self._surveyed[2]

    def moments(self) -> Moments:
        assert self._surveyed and self._work.within
        return self._work.within

    @cached_property
    def scatter(self) -> Scatter:
        scatter = super().scatter
        return scatter._replace(blocks=scatter.blocks or {
            first: own.count * (own.scatter + np.square(own.mean - scatter.means).sum())
            for first, own in self._surveyed[0].items()
        })  # fmt: skip

    def zero_norm(self) -> np.ndarray:
        return self._surveyed[1]

    def reweighted(self, weights: np.ndarray) -> "BlockRows":
        other = copy.copy(self)
        other.weights = weights
        vars(other).pop("scatter", None)
        return other

    def projected(self, projection: Projection, is_kept: bool = False) -> Rows:
        if is_kept:
            return compact_copy(self, projection)
        view = BlockRows(self.source, self.backend, self._work.device, self.weights, self.metric)
        view.d = view.width = projection.axes.shape[1]
        view.center_dtype = np.dtype(np.float32)
        view._work = replace(view._work, must_check=False, projection=projection)
        return view

    def subset(self, indices: BackendArray, weights: Any, problems: int = 1) -> Block:
        values = self.source.take(self.backend.to_host(indices))
        return self._work.viewed(
            self.backend.load(values, weights, self.metric, within=self._work.within)
        )

    def whole(self) -> Block:
        return self.subset(np.arange(self.n), self.weights)

    def gathered(self, sets: BackendArray) -> Iterator[tuple[Block, BackendArray, slice]]:
        sets = self.backend.to_host(sets)
        step = max(1, min(self.sample_limit, self.backend.batch_rows(self.d)) // sets.shape[1])
        for own in (slice(start, start + step) for start in range(0, len(sets), step)):
            distinct, indices = np.unique(sets[own], return_inverse=True)
            yield self.subset(distinct, None), indices.reshape(sets[own].shape), own

    def batch_count(self, wanted: int) -> int:
        return self.source.batch_count(wanted)

    def _by_row(self, task: Callable[[Block], Parts], dtype: Any, *shape: int) -> Parts:
        """`task` gives values for its rows, and then what is to be added up."""
        out = np.empty((self.n, *shape), dtype) if self.placement == "streamed" else None
        parts, *totals = self.map_reduce(partial(_by_row, task, out))
        return np.concatenate(parts) if out is None else out, *totals

    def nearest(self, centers: BackendArray) -> np.ndarray:
        return self._by_row(partial(_nearest, centers), np.int32)[0]

    def label(self, centers: BackendArray) -> Any:
        return self._by_row(partial(_label, centers), np.int32)

    def distances(self, centers: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return self._by_row(partial(_distances, centers, dtype), dtype, len(centers))[0]

    def sums(self, labels: Any, k: int, listed: Any = None, values: Any = None) -> np.ndarray:
        """A row that is not `listed` counts for the last cluster."""
        assert values is None
        labels = self.backend.to_host(labels)
        if listed is not None:
            is_real, by_row = labels < k - 1, np.full(self.n, k - 1, np.int32)
            by_row[self.backend.to_host(listed)[is_real]], labels = labels[is_real], by_row
        return self.map_reduce(partial(_sums, labels, k))[0]
