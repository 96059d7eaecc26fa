"""Emulated device memory: poisoned, fenced, and out of NumPy's reach."""

import weakref

import numpy as np

MARGIN = 256
POISON = 0xFF


class OutOfMemoryError(MemoryError):
    pass


class Allocation:
    def __init__(self, card, size):
        if size > card.free:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        card.reserve(size)
        weakref.finalize(self, card.reserve, -size)
        raw = np.full(size + 3 * MARGIN, POISON, np.uint8)
        start = MARGIN + -raw.ctypes.data % MARGIN
        self.card, self.bytes = card, raw[start : start + size]
        self._margins = raw[:start], raw[start + size :]

    def is_fenced(self):
        return all(margin.min() == POISON for margin in self._margins)


class ndarray:
    """The part of `cupy.ndarray` that gpukm uses."""

    def __init__(self, allocation, values):
        self._allocation, self._values = allocation, values

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    size = property(lambda self: self._values.size)
    nbytes = property(lambda self: self._values.nbytes)
    flags = property(lambda self: self._values.flags)
    T = property(lambda self: ndarray(self._allocation, self._values.T))
    device = property(lambda self: self._allocation.card.device)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        if isinstance(index, np.ndarray):  # CuPy gathers into a new array
            taken = self._values[index]
            allocation = Allocation(self._allocation.card, taken.nbytes)
            copy = ndarray(allocation, allocation.bytes.view(self.dtype).reshape(taken.shape))
            copy._values[...] = taken
            return copy
        if not isinstance(index, slice | int):
            raise TypeError("only slices and rows are emulated")
        return ndarray(self._allocation, self._values[index, ...])

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def view(self, dtype):
        return ndarray(self._allocation, self._values.view(dtype))

    def reshape(self, *shape):
        return ndarray(self._allocation, self._values.reshape(*shape))

    def get(self):
        self._allocation.card.counts.update(waits=1, downloaded=self.nbytes)
        return self._values.copy()

    def set(self, arr):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set() needs a NumPy array of the same type and shape")
        if not self.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        self._allocation.card.counts.update(uploads=1, uploaded=self.nbytes)
        self._values[...] = arr
