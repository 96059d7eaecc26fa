"""Launches for weighted draws, and for rounds of seeding."""

from typing import Any

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.matrix import DeviceMatrix, on_device
from gpukm.backends.cuda.runtime import Launch, Runtime, run
from gpukm.backends.cuda.search import Search
from gpukm.backends.cuda.sums import prefix_sum
from gpukm.backends.state import Strata

NO_SEEDS = {"k": 0, "firsts": None, "seeds": None, "counts": None}


class Masses:
    """What `Block.draw` draws by. `add_up` must come first, and again whenever `values` change."""

    def __init__(
        self, runtime: Runtime, values: Any, weights: Any, n: int, problems: int, mix: Any = None
    ) -> None:
        self._runtime, self._problems = runtime, problems
        totals = runtime.empty((problems, plan.ceil_div(n, plan.CHUNK_ROWS)))
        masses = {"values": values, "weights": weights, "n": n}
        masses["mix"] = on_device(runtime, mix, float)
        prefix, scan = prefix_sum(runtime, totals)
        grid = plan.ceil_div(totals.shape[1] * plan.WARP, 256), problems
        self._sum: list[Launch] = [
            runtime.bind("sum_chunks", {}, grid, 256, **masses, chunk_totals=totals),
            scan,
        ]
        self._inputs = masses | {"prefix": prefix}

    def add_up(self) -> "Masses":
        run(self._sum)
        return self

    def draw(self, fractions: np.ndarray | Strata) -> tuple[Any, Any]:
        runtime = self._runtime
        if isinstance(fractions, Strata):
            count, period, fractions = (
                fractions.count,
                len(fractions.jitters),
                fractions.jitters[None],
            )
        else:
            count, period = fractions.shape[1], 0
        drawn = runtime.empty(self._problems * count, np.int64)
        stands_for = runtime.empty(len(drawn))
        runtime.bind(
            "draw_rows", {}, (plan.ceil_div(count, 64), self._problems), 64,
            **self._inputs, fractions=runtime.upload(fractions), draws=count, period=period,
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
    kept: dict[str, Any] = NO_SEEDS,
) -> Any:
    """`Block.choose_seeds`, left on the device. seeds.cuh says what `kept` is for."""
    runtime, (problems, count), direct = matrix.runtime, uniforms.shape, matrix.direct_defines(None)
    empty, dtype = runtime.empty, np.dtype(f"f{plan.real_bytes(direct)}")
    judges, judge_weights = sample or (None, weights)
    size = (len(sample[0]) if sample else matrix.n) // problems * (trials > 1)
    table, centers = empty((problems, count, count + size), dtype), matrix.take(proposals)
    matrix.tabulate(centers, direct, table, proposals, by_center=True)
    fresh, defines = empty((problems, wanted), np.int64), {"OUT": dtype.name}
    own = {"proposals": proposals, "count": count}
    limits = {"row_distances": nearest, "row_weights": weights}
    limits["uniforms"] = runtime.upload(uniforms)
    results = {"wanted": wanted, "fresh": fresh, **kept}

    def launch(kernel: str, threads: int, block: int, **arguments: Any) -> None:
        grid = plan.ceil_div(threads, block), problems
        runtime.bind(kernel, defines, grid, block, **arguments)()

    if trials == 1:
        words = plan.ceil_div(count, plan.WARP)
        own["conflicts"] = empty((problems, words, count), np.int32)
        launch("mark_conflicts", count * plan.WARP, 256, table=table, **own, **limits)
        runtime.bind("accept_seeds", defines, problems, 512, 4 * words, **own, **results)()
        return fresh
    matrix.tabulate(centers, direct, table, judges, by_center=True, first=count)
    own |= {"sample": judges, "sample_size": size, "nearest": empty((problems, count + size))}
    lists = {
        "table": table,
        "closer": empty(table.shape, np.int32),
        "lengths": empty((problems, count), np.int32),
    }
    launch("gather_targets", count + size, 256, **own, row_distances=nearest)
    launch(
        "list_closer", count * plan.WARP, 128,
        **lists, count=count, targets=count + size, nearest=own["nearest"],
    )  # fmt: skip
    runtime.bind(
        "choose_seeds", defines, problems, 512, **lists, **own, **limits, **results,
        sample_weights=judge_weights, trials=trials, scratch=empty((problems, 2 * count)),
    )()  # fmt: skip
    return fresh


class SeedQueue:
    """`Seeds`, with one wait for any number of rounds."""

    def __init__(self, matrix: DeviceMatrix, weights: Any, fractions: np.ndarray, k: int) -> None:
        runtime, problems = matrix.runtime, len(fractions)
        self._matrix, self._weights, self._problems = matrix, weights, problems
        shape = matrix.n // problems, problems
        first = Masses(runtime, None, weights, *shape).add_up().draw(fractions)[0]
        counts, seeds = np.ones(problems, np.int64), runtime.empty((problems, k), np.int64)
        self._kept = {"k": k, "firsts": first, "seeds": seeds, "counts": runtime.upload(counts)}
        self._nearest, self._fresh = matrix.measure(matrix.take(first), None), None
        self._masses = Masses(runtime, self._nearest, weights, *shape)

    def add_round(
        self, randoms: np.ndarray, strata: Strata | None, wanted: int, trials: int
    ) -> None:
        matrix, (fractions, uniforms) = self._matrix, randoms
        if self._fresh is not None:
            centers = matrix.take(self._fresh.reshape(-1))
            labels = Search(matrix, centers, matrix.direct_defines(None), self._problems).once()
            matrix.measure(centers, labels, self._nearest)
        proposals = self._masses.add_up().draw(fractions)[0]
        sample = None if strata is None else self._masses.draw(strata)
        self._fresh = choose(
            matrix, self._weights, self._nearest, proposals, uniforms, wanted, trials, sample,
            self._kept,
        )  # fmt: skip

    def found(self) -> tuple[np.ndarray, np.ndarray]:
        listed = [self._kept[name] for name in ("firsts", "seeds", "counts")]
        firsts, seeds, counts = self._matrix.runtime.download_all(listed)
        seeds[:, 0] = firsts
        return seeds, counts
