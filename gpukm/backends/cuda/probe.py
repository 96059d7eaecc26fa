"""Finds out whether a GPU really works and, if it does not, why and what to do."""

import ctypes
import sys
from importlib import import_module
from typing import NamedTuple

import numpy as np

from gpukm.backends.cuda.runtime import Runtime
from gpukm.backends.cuda.sums import chunk_prefix

OLDEST_CAPABILITY = 75  # the oldest that CUDA 13 compiles for

BUSY_CODES = ("MemoryAllocation", "OUT_OF_MEMORY", "DevicesUnavailable")


class Driver(NamedTuple):
    gpus: int
    cuda_major: int


class Probe(NamedTuple):
    runtime: Runtime | None
    finding: str  # the card's description, or the cause and the remedy


def driver() -> Driver | None:
    """What NVIDIA's driver reports, asked directly because CuPy may be the broken part."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    gpus, version = ctypes.c_int(0), ctypes.c_int(0)
    library.cuDriverGetVersion(ctypes.byref(version))
    if library.cuInit(0) == 0:
        library.cuDeviceGetCount(ctypes.byref(gpus))
    return Driver(gpus.value, version.value // 1000)


FINDINGS: dict[int, Probe] = {}


def probe(index: int) -> Probe:
    """Run a kernel on GPU `index` and check its answer: importing CuPy proves nothing."""
    if index not in FINDINGS:
        try:
            FINDINGS[index] = _try_gpu(index)
        except _Busy:  # this may pass, so it is not remembered
            return Probe(None, f"cuda:{index} is full or held by another process; see nvidia-smi.")
    return FINDINGS[index]


class _Busy(Exception):
    pass


def _try_gpu(index: int) -> Probe:
    if "cupy" not in sys.modules and not (driver() or Driver(0, 0)).gpus:
        return _failed("there is no GPU to use")  # importing CuPy to learn this takes a second
    try:
        cupy = import_module("cupy")
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        return _failed(
            "CuPy is not installed" if missing else f"CuPy fails to load ({_brief(error)})"
        )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        return _failed(f"CuPy cannot reach a GPU ({_brief(error)})")
    if index >= count:
        return Probe(
            None, f"there is no cuda:{index}; {count} GPU(s) are visible, numbered from 0."
        )
    try:
        runtime = Runtime(cupy, index)
        capability = runtime.limits.capability
        if capability < OLDEST_CAPABILITY:
            return Probe(None, f"cuda:{index} is sm_{capability}; gpukm needs sm_75 or later.")
        with runtime.active():
            answer = chunk_prefix(runtime, runtime.upload(np.arange(1000.0)), None, 1000).get()[-1]
        name = cupy.cuda.runtime.getDeviceProperties(index)["name"].decode()
    except Exception as error:
        if isinstance(error, MemoryError) or any(code in str(error) for code in BUSY_CODES):
            raise _Busy from error
        return _failed(f"a test kernel cannot be compiled or run ({_brief(error)})")
    if answer != 999 * 1000 / 2:
        return _failed("a test kernel gave a wrong answer")
    return Probe(
        runtime, f"{name} (sm_{capability}) passed a test kernel, with CuPy {cupy.__version__}."
    )


def _failed(cause: str) -> Probe:
    found = driver()
    if found is None:
        remedy = "No NVIDIA driver was found: install one, and in a container pass the GPU through."
    elif not found.gpus:
        remedy = "The NVIDIA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES."
    elif found.cuda_major < 12:
        remedy = f"The NVIDIA driver supports only CUDA {found.cuda_major}: update it."
    else:
        package = f"cupy-cuda{min(found.cuda_major, 13)}x"
        remedy = (
            "Uninstall every cupy package, then get the one that matches the driver, with its "
            f'compiler (NVRTC): pip install "{package}[ctk]"'
        )
    return Probe(None, f"{cause}. {remedy}")


def _brief(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:240]
