"""Products of rows with centres, in the shapes that BLAS is fastest on."""

from functools import cache

import numpy as np

from gpukm.backends.numpy.threads import blas_libraries

# Lines that start a multiple of this apart share a cache set, and BLAS writes several at a time.
# A narrow product then takes up to four times as long.
ALIASING_BYTES = 4096
# With few centres, most of a product's time goes on packing the rows. On AVX-512, OpenBLAS has
# kernels that skip this, within the limits of its `gemm_small_kernel_permit`.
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


def padded_lines(count: int, length: int, dtype: np.dtype) -> np.ndarray:
    """Room for lines of scores. If that length would alias, each ends in some infinite ones."""
    padding = 0 if length * dtype.itemsize % ALIASING_BYTES else LANES
    lines = np.empty((count, length + padding), dtype)
    if padding:
        lines[:, length:] = np.inf
    return lines


def by_row(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix.mT` as `padded_lines`, one for each row of every problem."""
    k = matrix.shape[-2]
    scores = padded_lines(rows.size // rows.shape[-1], k, matrix.dtype)
    np.matmul(rows, matrix.mT, out=scores.reshape(*rows.shape[:-1], -1)[..., :k])
    return scores


def by_center(matrix: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> None:
    """Write `matrix @ rows.T` into `scores`."""
    (k, d), n = matrix.shape, len(rows)
    step = min(SMALL_WORK // (k * d), MOST_ROWS)
    suits = k <= MOST_CENTERS and d >= max(k, LANES) and step >= FEWEST_ROWS and n >= 4 * k + 64
    if not (suits and rows.strides[1] == rows.itemsize and uses_avx512()):
        np.matmul(matrix, rows.T, out=scores)
        return
    if 2 * k <= LANES and d >= DOT_COLUMNS:
        step = min(step, DOT_SCORES // k)
    else:
        matrix = np.asfortranarray(matrix)
    step -= step % (LANES if step >= LANES else FEWEST_ROWS)
    whole = n - n % step
    pieces = scores[:, :whole].reshape(k, -1, step).swapaxes(0, 1)
    np.matmul(matrix, rows[:whole].reshape(-1, step, d).mT, out=pieces)
    np.matmul(matrix, rows[whole:].T, out=scores[:, whole:])
