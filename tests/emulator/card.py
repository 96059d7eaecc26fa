"""A stand-in for the `cupy` module, with one emulated card behind it."""

import ctypes
import math
from collections import Counter
from types import SimpleNamespace

import numpy as np

from tests.emulator import build
from tests.emulator.memory import Allocation, OutOfMemoryError, ndarray

# The most shared memory that a block may ask for, by compute capability.
CARDS = {75: 65536, 80: 166912, 89: 101376, 90: 232448, 120: 101376}
DEFAULT_SHARED = 48 * 1024


class KernelFault(RuntimeError):
    pass


class Device:
    id = 0

    def __init__(self, card, capability):
        self._card, self.compute_capability = card, str(capability)
        self.attributes = {
            "MultiProcessorCount": 1,
            "MaxSharedMemoryPerBlockOptin": CARDS[capability],
        }

    @property
    def mem_info(self):
        return self._card.free, self._card.capacity

    def synchronize(self):
        self._card.counts.update(waits=1)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return False


class RawKernel:
    def __init__(self, card, code, name, options):
        self._card, self.name = card, name
        self._library = build.module(card.edit(code), options)
        self._shared = self._library.shared_begin(), self._library.shared_end()
        self.shared_size_bytes = self._shared[1] - self._shared[0]
        self.max_dynamic_shared_size_bytes = DEFAULT_SHARED - self.shared_size_bytes // 64 * 64
        codes = (ctypes.c_int * 64)()
        self._library[f"describe_{name}"](codes)
        self._codes = list(codes)[: list(codes).index(0)]
        self._call = ctypes.cast(self._library[f"call_{name}"], ctypes.c_void_p)
        card.variants.add((name, options))

    def __call__(self, grid, block, args, *, shared_mem=0):
        (threads,), (blocks_x, blocks_y) = block, (*grid, 1)[:2]
        most_shared = self._card.device.attributes["MaxSharedMemoryPerBlockOptin"]
        if not shared_mem <= self.max_dynamic_shared_size_bytes <= most_shared:
            raise KernelFault(f"{self.name}: too much shared memory")
        if not (0 < blocks_x < 2**31 and 0 < blocks_y < 2**16 and threads in range(32, 1025, 32)):
            raise KernelFault(f"{self.name}: invalid launch shape {grid} x {block}")
        values = [
            np.array(np.uint64(a._values.ctypes.data) if isinstance(a, ndarray) else a)
            for a in args
        ]
        if [v.itemsize * (-1 if v.dtype.kind == "f" else 1) for v in values] != self._codes:
            raise KernelFault(f"{self.name}: the arguments do not match the parameters")
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        self._card.counts.update({"launches": 1, self.name: 1})
        failure = build.scheduler().launch(
            self._call, pointers, blocks_x, blocks_y, threads, shared_mem, *self._shared
        )
        if failure:
            raise KernelFault(f"{self.name}: {failure.decode()}")
        if not all(a._allocation.is_fenced() for a in args if isinstance(a, ndarray)):
            raise KernelFault(f"{self.name}: a write went outside its array")


class Card:
    def __init__(self, capability, capacity, edit):
        self.device = Device(self, capability)
        self.capacity = self.free = capacity
        self.peak = 0
        self.edit = edit
        self.counts = Counter()
        self.variants = set()

    def reserve(self, size):
        self.free -= size
        self.peak = max(self.peak, self.capacity - self.free)


class EmulatedCuPy:
    """Put one in `sys.modules["cupy"]`. `edit` rewrites kernel sources, to plant faults."""

    __version__ = "emulated"
    ndarray = ndarray

    def __init__(self, capability=90, capacity=2**32, edit=str):
        self._card = card = Card(capability, capacity, edit)
        self.cuda = SimpleNamespace(
            Device=lambda index: card.device,
            Stream=lambda non_blocking: card.device,  # copies and launches finish at once
            alloc_pinned_memory=bytearray,
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                getDeviceCount=lambda: 1, getDeviceProperties=lambda index: {"name": b"Emulator"}
            ),
        )

    def RawKernel(self, code, name, options=()):
        return RawKernel(self._card, code, name, options)

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)

    get_default_pinned_memory_pool = get_default_memory_pool

    def empty(self, shape, dtype):
        shape = shape if isinstance(shape, tuple) else (shape,)
        allocation = Allocation(self._card, math.prod(shape) * np.dtype(dtype).itemsize)
        return ndarray(allocation, allocation.bytes.view(dtype).reshape(shape))

    def asarray(self, a):
        if isinstance(a, ndarray):
            return a
        array = self.empty(np.shape(a), np.asarray(a).dtype)
        array.set(np.asarray(a))
        return array

    def ascontiguousarray(self, a):
        if a.flags.c_contiguous:
            return a
        copy = self.empty(a.shape, a.dtype)
        copy._values[...] = a._values
        return copy
