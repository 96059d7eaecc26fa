"""Measures and checks a dense matrix in one read."""

from typing import Any

import numpy as np

from gpukm.backends.arrays import BFLOAT16, as_dense, center_dtype_for
from gpukm.backends.cuda.plan import WARP, ceil_div
from gpukm.backends.cuda.runtime import Runtime
from gpukm.backends.cuda.sources import Defines
from gpukm.backends.protocol import LARGEST_VALUE
from gpukm.backends.state import Moments
from gpukm.errors import BadRow

THREADS, FIELDS = 256, 7  # in column_moments.cu
# Pairs of floats hold the squares of ranges between these, with all their bits.
LEAST_EXTENT, MOST_EXTENT = 2.0**-30, 2.0**40
# The range of rows scaled to length 1 is found only to the rounding of a float.
LEAST_UNIT_EXTENT = 2.0**-12
MERGED_BYTES = 2**15  # more partial results are merged before they are fetched


def defines_for(rows: Defines, is_wide: bool = False) -> Defines:
    is_wide = is_wide or center_dtype_for(str(rows["ROW"])) == np.float64
    return {**rows, "REAL": "double" if is_wide else "float"}


def measure(
    runtime: Runtime, defines: Defines, arguments: dict[str, Any], is_wide: bool = False
) -> tuple[Moments, bool]:
    """Of a matrix with these kernel `arguments`, and whether a row has no direction.

    Raises `BadRow`.
    """
    (n, d), element = arguments["rows"].shape, str(defines["ROW"])
    defines = defines_for(defines, is_wide)
    is_wide = defines["REAL"] == "double"
    vectors = d // int(defines["VECTOR"])
    lanes = min(WARP, 1 << (vectors - 1).bit_length())
    groups = ceil_div(vectors, lanes)
    bands = min(ceil_div(n, 8 * THREADS // lanes), ceil_div(4 * runtime.limits.processors, groups))
    partials = runtime.empty((bands, d, FIELDS))
    runtime.bind(
        "column_moments", defines, (groups, bands), THREADS,
        **arguments, n=n, lanes=lanes, largest_value=LARGEST_VALUE, partials=partials,
    )()  # fmt: skip
    if bands > 1 and partials.nbytes > MERGED_BYTES:
        runtime.spread_over(
            "merge_moments", defines, d * FIELDS, THREADS, bands=bands, d=d, partials=partials
        )()
        partials = partials[:1]
    found = runtime.download(partials).transpose(2, 0, 1)
    sums, squares, lowest, highest, bad_rows, zero_norm_rows, anchors = found
    if (first_bad := int(bad_rows.min())) < n:
        row = arguments["rows"][first_bad].get()
        raise BadRow(first_bad, as_dense(row.view(BFLOAT16) if element == "bfloat16" else row))
    lowest, highest = lowest.min(axis=0), highest.max(axis=0)
    least = LEAST_UNIT_EXTENT if defines["UNIT"] else LEAST_EXTENT
    if not (is_wide or least < (highest - lowest).max() < MOST_EXTENT):
        return measure(runtime, defines, arguments, True)
    offsets = sums.sum(axis=0) / n
    mean = anchors[0] + offsets
    variance = max(0.0, float((squares.sum(axis=0) / n - offsets**2).mean()))
    extent = float(np.maximum(highest - mean, mean - lowest).max())
    magnitude = float(max(highest.max(), -lowest.min()))
    return Moments(n, mean, variance, extent, magnitude), bool(zero_norm_rows.min() < n)
