"""How much longer a process's first default fit takes, with nothing cached on disk.

NVRTC really compiles each kernel to machine code, and the host's side of the card's check runs.
"""

import os
import tempfile
import threading
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple
from unittest.mock import patch

from bench.dry_run import card
from bench.dry_run.cases import Call
from gpukm.backends.cuda import check, probe
from gpukm.backends.cuda.compiler import HOPPER_OPTIONS


class FirstFit(NamedTuple):
    extra_seconds: float  # by the clock
    compiling_seconds: float  # of all threads
    files: int


def measure(maker: Callable[[Any], Call]) -> FirstFit:
    nvrtc, verdict = import_module("cupy_backends.cuda.libs.nvrtc"), check.verdict
    flags = ["-arch=sm_90", *HOPPER_OPTIONS[1:], *["--no-cache"] * (nvrtc.getVersion() >= (12, 9))]
    seconds: dict[str, float] = {}
    asked: set[tuple[str, ...]] = set()
    lock = threading.Lock()

    def run_nvrtc(code: str, options: tuple[str, ...]) -> None:
        program = nvrtc.createProgram(code, "kernel.cu", [], [])
        nvrtc.compileProgram(program, [*options, *flags])
        nvrtc.destroyProgram(program)

    def compile_once(kernel: card.Kernel) -> None:
        """As CuPy does, which also compiles an empty file for each new set of options."""
        if kernel.code not in seconds:
            started = time.thread_time()
            with lock:
                if kernel.options not in asked:
                    asked.add(kernel.options)
                    run_nvrtc("", kernel.options)
            run_nvrtc(kernel.code, kernel.options)
            seconds[kernel.code] = time.thread_time() - started

    times = []
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, GPUKM_CACHE_DIR=folder),
        patch.object(card.Kernel, "compile", compile_once),
        patch.object(card, "NVRTC_VERSION", nvrtc.getVersion()),
        card.inserted() as cupy,
        patch.object(check, "verdict", verdict),
        patch.object(check, "_require", lambda *ignored: None),  # stubs cannot pass it
    ):
        call, runtime = maker(cupy), probe.probe(0).runtime
        assert runtime
        for _ in range(2):
            card.METER.reset()
            started = time.perf_counter()
            runtime.prepare("probe", {}).compiled.result()  # which the stand-in never runs
            call()
            times.append(time.perf_counter() - started)
    return FirstFit(times[0] - times[1], sum(seconds.values()), len(seconds))
