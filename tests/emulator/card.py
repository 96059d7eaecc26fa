"""Emulated cards behind CUDA's runtime and driver calls, which keep their names here.

Copies and launches finish at once, whatever their stream.
"""

import ctypes
import itertools
import os
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.emulator import assembler
from tests.emulator.assembler import Extent, KernelFault

# The most shared memory that a block may ask for, by compute capability.
CARDS = {75: 65536, 80: 166912, 89: 101376, 90: 232448, 120: 101376}
DEFAULT_SHARED = 48 * 1024
ALIGNMENT = 512
POISON = 0xFF

# cudaError_t
INVALID_VALUE = 1
OUT_OF_MEMORY = 2
NOT_INITIALIZED = 3
NO_DEVICE = 100
INVALID_DEVICE = 101
CAPTURE_UNSUPPORTED = 900
# cudaDeviceAttr
PROCESSORS = 16
L2_BYTES = 38
MAJOR = 75
MINOR = 76
MOST_SHARED = 97
# CUfunction_attribute
MOST_THREADS = 0
STATIC_SHARED = 1
DYNAMIC_SHARED = 8

# CuPy keeps handles and pinned memory from one test to the next, so these outlive any card.
_handles = itertools.count(100)
_objects = {}
_memory = {}


@dataclass
class _Function:
    kernel: assembler.Kernel
    attributes: dict


def _handle(value):
    _objects[handle := next(_handles)] = value
    return handle


def _error(status):
    from cupy_backends.cuda.api.runtime import CUDARuntimeError

    return CUDARuntimeError(status)


def _allocate(size):
    block = np.empty(size + ALIGNMENT, np.uint8)
    _memory[address := block.ctypes.data + -block.ctypes.data % ALIGNMENT] = block
    return address


class _Thread(threading.local):
    device = 0
    has_context = False
    extents = None  # of the launch being made, if its arguments are known


class Card:
    """Two GPUs of one kind, or none, with what tests want to know of their use.

    `counts` has launches, in all and by kernel; waits; uploads; and bytes uploaded and downloaded.
    `contexts` has the GPUs that were given a context, which those in `full` refuse.
    """

    def __init__(self, capability=90, capacity=2**32, gpus=2, processors=1):
        self.capability = capability
        self.capacity = capacity
        self.gpus = gpus
        self.processors = processors
        self.counts = Counter()
        self.launched = set()
        self.contexts = set()
        self.full = set()
        self.peak = 0
        self.thread = _Thread()
        self._reserved = 0
        self._allocations = {}
        self._captures = {}
        self._process = os.getpid()

    @property
    def free(self):
        """What no array holds. Memory that idles in CuPy's pool counts as free."""
        import cupy

        return self.capacity - self._reserved - cupy.get_default_memory_pool().used_bytes()

    def reserve(self, size):
        """Take memory as another process would."""
        self._reserved += size

    def _context(self):
        if os.getpid() != self._process:
            raise _error(NOT_INITIALIZED)
        if self.thread.device in self.full:
            raise _error(OUT_OF_MEMORY)
        self.contexts.add(self.thread.device)
        self.thread.has_context = True

    _ensure_context = _context

    def _queue(self, stream, work):
        if stream in self._captures:
            self._captures[stream].append(work)
        else:
            work()

    def getDeviceCount(self):
        if os.getpid() != self._process or not self.gpus:
            raise _error(NOT_INITIALIZED if self.gpus else NO_DEVICE)
        return self.gpus

    def getDevice(self):
        return self.thread.device

    def setDevice(self, device):
        if device >= self.getDeviceCount():
            raise _error(INVALID_DEVICE)
        self.thread.device = device
        self._context()  # as it has done since CUDA 12

    def ctxGetCurrent(self):
        return self.thread.has_context * (self.thread.device + 1)

    def getDeviceProperties(self, device):
        return {"name": b"Emulator", "uuid": bytes([device] * 16)}

    def deviceGetAttribute(self, attribute, device):
        major, minor = divmod(self.capability, 10)
        known = {MAJOR: major, MINOR: minor, MOST_SHARED: CARDS[self.capability]}
        return (known | {PROCESSORS: self.processors, L2_BYTES: 50 * 2**20}).get(attribute, 0)

    def driverGetVersion(self):
        return 13000

    runtimeGetVersion = driverGetVersion

    def memGetInfo(self):
        self._context()
        return self.capacity - self._reserved - sum(self._allocations.values()), self.capacity

    def malloc(self, size):
        if size > self.memGetInfo()[0]:
            raise _error(OUT_OF_MEMORY)
        self._allocations[address := _allocate(size)] = size
        return address

    def hostAlloc(self, size, flags):
        self._context()
        self.counts.update(pinned=size)
        return _allocate(size)

    def freeHost(self, address):
        self._allocations.pop(address, None)
        del _memory[address]

    def pointerGetMemoryType(self, address):
        return 2 if self._is_on_device(address) else int(address in _memory)

    def pointerGetAttributes(self, address):
        from cupy_backends.cuda.api.runtime import PointerAttributes

        kind = self.pointerGetMemoryType(address)
        return PointerAttributes(self.thread.device, address, address * (kind != 2), kind)

    def _is_on_device(self, address):
        return any(0 <= address - start < size for start, size in list(self._allocations.items()))

    def memcpyAsync(self, target, source, size, kind, stream):
        self._context()
        if not self._is_on_device(source):
            self.counts.update(uploads=1, uploaded=size)
        elif not self._is_on_device(target):
            self.counts.update(downloaded=size)
        self._queue(stream, lambda: ctypes.memmove(target, source, size))

    def memcpy(self, target, source, size, kind):
        self.memcpyAsync(target, source, size, kind, 0)
        self.counts.update(waits=not self._is_on_device(target))

    def memsetAsync(self, target, value, size, stream=0):
        self._queue(stream, lambda: ctypes.memset(target, value, size))

    memset = memsetAsync

    def streamSynchronize(self, stream=0):
        self._context()
        if self._captures and stream in (0, *self._captures):
            raise _error(CAPTURE_UNSUPPORTED)
        self.counts.update(waits=1)

    deviceSynchronize = eventSynchronize = streamSynchronize

    def streamCreate(self, *options):
        self._context()
        return next(_handles)

    streamCreateWithFlags = streamCreateWithPriority = streamCreate
    eventCreate = eventCreateWithFlags = streamCreate

    def streamQuery(self, *arguments):
        return 0

    eventQuery = eventRecord = streamWaitEvent = cuCtxRecordEvent = streamQuery
    streamDestroy = eventDestroy = moduleUnload = graphDestroy = graphExecDestroy = streamQuery

    def streamBeginCapture(self, stream, *options):
        if not stream:
            raise _error(CAPTURE_UNSUPPORTED)
        self._captures[stream] = []

    def streamIsCapturing(self, stream):
        return stream in self._captures

    def streamEndCapture(self, stream):
        return _handle(self._captures.pop(stream))

    def graphInstantiate(self, graph):
        return graph

    def graphLaunch(self, graph, stream):
        self.counts.update(graphs=1)
        for work in _objects[graph]:
            self._queue(stream, work)

    def moduleLoadData(self, ptx):
        self._context()
        return _handle(ptx.decode())

    def moduleLoad(self, path):
        return self.moduleLoadData(Path(path).read_bytes().rstrip(b"\0"))

    def moduleGetFunction(self, module, name):
        kernel = assembler.kernel(_objects[module], name)
        attributes = {MOST_THREADS: kernel.most_threads, STATIC_SHARED: kernel.static_shared_bytes}
        attributes[DYNAMIC_SHARED] = DEFAULT_SHARED - kernel.static_shared_bytes
        return _handle(_Function(kernel, attributes))

    def funcGetAttribute(self, attribute, function):
        return _objects[function].attributes.get(attribute, 0)

    def funcSetAttribute(self, function, attribute, value):
        attributes = _objects[function].attributes
        if (
            attribute == DYNAMIC_SHARED
            and value + attributes[STATIC_SHARED] > CARDS[self.capability]
        ):
            raise _error(INVALID_VALUE)
        attributes[attribute] = value

    def launchKernel(self, function, x, y, z, threads, high, deep, shared, stream, pointers, extra):
        self._context()
        kernel, attributes = _objects[function].kernel, _objects[function].attributes
        is_grid = 0 < x < 2**31 and 0 < y < 2**16 and 0 < z < 2**16
        if not (is_grid and 0 < threads <= kernel.most_threads and high == deep == 1):
            raise KernelFault(f"{kernel.name}: invalid launch shape {x, y, z} x {threads}")
        if shared > attributes[DYNAMIC_SHARED]:
            raise KernelFault(f"{kernel.name}: too much shared memory")
        extents, self.thread.extents = self.thread.extents, None
        if extents is None:  # one of CuPy's own kernels
            extents = [Extent(at, at + size, 0, True) for at, size in self._allocations.items()]
        parameters = kernel.read_parameters(pointers)

        def run():
            self.counts.update({"launches": 1, kernel.name: 1})
            self.launched.add(kernel.name)
            kernel.run((x, y, z), threads, shared, parameters, extents, self.capability)

        self._queue(stream, run)
