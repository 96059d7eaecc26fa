"""A stand-in for CuPy on an H100 that runs no kernel, and a meter of what is asked of it.

Arrays are NumPy's, and their memory is only touched where a stub writes. The meter's clock stops
inside every launch, copy and allocation, so it shows the time of gpukm's own Python and NumPy.
"""

import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bench.dry_run.stubs import STUBS
from gpukm.backends.cuda import check, libcuda, probe, runtime, sources
from gpukm.backends.cuda.launch import NULL

MEMORY = 80 * 10**9
NVRTC_VERSION = 0, 0
H100 = {
    runtime.MAJOR: 9,
    runtime.MINOR: 0,
    runtime.PROCESSORS: 132,
    runtime.MOST_SHARED: 232448,
    runtime.L2_BYTES: 50 * 2**20,
}


class Launched(NamedTuple):
    kernel: str
    grid: tuple[int, ...]
    threads: int
    bytes: int  # of the arrays that it is given, which is the most that it must move


class Meter:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.counts: Counter[str] = Counter()
        self.launches: list[Launched] = []
        self.arrays: list[np.ndarray] = []
        self.rng = np.random.default_rng(0)
        self.notes: dict[str, Any] = {}  # what one stub leaves for another
        self.captured: list[Callable[[], None]] | None = None
        self.started = time.thread_time()

    @property
    def host_seconds(self) -> float:
        return time.thread_time() - self.started


METER = Meter()


def untimed(call: Callable[..., Any]) -> Callable[..., Any]:
    main = threading.get_ident()  # the meter follows no other thread

    @wraps(call)
    def stopped(*arguments: Any, **options: Any) -> Any:
        before = time.thread_time()
        result = call(*arguments, **options)
        if threading.get_ident() == main:
            METER.started += time.thread_time() - before
        return result

    return stopped


def _wait(*ignored: Any) -> None:
    METER.counts["waits"] += 1


def _nothing(*ignored: Any, **options: Any) -> None:
    pass


class Context:
    """Serves as a device, a stream and an event."""

    id = ptr = 0
    synchronize = _wait
    record = wait_event = __init__ = __exit__ = _nothing

    def __enter__(self) -> "Context":
        return self

    def begin_capture(self) -> None:
        METER.captured = []

    def end_capture(self) -> SimpleNamespace:
        queued, METER.captured = METER.captured or [], None

        @untimed
        def launch() -> None:
            METER.counts["graphs"] += 1
            for work in queued:
                work()

        return SimpleNamespace(launch=launch)


class Array:
    device = Context()
    ptr = 0

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.dtype, self.flags = values, values.dtype, values.flags
        self.shape, self.size, self.nbytes = values.shape, values.size, values.nbytes

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def data(self) -> "Array":
        return self

    @untimed
    def memset_async(self, byte: int, size: int) -> None:
        if size < 2**20:  # larger ones are not read back, and would only take memory
            self.values[...] = byte

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "Array":
        return Array(self.values[index])

    def view(self, dtype: Any) -> "Array":
        return Array(self.values.view(dtype))

    def reshape(self, *shape: Any) -> "Array":
        return Array(self.values.reshape(*shape))

    @untimed
    def get(self, out: Any = None, blocking: bool = True) -> np.ndarray:
        METER.counts.update(waits=int(blocking), bytes_to_host=self.nbytes)
        out = np.empty(self.shape, self.dtype) if out is None else out
        out[...] = self.values
        return out

    @untimed
    def set(self, host: np.ndarray, stream: Any = None) -> None:
        METER.counts.update(uploads=1, bytes_to_device=self.nbytes)
        self.values[...] = host


@untimed
def empty(shape: Any, dtype: Any) -> Array:
    """Large arrays are kept mapped, since CuPy's pool too would not hand their memory back."""
    array = Array(np.zeros(shape, dtype))
    if array.nbytes >= 2**16:
        METER.arrays.append(array.values)
    return array


def asarray(values: Any) -> Array:
    if isinstance(values, Array):
        return values
    array = empty(values.shape, values.dtype)
    array.set(values)
    return array


class Kernel:
    shared_size_bytes = 0
    compile = _nothing

    def __init__(self, code: str, name: str, options: tuple[str, ...]) -> None:
        self.code, self.name, self.options = code, name, options
        self.names = [own.split()[-1] for own in sources.kernels()[name][1]]

    @untimed
    def __call__(self, grid: tuple, block: tuple, values: tuple, shared_mem: int) -> None:
        def work() -> None:
            size = sum(value.nbytes for value in values if isinstance(value, Array))
            METER.launches.append(Launched(self.name, grid, math.prod(block), size))
            if stub := STUBS.get(self.name):
                arguments = dict(zip(self.names, map(_plain, values), strict=True))
                stub(SimpleNamespace(**arguments, grid=grid, code=self.code, meter=METER))

        if METER.captured is None:
            work()
        else:
            METER.captured.append(work)


def _plain(value: Any) -> Any:
    if isinstance(value, Array):
        return value.values
    return None if value is NULL else value.item()


def _module() -> SimpleNamespace:
    pool = SimpleNamespace(free_bytes=int, used_bytes=int, get_limit=int, free_all_blocks=_nothing)
    calls = SimpleNamespace(
        getDeviceProperties=lambda index: {"name": b"Dry run", "uuid": bytes(16)},
        deviceGetAttribute=lambda attribute, index: H100[attribute],
        memGetInfo=lambda: (MEMORY, MEMORY),
        driverGetVersion=int,
        getDevice=int,
        setDevice=_nothing,
        deviceSynchronize=_wait,
        CUDARuntimeError=MemoryError,
    )
    cuda = SimpleNamespace(
        runtime=calls,
        driver=SimpleNamespace(CUDADriverError=MemoryError, ctxGetCurrent=int),
        memory=SimpleNamespace(OutOfMemoryError=MemoryError),
        nvrtc=SimpleNamespace(getVersion=lambda: NVRTC_VERSION),
        Stream=Context,
        Event=Context,
        get_current_stream=Context,
        alloc_pinned_memory=untimed(bytearray),
    )
    return SimpleNamespace(
        __version__="stand-in",
        cuda=cuda,
        ndarray=Array,
        RawKernel=Kernel,
        empty=empty,
        asarray=asarray,
        ascontiguousarray=asarray,
        get_default_memory_pool=lambda: pool,
        get_default_pinned_memory_pool=lambda: pool,
    )


@contextmanager
def inserted() -> Iterator[Any]:
    """Make the stand-in the process's CuPy and only card, which has passed its checks."""
    from unittest.mock import patch

    cupy: Any = _module()
    earlier = sys.modules.get("cupy")
    card = probe.Probe(runtime.Runtime(cupy, 0), "A dry run.")
    sys.modules["cupy"] = cupy
    try:
        with (
            patch.dict(probe.FINDINGS, {0: card}, clear=True),
            patch.object(check, "verdict", lambda *ignored: check.PASSED),
            patch.object(libcuda, "context_recorder", lambda: lambda context, event: 0),
        ):
            yield cupy
    finally:
        del sys.modules["cupy"]
        sys.modules.update({"cupy": earlier} if earlier else {})
