"""Compiles kernels to machine code with NVRTC, which needs no driver."""

import re
from typing import NamedTuple

from gpukm.backends.cuda import sources
from gpukm.backends.cuda.compiler import HOPPER_OPTIONS, options


class Usage(NamedTuple):
    registers: int
    stack_bytes: int
    spilled_bytes: int
    shared_bytes: int


def compile_file(file, defines, capability):
    """The cubin, and what each kernel in it uses. Any warning is a failure."""
    from cupy_backends.cuda.libs import nvrtc

    code = sources.heading(file, defines) + sources.whole_source(file)
    program = nvrtc.createProgram(code, file, [], [])
    target, *flags = HOPPER_OPTIONS
    flags += [target if defines.get("WGMMA") else f"-arch=sm_{capability}"]
    # Without --no-cache, a cached result would come with no report.
    flags += ["--no-cache", "--ptxas-options=-v", "--diag-suppress=177"]
    try:
        nvrtc.compileProgram(program, [*options(nvrtc.getVersion()), *flags])
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    log, cubin = nvrtc.getProgramLog(program), nvrtc.getCUBIN(program) + b"\0"  # CuPy drops one
    nvrtc.destroyProgram(program)
    # The numbered remarks say that ptxas serialized wgmma, or added a wait of its own.
    assert not re.search(r"warning|\(C75\d\d\)", log), log

    def usage(report):
        units = ["registers", "bytes stack frame", "bytes spill stores", "bytes smem"]
        found = (re.search(rf"(\d+) {unit}", report) for unit in units)
        return Usage(*(int(match[1]) if match else 0 for match in found))

    reports = log.split("Compiling entry function '")[1:]
    return cubin, {report.split("'")[0]: usage(report) for report in reports}
