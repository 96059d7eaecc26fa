"""Compiles variants of kernels on a pool of threads, since NVRTC works without the GIL."""

import hashlib
import os
import threading
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpukm.backends.cuda import records, sources
from gpukm.errors import DeviceError

MOST_THREADS = 8
# wgmma needs sm_90a, and CuPy cannot be asked for that. The rest are what CuPy would add.
HOPPER_OPTIONS = ("-arch=sm_90a", "-ftz=true", "--device-as-default-execution-space")


def cache_advice(setting: str) -> str:
    return f"Set {setting} to a folder that can be written."


class Variant:
    """A kernel with one set of defines."""

    def __init__(self, kernel: str, parameters: list[sources.Parameter], compiled: Future) -> None:
        self.kernel = kernel
        self.compiled = compiled
        self.function: Any = (
            None  # set once it has compiled, which saves a launch the future's lock
        )
        # By name, each parameter's index, its type, and what makes one unless it is a pointer.
        self.slots = {
            own.name: (index, own.dtype, None if own.is_pointer else own.dtype.type)
            for index, own in enumerate(parameters)
        }
        compiled.add_done_callback(self._keep)

    def _keep(self, compiled: Future) -> None:
        if not compiled.exception():
            self.function = compiled.result()


class Compiler:
    def __init__(self, cupy: Any, index: int, shared_bytes: int) -> None:
        self._cupy = cupy
        self._index = index
        self._shared_bytes = shared_bytes
        self._variants: dict[tuple, Variant] = {}
        self._locks: dict[tuple, threading.Lock] = defaultdict(threading.Lock)
        self._pool = ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1), "gpukm-nvrtc")

    @property
    def is_idle(self) -> bool:
        return all(variant.compiled.done() for variant in list(self._variants.values()))

    def variant(self, kernel: str, defines: sources.Defines) -> Variant:
        key = kernel, *defines.items()
        found = self._variants.get(key)
        if found and found.function:
            return found
        # A failure may pass, as when the card had no room for the code.
        if found is None or (found.compiled.done() and found.compiled.exception()):
            file = sources.kernels()[kernel][0]
            options = sources.options(file, defines)
            job = sources.whole_source(file), kernel, options, self._locks[file, options]
            compiled = self._pool.submit(self._compile, *job)
            found = self._variants[key] = Variant(
                kernel, sources.signature(kernel, defines), compiled
            )
        return found

    def _compile(self, code: str, kernel: str, options: tuple[str, ...], lock: Any) -> Any:
        self._cupy.cuda.runtime.setDevice(self._index)
        with lock:  # a file's other kernels then find it in the cache
            try:
                if "-DWGMMA=1" in options:
                    path = self._for_hopper(code, options)
                    function = self._cupy.RawModule(path=str(path)).get_function(kernel)
                else:
                    function = self._cupy.RawKernel(code, kernel, options=options)
                function.compile()
            except OSError as error:
                if error.filename is None:
                    raise
                cause = f"compiled kernels cannot be saved ({error.filename}: {error.strerror})"
                setting = "GPUKM_CACHE_DIR" if "-DWGMMA=1" in options else "CUPY_CACHE_DIR"
                raise DeviceError(f"{cause}. {cache_advice(setting)}") from error
        function.max_dynamic_shared_size_bytes = self._shared_bytes - function.shared_size_bytes
        return function

    def _for_hopper(self, code: str, options: tuple[str, ...]) -> Path:
        """The compiled file, which is PTX if CuPy has been told to use that."""
        nvrtc = self._cupy.cuda.nvrtc
        is_ptx = os.environ.get("CUPY_COMPILE_WITH_PTX") == "1"
        digest = hashlib.sha256(repr((code, options, nvrtc.getVersion())).encode()).hexdigest()
        path = records.folder() / "kernels" / f"{digest[:32]}.{'ptx' if is_ptx else 'cubin'}"
        if not path.exists():
            program = nvrtc.createProgram(code, "wgmma.cu", [], [])
            try:
                nvrtc.compileProgram(program, [*options, *HOPPER_OPTIONS])
                compiled = nvrtc.getPTX(program) if is_ptx else nvrtc.getCUBIN(program)
            finally:
                nvrtc.destroyProgram(program)
            records.write_whole(path, compiled + b"\0")  # CuPy leaves off NVRTC's last byte
        return path
