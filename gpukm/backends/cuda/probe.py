"""Finds out whether a GPU really works and, if it does not, why and what to do."""

import ctypes
import os
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpukm.backends.cuda import libcuda
from gpukm.backends.cuda.compiler import cache_advice
from gpukm.backends.cuda.plan import WARP
from gpukm.backends.cuda.runtime import Runtime
from gpukm.errors import DeviceError, describe

OLDEST_CAPABILITY = 75  # the oldest that CUDA 13 compiles for
BUSY_CODES = ("MemoryAllocation", "OUT_OF_MEMORY", "DevicesUnavailable")

# What cuInit can return. CUDA's runtime uses the same numbers.
NOT_INITIALIZED = 3
NO_DEVICE = 100
FORK_ADVICE = (
    "CUDA does not work in a process forked from one that has used it. Start workers with "
    "multiprocessing's 'spawn' method."
)
DRIVER_ADVICE = {
    NOT_INITIALIZED: FORK_ADVICE,
    34: "The libcuda in use is the toolkit's stub: take its folder out of LD_LIBRARY_PATH.",
    802: "The system is not ready: on machines with NVSwitch, start nvidia-fabricmanager.",
    803: "Its library and its kernel module differ in version: reboot, or reinstall it.",
    804: "This GPU cannot use the cuda-compat package: remove that, or update the driver.",
}


class Driver(NamedTuple):
    gpus: int
    cuda_major: int
    status: int = 0  # of cuInit

    @property
    def is_broken(self) -> bool:
        return self.status not in (0, NO_DEVICE)


class Probe(NamedTuple):
    runtime: Runtime | None
    finding: str  # the card's description, or the cause and the remedy
    has_gpu: bool = True  # False only if the machine is known to have none


def driver() -> Driver | None:
    """What NVIDIA's driver reports, asked directly because CuPy may be the broken part."""
    try:
        library = libcuda.library()
    except OSError:
        return None
    gpus, version = ctypes.c_int(0), ctypes.c_int(0)
    library.cuDriverGetVersion(ctypes.byref(version))
    status = library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(gpus))
    return Driver(gpus.value, version.value // 1000, status)


FINDINGS: dict[int, Probe] = {}
_lock = threading.Lock()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    for index, found in FINDINGS.items():
        if found.runtime is not None:
            _inherited.append(found.runtime)
            FINDINGS[index] = Probe(None, f"cuda:{index} was in use before a fork. {FORK_ADVICE}")


_inherited: list[Runtime] = []  # kept, since freeing what they hold would call CUDA
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def probe(index: int) -> Probe:
    """Run a kernel on GPU `index` and check its answer: importing CuPy proves nothing."""
    with _lock:
        if index not in FINDINGS:
            try:
                FINDINGS[index] = _try_gpu(index)
            except _Busy:  # this may pass, so it is not remembered
                finding = f"cuda:{index} is full or held by another process; see nvidia-smi."
                return Probe(None, finding)
        return FINDINGS[index]


class _Busy(Exception):
    pass


def _try_gpu(index: int) -> Probe:
    if "cupy" not in sys.modules and not (driver() or Driver(0, 0)).gpus:
        return _failed("there is no GPU to use")  # importing CuPy to learn this takes a second
    try:
        cupy = import_module("cupy")
    except Exception as error:
        if isinstance(error, OSError) and error.filename and error.filename in _cache_folders():
            advice = cache_advice("CUPY_CACHE_DIR")
            return Probe(None, f"CuPy cannot make its cache ({describe(error)}). {advice}")
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        return _failed(
            "CuPy is not installed" if missing else f"CuPy fails to load ({_brief(error)})"
        )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        if getattr(error, "status", None) == NOT_INITIALIZED:
            return Probe(None, f"CUDA cannot start. {FORK_ADVICE}")
        return _failed(f"CuPy cannot reach a GPU ({_brief(error)})")
    if index >= count:
        return Probe(
            None, f"there is no cuda:{index}; {count} GPU(s) are visible, numbered from 0."
        )
    try:
        return _try_kernels(Runtime(cupy, index))
    except DeviceError as error:
        return Probe(None, str(error))
    except Exception as error:
        if isinstance(error, MemoryError) or any(code in str(error) for code in BUSY_CODES):
            raise _Busy from error
        return _failed(f"a test kernel cannot be compiled or run ({_brief(error)})")


def _cache_folders() -> list[str]:
    """CuPy's kernel cache and its parents, which it makes when imported."""
    cache = Path(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")))
    return [str(folder) for folder in (cache, *cache.parents)]


def _try_kernels(runtime: Runtime) -> Probe:
    capability = runtime.limits.capability
    if capability < OLDEST_CAPABILITY:
        return Probe(None, f"cuda:{runtime.index} is sm_{capability}; gpukm needs sm_75 or later.")
    with runtime.active():
        values, total = np.arange(float(WARP)), runtime.empty(1)
        runtime.bind("probe", {}, 1, WARP, values=runtime.upload(values), total=total)()
        if runtime.download(total)[0] != values.sum():
            return _failed("a test kernel gave a wrong answer")
    return Probe(
        runtime,
        f"{runtime.identity.card} (sm_{capability}) passed a test kernel, "
        f"with CuPy {runtime.cupy.__version__}.",
    )


def _failed(cause: str) -> Probe:
    found = driver()
    if found is None:
        remedy = "No NVIDIA driver was found: install one, and in a container pass the GPU through."
    elif found.is_broken:
        advice = DRIVER_ADVICE.get(found.status, "Check nvidia-smi.")
        return Probe(None, f"the NVIDIA driver fails to start (error {found.status}). {advice}")
    elif not found.gpus:
        remedy = "The NVIDIA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES."
    elif found.cuda_major < 12:
        remedy = f"The NVIDIA driver supports only CUDA {found.cuda_major}: update it."
    else:
        major = min(found.cuda_major, 13)
        remedy = (
            "Uninstall every cupy package, then get the one that matches the driver, with its "
            f'compiler: pip install cupy-cuda{major}x "cuda-toolkit[cudart,nvrtc]=={major}.*"'
        )
    return Probe(None, f"{cause}. {remedy}", has_gpu=bool(found and found.gpus))


def _brief(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:240]
