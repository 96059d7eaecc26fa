"""NumPy's .npy files."""

from pathlib import Path
from tokenize import TokenError

import numpy as np


def open_npy(path: Path) -> np.ndarray:
    """Map the file into memory, read-only."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, TokenError) as error:
        cause = str(error)
        if "mmap length" in cause:
            cause = "it is shorter than its header says, so it may be truncated"
        elif "magic string" in cause:
            cause = "it has no .npy header; write it with numpy.save"
        raise ValueError(f"cannot read {path}: {cause}.") from error


def write_npy(path: Path, array: np.ndarray) -> None:
    with path.open("wb") as file:  # given a name, NumPy would add a suffix
        np.save(file, array)
