"""Products of many rows with few centres, cut into pieces that BLAS does not copy.

With few centres, most of a product's time goes on packing the rows. On AVX-512, OpenBLAS has
kernels that skip this, within the limits of its `gemm_small_kernel_permit`.
"""

from functools import cache

import numpy as np

from gpukm.backends.numpy.threads import blas_libraries

SMALL_WORK = 10**6  # multiply-adds
# With the centres stored by row, a kernel's lanes run along the columns, and it has further limits.
DOT_SCORES, DOT_COLUMNS = 1200, 32
LANES = 16
# The kernels gain nothing with more centres, or on fewer rows at a time.
MOST_CENTERS, FEWEST_ROWS, MOST_ROWS = 4 * LANES, 4, 1024


@cache
def uses_avx512() -> bool:
    found = {getattr(library, "architecture", None) for library in blas_libraries()}
    return bool(found & {"SkylakeX", "Cooperlake", "SapphireRapids"})


def by_center(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`matrix @ rows.T`."""
    (k, d), n = matrix.shape, len(rows)
    step = min(SMALL_WORK // (k * d), MOST_ROWS)
    suits = k <= MOST_CENTERS and d >= max(k, LANES) and step >= FEWEST_ROWS and n >= 4 * k + 64
    if not (suits and rows.strides[1] == rows.itemsize and uses_avx512()):
        return matrix @ rows.T
    if 2 * k <= LANES and d >= DOT_COLUMNS:
        step = min(step, DOT_SCORES // k)
    else:
        matrix = np.asfortranarray(matrix)
    step -= step % (LANES if step >= LANES else FEWEST_ROWS)
    scores, whole = np.empty((k, n), np.result_type(matrix, rows)), n - n % step
    pieces = scores[:, :whole].reshape(k, -1, step).swapaxes(0, 1)
    np.matmul(matrix, rows[:whole].reshape(-1, step, d).mT, out=pieces)
    np.matmul(matrix, rows[whole:].T, out=scores[:, whole:])
    return scores
