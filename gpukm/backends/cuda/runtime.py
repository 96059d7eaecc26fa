"""One GPU, through CuPy: memory, copies, and the one place where kernels are launched."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpukm.backends.cuda import sources
from gpukm.backends.cuda.plan import Limits
from gpukm.errors import DeviceMemoryError

Launch = Callable[[], None]
Shape = int | tuple[int, ...]

UPLOAD_BYTES = 2**26
KEPT_BYTES = 2**30
NULL = np.uint64(0)


class Runtime:
    def __init__(self, cupy: Any, index: int) -> None:
        self.cupy, self.index = cupy, index
        attributes = cupy.cuda.Device(index).attributes
        self.limits = Limits(
            capability=int(cupy.cuda.Device(index).compute_capability),
            processors=attributes["MultiProcessorCount"],
            shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
        )
        self._thread = threading.local()
        self._kernels: dict[tuple[str, tuple[str, ...]], tuple[Any, list[sources.Parameter]]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        if getattr(self._thread, "is_active", False):  # waiting again would stall streamed copies
            yield
            return
        with self.cupy.cuda.Device(self.index) as device:
            device.synchronize()  # the caller's arrays may be in use on any stream
            self._thread.is_active = True
            try:
                yield
            except self.cupy.cuda.memory.OutOfMemoryError as error:
                raise DeviceMemoryError(f"cuda:{self.index}: {error}") from error
            finally:
                self._thread.is_active = False
            device.synchronize()
            pool = self.cupy.get_default_memory_pool()
            if pool.free_bytes() > KEPT_BYTES:  # torch and others cannot use CuPy's idle memory
                pool.free_all_blocks()
            if "_copy_stream" in self.__dict__:
                self.cupy.get_default_pinned_memory_pool().free_all_blocks()

    def free_bytes(self) -> int:
        pooled = self.cupy.get_default_memory_pool().free_bytes()
        return self.cupy.cuda.Device(self.index).mem_info[0] + pooled

    def empty(self, shape: Shape, dtype: Any = np.float64) -> Any:
        try:
            return self.cupy.empty(shape, dtype)
        except self.cupy.cuda.memory.OutOfMemoryError as error:
            sizes = shape if isinstance(shape, tuple) else (shape,)
            needed = math.prod(sizes) * np.dtype(dtype).itemsize
            raise DeviceMemoryError(
                f"cuda:{self.index} has {self.free_bytes() / 1e6:,.1f} MB free, but an array of "
                f"{' x '.join(f'{size:,}' for size in sizes)} {np.dtype(dtype)} values needs "
                f"{needed / 1e6:,.1f} MB. Free what other libraries cache (such as with "
                "torch.cuda.empty_cache()), or set a lower memory_limit or device='cpu'."
            ) from error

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
        with self.cupy.cuda.Device(self.index), self._copy_stream as stream:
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
        """Check the arguments against the kernel's signature, which CuPy does not, once."""
        function, parameters = self._compiled(kernel, defines)
        if arguments.keys() != {parameter.name for parameter in parameters}:
            raise TypeError(f"{kernel} takes {[p.name for p in parameters]}, not {list(arguments)}")
        values = tuple(self._checked(kernel, p, arguments[p.name]) for p in parameters)
        if shared_bytes and shared_bytes > function.max_dynamic_shared_size_bytes:
            function.max_dynamic_shared_size_bytes = (
                self.limits.shared_bytes - function.shared_size_bytes
            )
        grid = blocks if isinstance(blocks, tuple) else (blocks,)
        return partial(function, grid, (threads,), values, shared_mem=shared_bytes)

    def spread_over(
        self, kernel: str, defines: sources.Defines, count: int, threads: int, /, **arguments: Any
    ) -> Launch:
        """As `bind`, with enough blocks for `count` threads."""
        return self.bind(kernel, defines, max(1, -(-count // threads)), threads, **arguments)

    def _compiled(
        self, kernel: str, defines: sources.Defines
    ) -> tuple[Any, list[sources.Parameter]]:
        key = kernel, sources.options(defines)
        if key not in self._kernels:
            code = sources.whole_source(sources.kernels()[kernel][0])
            function = self.cupy.RawKernel(code, kernel, options=key[1])
            self._kernels[key] = function, sources.signature(kernel, defines)
        return self._kernels[key]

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
