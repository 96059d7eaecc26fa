"""gpukm info"""

import platform
import warnings
from typing import TYPE_CHECKING

from gpukm.cli.options import Device
from gpukm.version import __version__

if TYPE_CHECKING:
    from gpukm.backends.cuda.runtime import Runtime


def info(device: Device = "auto") -> None:
    """Say which device would be used, why, and how to mend a half-working CUDA install."""
    import numpy as np
    from threadpoolctl import threadpool_info

    from gpukm.backends.cuda.probe import driver
    from gpukm.backends.cuda.rows import CudaBackend
    from gpukm.backends.cuda.sources import kernel_folder, kernels
    from gpukm.backends.select import choose_backend

    with warnings.catch_warnings(action="ignore"):  # the reason is printed below
        backend, reason = choose_backend(device)
    found = driver()
    print(f"gpukm {__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    print(f"device:  {backend.name}")
    print(f"why:     {reason}")
    if found:
        state = f"error {found.status}" if found.is_broken else f"{found.gpus} GPU(s)"
    print(f"driver:  {f'CUDA {found.cuda_major}, {state}' if found else 'none'}")
    if isinstance(backend, CudaBackend):
        _print_filters(backend.runtime)
    print(f"kernels: {len(kernels())} in {kernel_folder()}")
    for library in threadpool_info():
        if library["user_api"] == "blas":
            kind = (
                f"{library['internal_api']} {library['version']} {library.get('architecture', '')}"
            )
            print(f"BLAS:    {kind.strip()}, {library['num_threads']} thread(s)")


def _print_filters(runtime: "Runtime") -> None:
    from gpukm.backends.cuda import check, records

    with runtime.active():
        verdicts = check.all_verdicts(runtime)
    failures = {name: outcome for name, outcome in verdicts.items() if outcome != check.PASSED}
    for name, outcome in failures.items():
        print(f"check:   FAILED, so direct differences replace it: {name}: {outcome}")
    if not failures:
        print(f"check:   all {len(verdicts)} default tensor-core filters passed, against float64")
    tuned = records.path_of(runtime.identity, "tuning")
    print(f"tuned:   {tuned if runtime.timings else 'no; see `gpukm tune`'}")
