"""One GPU, through CuPy: memory, copies, and the one place where kernels are launched."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from gpukm.backends.cuda import libcuda, records, sources, tuned
from gpukm.backends.cuda.compiler import Compiler, Variant
from gpukm.backends.cuda.launch import Bound, as_graph
from gpukm.backends.cuda.plan import Limits
from gpukm.backends.cuda.transfers import Fill, Uploader
from gpukm.errors import DeviceMemoryError

Launch = Callable[[], None]
Shape = int | tuple[int, ...]

UPLOAD_BYTES = 2**26
# From here, the threads and pinned buffers of an `Uploader` beat one plain copy.
THREADED_BYTES = 2**25
# After a call, CuPy's pool keeps its idle memory for the next: this much, or this share of what is
# free. Beyond that all is given back, since torch and others cannot use it.
KEPT_BYTES, KEPT_SHARE = 2**30, 1 / 8
OWN_THREADS = "gpukm-nvrtc", "gpukm-upload"
OUT_OF_MEMORY = 2  # the runtime's code, and the driver's
# cudaDeviceAttr
PROCESSORS = 16
L2_BYTES = 38
MAJOR = 75
MINOR = 76
MOST_SHARED = 97
MEMORY_ADVICE = (
    "Free what other libraries cache (such as with torch.cuda.empty_cache()), "
    "or set a lower memory_limit or device='cpu'."
)


class Runtime:
    def __init__(self, cupy: Any, index: int) -> None:
        self.cupy = cupy
        self.index = index
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.identity = records.Identity(
            card=properties["name"].decode(),
            uuid=bytes(properties["uuid"])[:16].hex(),
            driver=cupy.cuda.runtime.driverGetVersion(),
            nvrtc="{}.{}".format(*cupy.cuda.nvrtc.getVersion()),
            cupy=cupy.__version__,
            kernels=sources.digest(),
        )
        self.timings = tuned.parse(records.read(self.identity, "tuning"))

        def attribute(number: int) -> int:
            return cupy.cuda.runtime.deviceGetAttribute(number, index)

        self.limits = Limits(
            capability=10 * attribute(MAJOR) + attribute(MINOR),
            processors=attribute(PROCESSORS),
            shared_bytes=attribute(MOST_SHARED),
            l2_bytes=attribute(L2_BYTES),
        )
        self._thread = threading.local()
        self._compiler = Compiler(cupy, index, self.limits.shared_bytes)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the thread's GPU.

        Selecting a GPU gives it a context, which takes memory and fails if it is full. So, unlike
        CuPy's `Device`, this goes back to the previous GPU only if the thread was using it.
        """
        cuda = self.cupy.cuda
        previous = cuda.runtime.getDevice()
        was_in_use = previous != self.index and cuda.driver.ctxGetCurrent()
        cuda.runtime.setDevice(self.index)
        try:
            yield
        finally:
            if was_in_use:
                cuda.runtime.setDevice(previous)

    @contextmanager
    def active(self, takes_device_arrays: bool = True) -> Iterator[None]:
        """The span of one call: the GPU is current, and its work is done at the end."""
        if getattr(self._thread, "is_active", False):  # waiting again would stall streamed copies
            yield
            return
        with self.current():
            if takes_device_arrays:  # the caller may be writing them on any stream
                self.follow_every_stream()
            self._thread.is_idle = False
            self._thread.is_active = True
            try:
                with ExitStack() as self._thread.exits:
                    self._thread.entered = {}
                    yield
            except Exception as error:
                if not self.is_out_of_memory(error):
                    raise
                raise DeviceMemoryError(f"cuda:{self.index}: {error}. {MEMORY_ADVICE}") from error
            finally:
                self._thread.is_active = False
                self._thread.entered = {}
            self.wait()
            pool = self.cupy.get_default_memory_pool()
            idle = pool.free_bytes()
            if idle > KEPT_BYTES and idle > KEPT_SHARE * self.cupy.cuda.runtime.memGetInfo()[0]:
                pool.free_all_blocks()

    def follow_every_stream(self) -> None:
        """Put the current stream behind all that the GPU has queued, if possible with no wait."""
        cuda, record = self.cupy.cuda, libcuda.context_recorder()
        queued = cuda.Event(disable_timing=True)
        if record and record(cuda.driver.ctxGetCurrent(), queued.ptr) == 0:
            cuda.get_current_stream().wait_event(queued)
        else:
            cuda.runtime.deviceSynchronize()

    def wait(self) -> None:
        """Until this thread's queued work is done, unless a download has just shown that."""
        if not getattr(self._thread, "is_idle", False):
            self.cupy.cuda.get_current_stream().synchronize()
            self._thread.is_idle = True

    def during_call(self, context: Callable[["Runtime"], AbstractContextManager]) -> Any:
        """The value of `context(self)`, which is entered once in a call and left at its end."""
        if context not in self._thread.entered:
            self._thread.entered[context] = self._thread.exits.enter_context(context(self))
        return self._thread.entered[context]

    def distrust_tensor_cores(self) -> None:
        self.limits = self.limits._replace(trusts_tensor_cores=False)

    def is_out_of_memory(self, error: Exception) -> bool:
        """CuPy's pool has an error of its own; with no pool it is CUDA's, and RMM's is C++'s."""
        cuda = self.cupy.cuda
        if isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
            return error.status == OUT_OF_MEMORY
        is_bad_alloc = isinstance(error, MemoryError) and "bad_alloc" in str(error)
        return is_bad_alloc or isinstance(error, cuda.memory.OutOfMemoryError)

    def free_bytes(self) -> int:
        """What can be allocated, within the limit of CuPy's pool if it has one."""
        with self.current():
            pool = self.cupy.get_default_memory_pool()
            free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            limit = pool.get_limit()
            return max(0, min(free, limit - pool.used_bytes())) if limit else free

    def empty(self, shape: Shape, dtype: Any = np.float64) -> Any:
        try:
            return self.cupy.empty(shape, dtype)
        except Exception as error:
            if not (isinstance(error, MemoryError) or self.is_out_of_memory(error)):
                raise
            sizes = shape if isinstance(shape, tuple) else (shape,)
            needed = math.prod(sizes) * np.dtype(dtype).itemsize
            raise DeviceMemoryError(
                f"cuda:{self.index} has {self.free_bytes() / 1e6:,.1f} MB free, but an array of "
                f"{' x '.join(f'{size:,}' for size in sizes)} {np.dtype(dtype)} values needs "
                f"{needed / 1e6:,.1f} MB. {MEMORY_ADVICE}"
            ) from error

    def clear(self, array: Any) -> Any:
        """`array`, once zeros are queued for it."""
        self._thread.is_idle = False
        array.data.memset_async(0, array.nbytes)
        return array

    def zeros(self, shape: Shape, dtype: Any = np.float64) -> Any:
        return self.clear(self.empty(shape, dtype))

    def download(self, array: Any) -> np.ndarray:
        """A host copy, once the work queued before it is done."""
        if not getattr(self._thread, "is_active", False):
            with self.current():
                return array.get()
        host = array.get()
        self._thread.is_idle = host.size > 0
        return host

    def download_all(self, arrays: list[Any]) -> list[np.ndarray]:
        """Host copies, with one wait. The last array must not be empty."""
        hosts = [own.get(out=np.empty(own.shape, own.dtype), blocking=False) for own in arrays[:-1]]
        return [*hosts, self.download(arrays[-1])]

    def upload(self, host: Any, dtype: Any = None) -> Any:
        """A device copy. Large ones are converted to its layout and type a piece at a time."""
        host = np.asarray(host)
        array = self.empty(host.shape, dtype or host.dtype.newbyteorder("="))
        self._thread.is_idle = False
        if array.nbytes >= THREADED_BYTES:
            self._upload_in_pieces(host, array)
        elif array.size:
            self.write(array, host)
        return array

    def write(self, array: Any, host: np.ndarray) -> Any:
        """`array`, once a copy into it is queued."""
        self._thread.is_idle = False
        array.set(np.ascontiguousarray(host, array.dtype))
        return array

    def _upload_in_pieces(self, host: np.ndarray, array: Any) -> None:
        if array.nbytes > THREADED_BYTES * len(host):  # no buffer should be as large as these rows
            for index, row in enumerate(host):
                self._upload_in_pieces(row, array[index])
            return

        def fill(out: np.ndarray, first: int) -> None:
            np.copyto(out, host[first : first + len(out)], "unsafe")

        freed = self.cupy.cuda.Event(disable_timing=True)  # queued kernels may still use its memory
        freed.record()
        self._uploader.fill(array, fill, freed)

    @cached_property
    def _uploader(self) -> Uploader:
        return Uploader(self.cupy, self.index)

    @cached_property
    def _copy_stream(self) -> Any:
        return self.cupy.cuda.Stream(non_blocking=True)

    def upload_beside(self, shape: tuple[int, int], dtype: np.dtype, fill: Fill) -> Any:
        """Upload without waiting for running kernels, or holding them up.

        The array comes from a part of CuPy's pool where no queued kernel's memory is. The caller
        must wait for its kernels before dropping it.
        """
        with self.current(), self._copy_stream:
            array = self.empty(shape, dtype)
            self._uploader.fill(array, fill)
        return array

    def graph(self, launches: list[Launch]) -> Launch | None:
        """One launch that replays these, which must all have run before.

        None if another thread might use the GPU meanwhile: a wait for the whole device would fail
        during the capture, and spoil it too.
        """
        own = threading.current_thread()
        others = (thread for thread in threading.enumerate() if thread is not own)
        if not (self._compiler.is_idle and all(t.name.startswith(OWN_THREADS) for t in others)):
            return None
        return as_graph(launches, self.cupy.cuda.Stream(non_blocking=True), self._thread)

    def bind(
        self,
        kernel: str,
        defines: sources.Defines,
        blocks: Shape,
        threads: int,
        shared_bytes: int = 0,
        /,
        **arguments: Any,
    ) -> Bound:
        """The kernel compiles in the background until it is launched."""
        shape = blocks if isinstance(blocks, tuple) else (blocks,), threads, shared_bytes
        variant = self._compiler.variant(kernel, defines)
        return Bound(variant, shape, arguments, self.cupy.ndarray, self._thread)

    def prepare(self, kernel: str, defines: sources.Defines) -> Variant:
        """Start compiling a kernel that will be needed."""
        return self._compiler.variant(kernel, defines)

    def spread_over(
        self, kernel: str, defines: sources.Defines, count: int, threads: int, /, **arguments: Any
    ) -> Bound:
        """As `bind`, with enough blocks for `count` threads."""
        return self.bind(kernel, defines, max(1, -(-count // threads)), threads, **arguments)


def run(launches: list[Launch]) -> None:
    for launch in launches:
        launch()
