"""Compiles kernels with NVRTC, which needs no driver."""

import re
from typing import NamedTuple

from cuda.bindings import nvrtc

from gpukm.backends.cuda import sources


class Usage(NamedTuple):
    registers: int
    stack_bytes: int
    spilled_bytes: int
    shared_bytes: int


def _checked(result):
    assert result[0] == nvrtc.nvrtcResult.NVRTC_SUCCESS, result[0]
    return result[-1]


def compile_file(file, defines, capability):
    """The cubin, and what each kernel in it uses. Any warning is a failure."""
    code = sources.whole_source(file).encode()
    program = _checked(nvrtc.nvrtcCreateProgram(code, file.encode(), 0, [], []))
    # CuPy adds the last two. Without --no-cache, a cached result would come with no report.
    flags = [*sources.options(defines), f"-arch=sm_{capability}", "--no-cache"]
    flags += ["--ptxas-options=-v", "--diag-suppress=177"]
    flags += ["-ftz=true", "--device-as-default-execution-space"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
    _checked(nvrtc.nvrtcGetProgramLog(program, log))
    log = log.decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS and "warning" not in log, log
    cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
    _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    _checked(nvrtc.nvrtcDestroyProgram(program))

    def usage(report):
        units = ["registers", "bytes stack frame", "bytes spill stores", "bytes smem"]
        found = (re.search(rf"(\d+) {unit}", report) for unit in units)
        return Usage(*(int(match[1]) if match else 0 for match in found))

    reports = log.split("Compiling entry function '")[1:]
    return bytes(cubin), {report.split("'")[0]: usage(report) for report in reports}
