"""Rows in many blocks, streamed or on Dask workers, behind the interface of resident rows.

A task runs on one block at a time, on that block's backend, and its results add up. Nothing is kept
on a backend between tasks, so any task can be run again.
"""

import copy
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.metric import Metric
from gpukm.backends.protocol import Backend, Batches, Block, Spread
from gpukm.backends.select import choose_backend
from gpukm.datasets.block_lloyd import BlockLloyd
from gpukm.datasets.block_training import BlockTrainer
from gpukm.datasets.checks import BadRow, check_values

Parts = tuple[Any, ...]
Numbers = slice | np.ndarray  # of a block's rows, in the whole
Work = Callable[[Any, np.ndarray | None, Numbers], Parts]  # takes values, weights and numbers

PROJECTED_VALUES = 2**23


def add_parts(*results: Parts) -> Parts:
    total = results[0]
    for result in results[1:]:
        total = tuple(map(operator.add, total, result))
    return total


class Source(Protocol):
    """Where the blocks are."""

    shape: tuple[int, int]
    element: str
    placement: str
    sample_limit: int

    def map_reduce(
        self, work: Work, weights: np.ndarray | None, batch: tuple[Batches, int] | None
    ) -> Parts:
        """Run `work` over all rows, or one step's batch, and add the results in a fixed order."""

    def take(self, indices: np.ndarray) -> np.ndarray: ...

    def batch_count(self, wanted: int) -> int: ...


@dataclass(frozen=True)
class Moments:
    count: int
    mean: np.ndarray
    scatter: float  # in total

    def __add__(self, other: "Moments") -> "Moments":
        step, share = other.mean - self.mean, other.count / (self.count + other.count)
        scatter = self.scatter + other.scatter + float(step @ step) * self.count * share
        return Moments(self.count + other.count, self.mean + step * share, scatter)


class Survey(NamedTuple):
    moments: Moments
    zero_norm: list[np.ndarray]
    devices: list[str]


def _survey(block: Block, first: int) -> Survey:
    spread = block.spread()
    moments = Moments(block.n, spread.mean, spread.scatter * block.n)
    return Survey(moments, [block.zero_norm() + first], [block.backend.name])


def _nearest(centers: np.ndarray, block: Block, first: int) -> Parts:
    return ([block.backend.to_host(block.nearest(centers))],)


def _label(centers: np.ndarray, block: Block, first: int) -> Parts:
    labels, total = block.label(centers)
    return [block.backend.to_host(labels)], total


def _distances(centers: np.ndarray, dtype: np.dtype, block: Block, first: int) -> Parts:
    return ([block.backend.to_host(block.distances(centers, dtype))],)


@dataclass(frozen=True)
class _Work:
    """A task, with what it takes to put a block on the backend of whichever machine runs it."""

    task: Callable[[Block, Any], Parts]
    device: str
    metric: Metric
    must_check: bool

    def __call__(self, values: Any, weights: np.ndarray | None, numbers: Numbers) -> Parts:
        backend = choose_backend(self.device, values).backend
        with backend.active():
            block = backend.load(values, weights, self.metric)
            where = numbers.start if isinstance(numbers, slice) else numbers
            if self.must_check:
                try:
                    check_values(block, values)
                except BadRow as bad:
                    row = where + bad.row if isinstance(numbers, slice) else where[bad.row]
                    raise BadRow(int(row), bad.values) from None
            return self.task(block, where)


class BlockRows:
    """`backend` serves for samples and centres; each block goes to `device`, where it is."""

    def __init__(
        self,
        source: Source,
        backend: Backend,
        device: str,
        weights: np.ndarray | None,
        metric: Metric,
    ) -> None:
        self.source, self.backend, self.weights, self.metric = source, backend, weights, metric
        (self.n, self.d), self.width = source.shape, source.shape[1]
        self.center_dtype = arrays.center_dtype_for(source.element)
        self.placement, self.sample_limit = source.placement, source.sample_limit
        self._device, self._is_checked = device, False
        self._survey: Survey | None = None

    def map_reduce(self, task: Any, batch: tuple[Batches, int] | None = None) -> Any:
        """With `batch`, the task gets its rows' numbers in place of the first one's."""
        work = _Work(task, self._device, self.metric, not self._is_checked)
        result = self.source.map_reduce(work, self.weights, batch)
        self._is_checked |= batch is None
        return result

    def _surveyed(self) -> Survey:
        if self._survey is None:
            self._survey = Survey(*self.map_reduce(_survey))
        return self._survey

    @property
    def device(self) -> str:
        return ", ".join(sorted(set(self._surveyed().devices)))

    def spread(self) -> Spread:
        moments = self._surveyed().moments
        return Spread(moments.mean, moments.scatter / self.n / self.d)

    def zero_norm(self) -> np.ndarray:
        return np.concatenate(self._surveyed().zero_norm)

    def reweighted(self, weights: np.ndarray) -> "BlockRows":
        other = copy.copy(self)
        other.weights = weights
        return other

    def subset(self, indices: np.ndarray, weights: np.ndarray | None) -> Block:
        return self.backend.load(self.source.take(indices), weights, self.metric)

    def whole(self) -> Block:
        return self.subset(np.arange(self.n), self.weights)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.subset(indices, None).take(np.arange(len(indices)))

    def batch_count(self, wanted: int) -> int:
        return self.source.batch_count(wanted)

    def nearest(self, centers: np.ndarray) -> np.ndarray:
        return np.concatenate(self.map_reduce(partial(_nearest, centers))[0])

    def label(self, centers: np.ndarray) -> tuple[np.ndarray, float]:
        labels, total = self.map_reduce(partial(_label, centers))
        return np.concatenate(labels), total

    def distances(self, centers: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return np.concatenate(self.map_reduce(partial(_distances, centers, dtype))[0])

    def each_set(
        self, members: np.ndarray, work: Callable[[Block, np.ndarray, slice], np.ndarray]
    ) -> np.ndarray:
        """Fetch a few sets at a time; `work` gets their rows, new numbers, and which they are."""
        step, results = max(1, PROJECTED_VALUES // (members.shape[1] * self.d)), []
        for start in range(0, len(members), step):
            sets = slice(start, start + step)
            numbers, places = np.unique(members[sets], return_inverse=True)
            results.append(
                work(self.subset(numbers, None), places.reshape(members[sets].shape), sets)
            )
        return np.concatenate(results)

    def project(self, members: np.ndarray, weights: np.ndarray, guess: np.ndarray) -> np.ndarray:
        return self.each_set(
            members, lambda block, own, sets: block.project(own, weights[sets], guess[sets])
        )

    def start_lloyd(self, centers: np.ndarray, tolerance: float, stride: float) -> BlockLloyd:
        return BlockLloyd(self, centers, tolerance, stride)

    def start_training(self, start: Any) -> BlockTrainer:
        return BlockTrainer(self, start)
