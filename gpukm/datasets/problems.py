"""A batch of problems, checked and cut into stacks of equal shape."""

import math
from typing import Any

import numpy as np

from gpukm.backends import arrays
from gpukm.datasets.checks import as_matrix, as_weights

MOST_STACKED = 2**15  # a launch has room for 65,535
# Problems of a ragged batch share a stack if the longest is at most this much longer.
PADDING = 1.2


class Problems:
    def __init__(self, X: Any, sample_weight: Any) -> None:
        self.is_ragged = isinstance(X, list | tuple)
        self.items: Any
        if self.is_ragged:
            self.items = [_on_host(item, index) for index, item in enumerate(X)]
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
        self.is_weightless = np.zeros(len(self), bool)
        self.weights = None if sample_weight is None else self._checked_weights(sample_weight)

    def __len__(self) -> int:
        return len(self.items)

    def _measure_items(self) -> None:
        for index, item in enumerate(self.items):
            if item.shape[1] != self.d:
                raise ValueError(f"X[{index}] has {item.shape[1]} columns, but X[0] has {self.d}.")
        self.lengths = np.array([len(item) for item in self.items])
        self._dtype = np.result_type(*{item.dtype for item in self.items})

    def _checked_weights(self, sample_weight: Any) -> list[np.ndarray | None]:
        """A problem with no weight at all is fitted unweighted, and noted in `is_weightless`."""
        is_list = isinstance(sample_weight, list | tuple)
        given: Any = sample_weight if is_list else arrays.as_dense(sample_weight)
        depth = np.ndim(given[:1]) if is_list else given.ndim
        if depth == 1 and (self.lengths == len(given)).all():
            return [as_weights(given, len(given))] * len(self)
        if depth != 2 or len(given) != len(self):
            raise ValueError(
                f"sample_weight must have an array for each of {len(self)} problems, or be one "
                "array as long as each of them."
            )
        weights = []
        for index, (own, n) in enumerate(zip(given, self.lengths.tolist(), strict=True)):
            values = arrays.as_dense(own)
            self.is_weightless[index] = values.shape == (n,) and (values == 0).all()
            own = None if self.is_weightless[index] else own
            weights.append(as_weights(own, n, f"sample_weight[{index}]"))
        return weights

    def stacks(self, most_rows: int) -> list[np.ndarray]:
        """The problems in each stack. Stacks are even, with up to `most_rows` or one problem."""
        order = np.argsort(self.lengths, kind="stable")
        lengths, start, stacks = self.lengths[order], 0, []
        while start < len(order):
            stop = int(lengths.searchsorted(PADDING * lengths[start], "right"))
            room = min(max(most_rows // int(lengths[stop - 1]), 1), MOST_STACKED)
            stacks += np.array_split(order[start:stop], math.ceil((stop - start) / room))
            start = stop
        return stacks

    def stacked(self, indices: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """Rows and weights. Short problems are padded with weightless copies of their last row."""
        lengths, weights = self.lengths[indices], None
        n = int(lengths[-1])
        if self.weights is not None or lengths[0] < n:
            weights = (np.arange(n) < lengths[:, None]).astype(np.float64)
            for slot, index in enumerate(indices.tolist()):
                if self.weights and self.weights[index] is not None:
                    weights[slot, : lengths[slot]] = self.weights[index]
            weights = weights.ravel()
        values: Any
        if not self.is_ragged:
            values = self.items[int(indices[0]) : int(indices[-1]) + 1]
        elif len(indices) == 1:
            values = self.items[indices[0]].astype(self._dtype, copy=False)
        else:
            values = np.empty((len(indices), n, self.d), self._dtype)
            for padded, index in zip(values, indices.tolist(), strict=True):
                item = self.items[index]
                padded[: len(item)], padded[len(item) :] = item, item[-1]
        return as_matrix(arrays.reshaped(values, -1, self.d)), weights


def _on_host(item: Any, index: int) -> np.ndarray:
    matrix = as_matrix(item, f"X[{index}]")
    if arrays.is_sparse(matrix):
        raise TypeError(f"X[{index}] is sparse, but batched problems must be dense.")
    return arrays.widen_bfloat16(arrays.as_numpy(matrix))
