"""Builds the emulator's native parts with g++, keeping the results between runs."""

import ctypes
import fcntl
import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
BUILT = HERE.parents[1] / ".emulator_cache"
FLAGS = ["-std=c++20", "-O3", "-march=native", "-fPIC", "-fvisibility-inlines-hidden", "-w"]
FLAGS += ["-fwrapv", "-fno-strict-aliasing", "-fno-semantic-interposition"]
FLAGS += ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]


def _compiler(*arguments, code=None):
    result = subprocess.run(["g++", *arguments], input=code, text=True, capture_output=True)
    if result.returncode:
        raise RuntimeError(f"g++ failed:\n{result.stderr}")
    return result.stdout


@cache
def _processor():
    """What -march=native means here, so that a cache copied from elsewhere is not trusted."""
    return _compiler("-march=native", "-Q", "--help=target")


def _built(suffix, inputs, make):
    """The file that `make(path)` writes. Test processes take turns, so that only one builds it."""
    BUILT.mkdir(exist_ok=True)
    digest = hashlib.sha256(repr((inputs, FLAGS, _processor())).encode()).hexdigest()
    path = BUILT / f"{digest[:24]}{suffix}"
    with path.with_suffix(".lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            make(path.with_suffix(".draft"))
            path.with_suffix(".draft").replace(path)
    return path


def library(codes, include, headers=()):
    """Loaded so that calls keep the GIL, since the machine runs one launch at a time."""

    def compiled(code):
        flags = [*FLAGS, f"-I{include}", "-c", "-x", "c++", "-", "-o"]
        return _built(".o", (code, include, headers), lambda to: _compiler(*flags, to, code=code))

    with ThreadPoolExecutor(2) as pool:
        parts = list(pool.map(compiled, codes))
    return ctypes.PyDLL(_built(".so", parts, lambda to: _compiler("-shared", *parts, "-o", to)))


@cache
def machine():
    folder = HERE / "machine"
    codes, headers = (
        [path.read_text(encoding="utf-8") for path in sorted(folder.glob(pattern))]
        for pattern in ("*.cpp", "*.h")
    )
    found = library(codes, folder, headers)
    found.decode.restype = ctypes.c_void_p
    found.run.restype = ctypes.c_char_p
    return found
