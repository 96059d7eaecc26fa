"""A batch of problems, checked and cut into stacks of equal shape."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends import arrays
from gpukm.datasets.checks import as_matrix, as_weights

MOST_STACKED = 2**15  # a launch has room for 65,535
# Problems of a ragged batch share a stack if the longest is at most this much longer.
PADDING = 1.2


class Stacked(NamedTuple):
    """Short problems are padded with copies of their last row, which have no weight."""

    numbers: np.ndarray
    matrix: Any
    weights: np.ndarray | None


class Problems:
    def __init__(self, X: Any, sample_weight: Any) -> None:
        self.is_ragged = isinstance(X, list | tuple)
        self.items: Any
        if self.is_ragged:
            self.items = [_on_host(item, number) for number, item in enumerate(X)]
        else:
            self.items = X if arrays.gpu_of(X) is not None else arrays.as_numpy(X)
            if len(self.items.shape) != 3:
                raise ValueError(
                    "X must have shape (batch, n, d), or be a list of 2D arrays, but its shape "
                    f"is {tuple(self.items.shape)}."
                )
        if not len(self.items):
            raise ValueError("X has no problems.")
        first = as_matrix(self.items[0], "X[0]")
        self.d, self._dtype = first.shape[1], first.dtype
        self.lengths = np.full(len(self.items), first.shape[0])
        if self.is_ragged:
            self._measure_items()
        element = arrays.element_of(np.empty(0, self._dtype) if self.is_ragged else first)
        self.center_dtype = arrays.center_dtype_for(element)
        self.weights = None if sample_weight is None else self._checked_weights(sample_weight)

    def __len__(self) -> int:
        return len(self.items)

    def _measure_items(self) -> None:
        for number, item in enumerate(self.items):
            if item.shape[1] != self.d:
                raise ValueError(f"X[{number}] has {item.shape[1]} columns, but X[0] has {self.d}.")
        self.lengths = np.array([len(item) for item in self.items])
        self._dtype = np.result_type(*{item.dtype for item in self.items})

    def _checked_weights(self, sample_weight: Any) -> list[np.ndarray | None]:
        given = (
            sample_weight
            if isinstance(sample_weight, list | tuple)
            else arrays.as_dense(sample_weight)
        )
        if np.ndim(given[:1] if np.iterable(given) else given) != 2 or len(given) != len(self):
            raise ValueError(f"sample_weight must have an array for each of {len(self)} problems.")
        return [
            as_weights(own, n, f"sample_weight[{number}]")
            for number, (own, n) in enumerate(zip(given, self.lengths.tolist(), strict=True))
        ]

    def stacks(self, most_values: int, solitary_values: int) -> Iterator[Stacked]:
        """Stacks of about `most_values`. A problem above `solitary_values` is alone in its own."""
        order = np.argsort(self.lengths, kind="stable")
        lengths, start = self.lengths[order], 0
        while start < len(order):
            alike = int(lengths.searchsorted(PADDING * lengths[start], "right"))
            longest = int(lengths[alike - 1])
            room = most_values // (longest * (self.d + 4))
            room = 1 if longest * self.d > solitary_values else min(max(room, 2), MOST_STACKED)
            stop = start + math.ceil((alike - start) / math.ceil((alike - start) / room))  # evenly
            yield self._stacked(order[start:stop], int(lengths[stop - 1]))
            start = stop

    def _stacked(self, numbers: np.ndarray, n: int) -> Stacked:
        lengths, weights = self.lengths[numbers], None
        if self.weights is not None or lengths[0] < n:
            weights = (np.arange(n) < lengths[:, None]).astype(np.float64)
            for line, number in enumerate(numbers.tolist()):
                if self.weights and self.weights[number] is not None:
                    weights[line, : lengths[line]] = self.weights[number]
            weights = weights.ravel()
        values: Any
        if not self.is_ragged:
            values = self.items[int(numbers[0]) : int(numbers[-1]) + 1]
        elif len(numbers) == 1:
            values = self.items[numbers[0]].astype(self._dtype, copy=False)
        else:
            values = np.empty((len(numbers), n, self.d), self._dtype)
            for padded, number in zip(values, numbers.tolist(), strict=True):
                item = self.items[number]
                padded[: len(item)], padded[len(item) :] = item, item[-1]
        return Stacked(numbers, as_matrix(values.reshape(-1, self.d)), weights)


def _on_host(item: Any, number: int) -> np.ndarray:
    matrix = as_matrix(item, f"X[{number}]")
    if arrays.is_sparse(matrix):
        raise TypeError(f"X[{number}] is sparse, but batched problems must be dense.")
    return arrays.widen_bfloat16(arrays.as_numpy(matrix))
