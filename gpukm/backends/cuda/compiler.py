"""Compiles variants of kernels on a pool of threads, since NVRTC works without the GIL."""

import os
import threading
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gpukm.backends.cuda import sources
from gpukm.errors import DeviceError

MOST_THREADS = 8
CACHE_ADVICE = "Set CUPY_CACHE_DIR to a folder that can be written."


class Variant:
    """A kernel with one set of defines."""

    def __init__(self, parameters: list[sources.Parameter], compiled: Future) -> None:
        self.parameters = parameters
        self.compiled = compiled

    def launch(self, *arguments: Any, shared_mem: int) -> None:
        self.compiled.result()(*arguments, shared_mem=shared_mem)


class Compiler:
    def __init__(self, cupy: Any, index: int, shared_bytes: int) -> None:
        self._cupy = cupy
        self._index = index
        self._shared_bytes = shared_bytes
        self._variants: dict[tuple, Variant] = {}
        self._locks: dict[tuple, threading.Lock] = defaultdict(threading.Lock)
        self._pool = ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1), "gpukm-nvrtc")

    def variant(self, kernel: str, defines: sources.Defines) -> Variant:
        key = kernel, *defines.items()
        found = self._variants.get(key)
        # A failure may pass, as when the card had no room for the code.
        if found is None or (found.compiled.done() and found.compiled.exception()):
            file = sources.kernels()[kernel][0]
            options = sources.options(file, defines)
            job = sources.whole_source(file), kernel, options, self._locks[file, options]
            compiled = self._pool.submit(self._compile, *job)
            found = self._variants[key] = Variant(sources.signature(kernel, defines), compiled)
        return found

    def _compile(self, code: str, kernel: str, options: tuple[str, ...], lock: Any) -> Any:
        self._cupy.cuda.runtime.setDevice(self._index)
        function = self._cupy.RawKernel(code, kernel, options=options)
        with lock:  # a file's other kernels then find it in CuPy's cache
            try:
                function.compile()
            except OSError as error:
                if error.filename is None:
                    raise
                cause = f"compiled kernels cannot be saved ({error.filename}: {error.strerror})"
                raise DeviceError(f"{cause}. {CACHE_ADVICE}") from error
        function.max_dynamic_shared_size_bytes = self._shared_bytes - function.shared_size_bytes
        return function
