"""`--memory-limit` covers the whole process, where the library's limit covers only its arrays."""

import warnings
from typing import Any

# What the process takes before it holds any rows. These are fixed, not measured as it runs, since
# the size of a block follows from them and a seed must give the same bytes each time.
PYTHON_BYTES = 70 * 10**6  # with NumPy, SciPy and their buffers
TABLE_BYTES = 155 * 10**6  # Arrow, the pandas that it imports, and the blocks that it decodes
LEAST_WORKING_BYTES = 8 * 10**6
LABEL_BYTES = 4
WEIGHT_BYTES = 8


def working_memory(memory_limit: str | None, dataset: Any, row_bytes: int = 0) -> int | None:
    """What is left of the limit for blocks, when results take `row_bytes` for each row."""
    from gpukm.datasets.placement import as_bytes
    from gpukm.io.opening import first_table

    if (limit := as_bytes(memory_limit)) is None:
        return None
    taken = PYTHON_BYTES + TABLE_BYTES * (first_table(dataset) is not None)
    taken += row_bytes and row_bytes * len(dataset)
    if limit - taken < LEAST_WORKING_BYTES:
        needed = (taken + LEAST_WORKING_BYTES) / 1e6
        message = f"--memory-limit {memory_limit} is below the {needed:,.0f} MB that this may take."
        warnings.warn(message, stacklevel=1)
    return min(limit, max(limit - taken, LEAST_WORKING_BYTES))
