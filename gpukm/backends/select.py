"""Turns a `device` argument into a backend, and never falls back in silence."""

import os
import re
import warnings
from functools import cache
from typing import Any, NamedTuple

from gpukm.backends.arrays import gpu_of
from gpukm.backends.cuda import probe
from gpukm.backends.numpy.rows import NumpyBackend
from gpukm.backends.protocol import Backend
from gpukm.errors import DeviceError


class Choice(NamedTuple):
    backend: Backend
    reason: str


def choose_backend(device: str, data: Any = None) -> Choice:
    """ "auto" and "cuda" mean the GPU that holds `data`, or else the first."""
    source = "device"
    if device == "auto" and os.environ.get("GPUKM_DEVICE"):
        source, device = "GPUKM_DEVICE", os.environ["GPUKM_DEVICE"].strip().lower()
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(device))
    if not match:
        raise ValueError(f"{source} must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if match[0] == "cpu":
        return Choice(NumpyBackend(), f"{source} is 'cpu'.")
    runtime, finding, has_gpu = probe.probe(int(match[1] or gpu_of(data) or 0))
    if runtime is not None:
        from gpukm.backends.cuda.rows import CudaBackend  # slow to import, for CPU users

        return Choice(CudaBackend(runtime), finding)
    if match[0] != "auto":
        raise DeviceError(f"{source} is '{device}', but {finding}")
    if has_gpu:
        _warn_once(finding)
    return Choice(NumpyBackend(), finding)


def gpu_index(device: str) -> int:
    """The number in a `device` that must name a GPU."""
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", device)):
        raise ValueError(f"device must be 'cuda' or 'cuda:N', not {device!r}.")
    return int(match[1] or 0)


@cache
def _warn_once(finding: str) -> None:
    warnings.warn(f"gpukm is running on the CPU, not the GPU: {finding}", stacklevel=4)
