"""Builds kernels with g++, keeping the results between runs."""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
BUILT = HERE.parents[1] / ".emulator_cache"
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-w", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"]
FLAGS += ["-ffp-contract=off", "-fno-gnu-unique", "-fcf-protection=none"]


def _library(code, flags, mode):
    flags = [flag for flag in FLAGS if flag not in flags] + list(flags)
    if os.uname().machine != "x86_64":
        flags.remove("-fcf-protection=none")
    path = BUILT / f"{hashlib.sha256(repr((code, flags)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        BUILT.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        command = ["g++", *flags, "-x", "c++", "-", "-o", draft]
        result = subprocess.run(command, input=code, text=True, capture_output=True)
        if result.returncode:
            raise RuntimeError(f"g++ failed:\n{result.stderr}")
        draft.replace(path)
    return ctypes.PyDLL(path, mode)  # keeps the GIL, since the scheduler runs one launch at a time


@cache
def scheduler():
    library = _library((HERE / "scheduler.cpp").read_text(), ["-O3"], ctypes.RTLD_GLOBAL)
    pointer, count = ctypes.c_void_p, ctypes.c_uint
    library.launch.argtypes = [pointer, pointer, count, count, count, count, pointer, pointer]
    library.launch.restype = ctypes.c_char_p
    return library


@cache
def module(code, options):
    scheduler()
    names = re.findall(r"__global__ void\s+__launch_bounds__\([^)]*\)\s+(\w+)", code)
    exports = "".join(f"\nEXPORT_KERNEL({name})" for name in names)
    code = (HERE / "cuda.h").read_text() + code + exports
    library = _library(code, ["-O1", "-Wl,-Bsymbolic", *options], ctypes.RTLD_LOCAL)
    library.shared_begin.restype = library.shared_end.restype = ctypes.c_void_p
    return library
