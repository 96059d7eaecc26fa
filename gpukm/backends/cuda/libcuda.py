"""NVIDIA's driver itself, for what CuPy cannot be asked."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache


def library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@cache
def context_recorder() -> Callable[[int, int], int] | None:
    """`cuCtxRecordEvent`, or None before CUDA 12.5.

    It records in an event what all of a context's streams have queued, and returns 0 if it could.
    """
    try:
        record = library().cuCtxRecordEvent
    except (OSError, AttributeError):
        return None
    record.argtypes = ctypes.c_void_p, ctypes.c_void_p
    return record
