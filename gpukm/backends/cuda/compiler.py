"""Compiles variants of kernels on a pool of threads, since NVRTC works without the GIL."""

import hashlib
import operator
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.backends.cuda import records, sources
from gpukm.errors import DeviceError

MOST_THREADS = 8
# wgmma needs sm_90a, and CuPy cannot be asked for that. The rest are what CuPy would add.
HOPPER_OPTIONS = ("-arch=sm_90a", "-ftz=true", "--device-as-default-execution-space")


def cache_advice(setting: str) -> str:
    return f"Set {setting} to a folder that can be written."


def options(nvrtc_version: tuple[int, int]) -> tuple[str, ...]:
    """`--minimal` leaves out declarations that no kernel uses, such as those of textures."""
    return ("-std=c++17", "--minimal") if nvrtc_version >= (12, 4) else ("-std=c++17",)


@cache
def _scalar_maker(dtype: np.dtype) -> Callable[[Any], Any]:
    """Integers are remembered, since most sizes recur and NumPy's scalars are slow to make."""
    if dtype.kind == "f":
        return dtype.type
    return lru_cache(1024, typed=True)(lambda value: dtype.type(operator.index(value)))


class Variant:
    """A kernel with one set of defines."""

    def __init__(
        self,
        kernel: str,
        parameters: list[sources.Parameter],
        compiled: Future,
        load: Callable[[], Any],
    ) -> None:
        """`compiled` is of its whole file, after which `load` has little to do."""
        self.kernel, self.compiled, self._load = kernel, compiled, load
        # By name, each parameter's index, its type, and what makes one unless it is a pointer.
        self.slots = {
            own.name: (index, own.dtype, None if own.is_pointer else _scalar_maker(own.dtype))
            for index, own in enumerate(parameters)
        }

    @cached_property
    def function(self) -> Any:
        self.compiled.result()
        return self._load()


def _has_failed(compiled: Future) -> bool:
    """A failure may pass, as when the card had no room for the code, so it is tried again."""
    return compiled.done() and compiled.exception() is not None


class Compiler:
    def __init__(self, cupy: Any, index: int, shared_bytes: int) -> None:
        self._cupy = cupy
        self._index = index
        self._shared_bytes = shared_bytes
        self._options = options(tuple(cupy.cuda.nvrtc.getVersion()))
        self._variants: dict[tuple, Variant] = {}
        self._files: dict[tuple[str, str], Future] = {}
        self._pool = ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1), "gpukm-nvrtc")

    @property
    def is_idle(self) -> bool:
        return all(compiled.done() for compiled in list(self._files.values()))

    def variant(self, kernel: str, defines: sources.Defines) -> Variant:
        key = kernel, *defines.items()
        found = self._variants.get(key)
        if found and ("function" in vars(found) or not _has_failed(found.compiled)):
            return found
        file = sources.kernels()[kernel][0]
        heading = sources.heading(file, defines)
        code = heading + sources.whole_source(file)
        load = partial(self._load, code, kernel, bool(defines.get("WGMMA")))
        compiled = self._files.get((file, heading))
        if compiled is None or _has_failed(compiled):
            compiled = self._files[file, heading] = self._pool.submit(self._in_pool, load)
        self._variants[key] = Variant(kernel, sources.signature(kernel, defines), compiled, load)
        return self._variants[key]

    def _in_pool(self, load: Callable[[], Any]) -> None:
        self._cupy.cuda.runtime.setDevice(self._index)
        load()

    def _load(self, code: str, kernel: str, is_for_hopper: bool) -> Any:
        """CuPy remembers the module, so only the first call for some `code` compiles it."""
        try:
            if is_for_hopper:
                path = self._for_hopper(code, self._options)
                function = self._cupy.RawModule(path=str(path)).get_function(kernel)
            else:
                function = self._cupy.RawKernel(code, kernel, options=self._options)
            function.compile()
        except OSError as error:
            if error.filename is None:
                raise
            cause = f"compiled kernels cannot be saved ({error.filename}: {error.strerror})"
            setting = "GPUKM_CACHE_DIR" if is_for_hopper else "CUPY_CACHE_DIR"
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
