"""Launches for weighted draws, and for the choice of seeds among proposals."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix, on_device
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.sums import prefix_sum


def draw(
    runtime: Runtime,
    values: Any,
    weights: Any,
    n: int,
    problems: int,
    fractions: np.ndarray,
    mix: Any,
) -> tuple[Any, Any]:
    count, totals = fractions.shape[1], runtime.empty((problems, plan.ceil_div(n, plan.CHUNK_ROWS)))
    masses = {"values": values, "weights": weights, "mix": on_device(runtime, mix, float), "n": n}
    drawn, stands_for = runtime.empty(problems * count, np.int64), runtime.empty(problems * count)
    prefix, scan = prefix_sum(runtime, totals)
    grid = plan.ceil_div(totals.shape[1] * plan.WARP, 256), problems
    run([runtime.bind("sum_chunks", {}, grid, 256, **masses, chunk_totals=totals), scan])
    runtime.bind(
        "draw_rows", {}, (plan.ceil_div(count, 64), problems), 64,
        **masses, prefix=prefix, fractions=runtime.upload(fractions), draws=count,
        fraction_stride=count * (len(fractions) > 1), drawn=drawn, stands_for=stands_for,
    )()  # fmt: skip
    return drawn, stands_for


def choose(
    matrix: DeviceMatrix,
    weights: Any,
    nearest: Any,
    proposals: Any,
    uniforms: np.ndarray,
    wanted: int,
    trials: int,
    sample: tuple[Any, Any] | None,
) -> np.ndarray:
    runtime, (problems, count), direct = matrix.runtime, uniforms.shape, matrix.direct_defines(None)
    judges, judge_weights = sample or (None, weights)
    size = (len(sample[0]) if sample else matrix.n * (trials > 1)) // problems
    table, centers = runtime.empty((problems, count, count + size)), matrix.take(proposals)
    matrix.tabulate(centers, direct, table, proposals, by_center=True)
    if size:
        matrix.tabulate(centers, direct, table, judges, by_center=True, first=count)
    seeds = runtime.empty((problems, wanted), np.int64)
    runtime.bind(
        "choose_seeds", {}, problems, 512,
        table=table, proposals=proposals, count=count, sample=judges, sample_weights=judge_weights,
        sample_size=size, row_distances=nearest, row_weights=weights,
        uniforms=runtime.upload(uniforms), wanted=wanted, trials=trials,
        scratch=runtime.empty((problems, 3 * count + size)), seeds=seeds,
    )()  # fmt: skip
    return seeds.get()
