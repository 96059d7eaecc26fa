"""gpukm info"""

import platform
import warnings

from gpukm import __version__
from gpukm.cli.options import Device


def info(device: Device = "auto") -> None:
    """Say which device would be used, why, and how to mend a half-working CUDA install."""
    import numpy as np
    from threadpoolctl import threadpool_info

    from gpukm.backends.cuda.probe import driver
    from gpukm.backends.cuda.sources import kernel_folder, kernels
    from gpukm.backends.select import choose_backend

    with warnings.catch_warnings(action="ignore"):  # the reason is printed below
        backend, reason = choose_backend(device)
    found = driver()
    print(f"gpukm {__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    print(f"device:  {backend.name}")
    print(f"why:     {reason}")
    print(f"driver:  {f'CUDA {found.cuda_major}, {found.gpus} GPU(s)' if found else 'none'}")
    print(f"kernels: {len(kernels())} in {kernel_folder()}")
    for library in threadpool_info():
        if library["user_api"] == "blas":
            kind = (
                f"{library['internal_api']} {library['version']} {library.get('architecture', '')}"
            )
            print(f"BLAS:    {kind.strip()}, {library['num_threads']} thread(s)")
