"""One GPU, through CuPy: memory, copies, and the one place where kernels are launched."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpukm.backends.cuda import records, sources, tuned
from gpukm.backends.cuda.compiler import Compiler, Variant
from gpukm.backends.cuda.plan import Limits
from gpukm.errors import DeviceMemoryError

Launch = Callable[[], None]
Shape = int | tuple[int, ...]

UPLOAD_BYTES = 2**26
KEPT_BYTES = 2**30
NULL = np.uint64(0)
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
    def active(self) -> Iterator[None]:
        """The span of one call: the GPU is current, and idle at both ends."""
        if getattr(self._thread, "is_active", False):  # waiting again would stall streamed copies
            yield
            return
        with self.current():
            self.cupy.cuda.runtime.deviceSynchronize()  # the caller's arrays may be on any stream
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
            self.cupy.cuda.runtime.deviceSynchronize()
            pool = self.cupy.get_default_memory_pool()
            if pool.free_bytes() > KEPT_BYTES:  # torch and others cannot use CuPy's idle memory
                pool.free_all_blocks()
            if "_copy_stream" in self.__dict__:
                self.cupy.get_default_pinned_memory_pool().free_all_blocks()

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

    def download(self, array: Any) -> np.ndarray:
        """A host copy, once the work queued before it is done."""
        with self.current():
            return array.get()

    def upload(self, host: Any, dtype: Any = None) -> Any:
        """A device copy. Other layouts and types are converted a piece at a time."""
        host = np.asarray(host)
        array = self.empty(host.shape, dtype or host.dtype.newbyteorder("="))
        if array.size:
            step = max(1, UPLOAD_BYTES * len(host) // array.nbytes)
            for start in range(0, len(host), step):
                piece = slice(start, start + step)
                array[piece].set(np.ascontiguousarray(host[piece], array.dtype))
        return array

    @cached_property
    def _copy_stream(self) -> Any:
        return self.cupy.cuda.Stream(non_blocking=True)

    def upload_beside(
        self, shape: tuple[int, int], dtype: np.dtype, fill: Callable[[np.ndarray], Any]
    ) -> Any:
        """Upload from pinned memory on a stream of its own, so that running kernels carry on.

        The array comes from that stream's part of CuPy's pool, where no queued kernel's memory is.
        The caller must wait for its kernels before dropping it.
        """
        with self.current(), self._copy_stream as stream:
            count = math.prod(shape)
            pinned = self.cupy.cuda.alloc_pinned_memory(count * dtype.itemsize)
            host = np.frombuffer(pinned, dtype, count).reshape(shape)
            fill(host)
            array = self.empty(shape, dtype)
            array.set(host)
            stream.synchronize()
        return array

    def bind(
        self,
        kernel: str,
        defines: sources.Defines,
        blocks: Shape,
        threads: int,
        shared_bytes: int = 0,
        /,
        **arguments: Any,
    ) -> Launch:
        """Check the arguments against the kernel's signature, which CuPy does not, once.

        The kernel compiles in the background until it is launched.
        """
        variant = self.prepare(kernel, defines)
        parameters = variant.parameters
        if arguments.keys() != {parameter.name for parameter in parameters}:
            raise TypeError(f"{kernel} takes {[p.name for p in parameters]}, not {list(arguments)}")
        values = tuple(self._checked(kernel, p, arguments[p.name]) for p in parameters)
        grid = blocks if isinstance(blocks, tuple) else (blocks,)
        return partial(variant.launch, grid, (threads,), values, shared_mem=shared_bytes)

    def prepare(self, kernel: str, defines: sources.Defines) -> Variant:
        """Start compiling a kernel that will be needed."""
        return self._compiler.variant(kernel, defines)

    def spread_over(
        self, kernel: str, defines: sources.Defines, count: int, threads: int, /, **arguments: Any
    ) -> Launch:
        """As `bind`, with enough blocks for `count` threads."""
        return self.bind(kernel, defines, max(1, -(-count // threads)), threads, **arguments)

    def _checked(self, kernel: str, parameter: sources.Parameter, value: Any) -> Any:
        if not parameter.is_pointer:
            return parameter.dtype.type(value if parameter.dtype.kind == "f" else value.__index__())
        if value is None:
            return NULL
        is_array = isinstance(value, self.cupy.ndarray)
        if not (is_array and value.dtype == parameter.dtype and value.flags.c_contiguous):
            raise TypeError(
                f"{kernel}: {parameter.name} must be contiguous device {parameter.dtype}"
            )
        return value


def run(launches: list[Launch]) -> None:
    for launch in launches:
        launch()
