"""What the steps on a card share: rows made there, timing, and a line's verdict."""

import math
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from bench import data
from bench.measure import Line, nearest, timed

DTYPES = "float16", "float32"
BASE_ROWS = 50_000
CHECKED_ROWS = 512
THREADS = 256

# The host would take minutes to make the largest inputs. Each row is a row of `base` plus noise.
MAKE_ROWS = r"""
__device__ unsigned long long mixed(unsigned long long x) {
    x = (x + 1) * 0x9e3779b97f4a7c15ull;
    x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93ull;
    x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93ull;
    return x ^ (x >> 32);
}

// Nearly normal, with variance 1: the sum of four uniform numbers.
__device__ float noise(unsigned long long seed) {
    const unsigned long long bits = mixed(seed);
    const int sum = (bits & 65535) + (bits >> 16 & 65535) + (bits >> 32 & 65535) + (bits >> 48);
    return (sum - 131070) * (1.7320508f / 65536);
}

extern "C" __global__ void __launch_bounds__(256) make_rows(
    const float* base, const float* spread, long long base_rows, long long n, long long d,
    long long period, ROW* rows) {
    const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= n * d) return;
    const long long row = at / d, column = at % d;
    const bool is_copy = period > 0 && row % period == period - 1;
    const long long source = is_copy ? row / period / 2 * period : row;
    float value = base[mixed(~source) % base_rows * d + column];
    value += spread[column] * (0.7f * noise(source * d + column) + 0.1f * is_copy * noise(at));
#if IS_HALF
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rows[at]) : "f"(value));
#else
    rows[at] = value;
#endif
}
"""


class Shape(NamedTuple):
    n: int
    d: int
    k: int = 0
    target: float = math.nan  # the least ratio that meets it
    problems: int = 1

    def work(self, kind: str, dtype: str) -> str:
        batch = f"{self.problems:,} x " * (self.problems > 1)
        clusters = f", k = {self.k:,}" * bool(self.k)
        return f"{kind}: {batch}{self.n:,} x {self.d:,}{clusters}, {dtype}"


@cache
def _base(n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    base = data.like_embeddings(n, d)
    return base, base.std(axis=0)


class Card:
    def __init__(self, seconds: float, is_toy: bool) -> None:
        self.cupy, self.seconds, self.is_toy = import_module("cupy"), seconds, is_toy

    def cases(self, shapes: list[Shape], toy_rows: int = 40) -> list[tuple[Shape, str]]:
        """Each shape with each type. One toy stands for them all."""
        if self.is_toy:
            first = shapes[0]
            shapes = [Shape(toy_rows, 16, min(first.k, 2), first.target, min(first.problems, 2))]
        return [(shape, dtype) for shape in shapes for dtype in DTYPES]

    def rows(self, shape: Shape, dtype: str, period: int = 0) -> Any:
        """The same on every call. One row in each `period` is a near copy of an earlier one."""
        cupy, n, d = self.cupy, shape.problems * shape.n, shape.d
        base, spread = map(cupy.asarray, _base(min(n, BASE_ROWS), d))
        cupy.get_default_memory_pool().free_all_blocks()
        X, is_half = cupy.empty((n, d), dtype), dtype == "float16"
        element = "unsigned short" if is_half else "float"
        code = f"#define ROW {element}\n#define IS_HALF {is_half:d}\n{MAKE_ROWS}"
        arguments = base, spread, *np.int64([len(base), n, d, period]), X
        cupy.RawKernel(code, "make_rows")((math.ceil(X.size / THREADS),), (THREADS,), arguments)
        self.cupy.cuda.runtime.deviceSynchronize()
        return X

    def timed(self, call: Callable[[], Any]) -> tuple[Any, float, float]:
        """The result, the warm time, and the first call's time, which includes compiling."""

        def finished() -> Any:
            result = call()
            self.cupy.cuda.runtime.deviceSynchronize()
            return result

        started = time.perf_counter()
        result = finished()
        first = time.perf_counter() - started
        return (result, first, first) if self.is_toy else (*timed(finished, 0.5), first)


def check_labels(X: Any, centers: np.ndarray, labels: np.ndarray) -> None:
    rows = X[-CHECKED_ROWS:]
    rows = rows if isinstance(rows, np.ndarray) else rows.get()
    np.testing.assert_array_equal(labels[-CHECKED_ROWS:], nearest(rows, centers)[0])


def judged(line: Line, target: float) -> Line:
    """With whether the ratio reaches `target`, if there is a target and something to compare."""
    if math.isnan(line.theirs + target):
        return line
    verdict = "met" if line.theirs >= target * line.ours else "MISSED"
    return line._replace(note=f"target {target:g}x {verdict}; {line.note}")
