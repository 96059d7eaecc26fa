"""Launches for rounds of seeding."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.check import tensor_filter
from gpukm.backends.cuda.draws import Masses
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.runtime import Launch, run
from gpukm.backends.cuda.search import Search
from gpukm.backends.cuda.tensor import TensorFilter
from gpukm.backends.state import Strata

NO_SEEDS = {"k": 0, "firsts": None, "seeds": None, "counts": None}
# A proposal is closer than any seed to about one target in as many as there are seeds. From this
# many, it pays to find those on tensor cores and measure only them.
FILTERED_SEEDS = 64


class Choice:
    """`launches` do `Block.choose_seeds` into `fresh`. seeds.cuh says what `kept` is for.

    With a `tensor` filter, there must be one problem and several trials.
    """

    def __init__(
        self,
        matrix: DeviceMatrix,
        weights: Any,
        nearest: Any,
        proposals: Any,
        uniforms: Any,
        wanted: int,
        trials: int,
        sample: tuple[Any, Any] | None,
        kept: dict[str, Any] = NO_SEEDS,
        tensor: TensorFilter | None = None,
    ) -> None:
        self._matrix, self._direct, runtime = matrix, matrix.direct_defines(None), matrix.runtime
        self._problems, self._count = problems, count = uniforms.shape
        self._dtype = np.dtype("f4" if tensor else f"f{plan.real_bytes(self._direct)}")
        self._defines = {"OUT": f"float{8 * self._dtype.itemsize}"}
        self.fresh = runtime.empty((problems, wanted), np.int64)
        self.launches: list[Launch] = []
        own = {"proposals": proposals, "count": count}
        limits = {"row_distances": nearest, "row_weights": weights, "uniforms": uniforms}
        results = {"wanted": wanted, "fresh": self.fresh, **kept}

        if trials == 1:
            words, table = plan.ceil_div(count, plan.WARP), self._table(proposals, None, 0)
            own["conflicts"] = runtime.empty((problems, words, count), np.int32)
            self._add("mark_conflicts", count * plan.WARP, 256, table=table, **own, **limits)
            self.launches.append(
                runtime.bind(
                    "accept_seeds", self._defines, problems, 512, 4 * words, **own, **results
                )
            )
            return
        judges, judge_weights = sample or (None, weights)
        size = (len(sample[0]) if sample else matrix.n) // problems
        targets = runtime.empty(count + size, np.int64) if tensor else None
        own |= {"sample": judges, "sample_size": size}
        own["nearest"] = runtime.empty((problems, count + size))
        self._add(
            "gather_targets", count + size, 256, **own, row_distances=nearest, targets=targets
        )
        table = self._bounds(tensor, targets) if tensor else self._table(proposals, judges, size)
        lists = {
            "table": table,
            "stride": table.shape[-1],
            "closer": runtime.empty(table.shape, np.int32),
            "lengths": runtime.empty((problems, count), np.int32),
        }
        self._add(
            "list_closer", count * plan.WARP, 128, **lists, count=count, targets=count + size,
            nearest=own["nearest"], scale=tensor.scale**2 if tensor else 1,
        )  # fmt: skip
        if tensor:
            self.launches.append(runtime.bind(
                "measure_closer", self._direct, count, 256,
                **matrix.arguments, targets=targets, **lists,
            ))  # fmt: skip
        self.launches.append(runtime.bind(
            "choose_seeds", self._defines, problems, 512, **lists, **own, **limits, **results,
            sample_weights=judge_weights, trials=trials,
            scratch=runtime.empty((problems, 2 * count)),
        ))  # fmt: skip

    def _add(self, kernel: str, threads: int, block: int, **arguments: Any) -> None:
        grid, bind = (plan.ceil_div(threads, block), self._problems), self._matrix.runtime.bind
        self.launches.append(bind(kernel, self._defines, grid, block, **arguments))

    def _table(self, proposals: Any, judges: Any, size: int) -> Any:
        """Of direct distances from each proposal to the proposals, and then to `size` judges."""
        matrix, count = self._matrix, self._count
        table = matrix.runtime.empty((self._problems, count, count + size), self._dtype)
        centers, take = matrix.taking(proposals)
        tabulating = partial(matrix.tabulating, centers, self._direct, table, by_center=True)
        self.launches += [take, *tabulating(proposals)]
        if size:
            self.launches += tabulating(judges, first=count)
        return table

    def _bounds(self, tensor: TensorFilter, targets: Any) -> Any:
        """As `_table`, but of lower bounds, in the filter's scale."""
        count, padded = self._count, plan.round_up(len(targets), plan.TILE_CENTERS)
        rows, centers = tensor.buffers(count), tensor.buffers(padded)
        table = tensor.runtime.empty((count, padded), np.float32)
        self.launches += [
            tensor.pack_rows(rows, count, listed=targets),
            tensor.pack_rows(
                centers, len(targets), listed=targets, padded_count=padded, multiple=-2
            ),
            tensor.tabulating(rows, count, centers, table),
        ]
        return table


class _Shape(NamedTuple):
    proposals: int  # for each problem
    judges: int  # in the sample, or 0 for none
    jitters: int
    wanted: int
    trials: int
    is_filtered: bool


class _Round:
    """The launches and arrays of a round, which later ones of the same shape use again."""

    def __init__(self, queue: "SeedQueue", shape: _Shape) -> None:
        matrix, masses, problems = queue.matrix, queue.masses, queue.problems
        self.shape, self._matrix, self._nearest = shape, matrix, queue.nearest
        self.randoms = matrix.runtime.empty((2, problems, shape.proposals))
        (proposals, _), draw = masses.drawing(self.randoms[0])
        self.choosing, sample = [*masses.adding_up, draw], None
        if shape.judges:
            self.jitters = matrix.runtime.empty((1, shape.jitters))
            sample, draw = masses.drawing(self.jitters, shape.judges)
            self.choosing.append(draw)
        choice = Choice(
            matrix, queue.weights, queue.nearest, proposals, self.randoms[1], shape.wanted,
            shape.trials, sample, queue.kept, tensor_filter(matrix) if shape.is_filtered else None,
        )  # fmt: skip
        self._fresh = choice.fresh
        self.choosing += choice.launches

    @cached_property
    def lowering(self) -> list[Launch]:
        """Brings each row's D² up to date with the round's seeds."""
        matrix, fresh = self._matrix, self._fresh
        centers, take = matrix.taking(fresh.reshape(-1))
        search = Search(matrix, centers, matrix.direct_defines(None), len(fresh))
        reset = partial(matrix.runtime.clear, search.status.ambiguous_count)
        lower = matrix.measuring(centers, search.labels, self._nearest, keeps_lower=True)
        return [take, *search.launches(), *lower, reset]


class SeedQueue:
    """`Seeds`, with one wait for any number of rounds."""

    def __init__(self, matrix: DeviceMatrix, weights: Any, fractions: np.ndarray, k: int) -> None:
        runtime, problems = matrix.runtime, len(fractions)
        self.matrix, self.weights, self.problems = matrix, weights, problems
        shape = matrix.n // problems, problems
        first = Masses(runtime, None, weights, *shape).draw(fractions)[0]
        counts, seeds = np.ones(problems, np.int64), runtime.empty((problems, k), np.int64)
        self.kept = {"k": k, "firsts": first, "seeds": seeds, "counts": runtime.upload(counts)}
        self.nearest = matrix.measure(matrix.take(first), None)
        self.masses = Masses(runtime, self.nearest, weights, *shape)
        self._round: _Round | None = None
        self._expected = 1  # seeds so far, if every round has found all that it wanted

    def _is_filtered(self, trials: int) -> bool:
        """The table must be in float32, and rows long enough to keep a warp busy."""
        matrix = self.matrix
        if trials == 1 or self.problems > 1 or self._expected < FILTERED_SEEDS:
            return False
        fits_float = matrix.metric.is_unit or matrix.direct_defines(None)["REAL"] == "float"
        return fits_float and matrix.d >= plan.WARP

    def add_round(
        self, randoms: np.ndarray, strata: Strata | None, wanted: int, trials: int
    ) -> None:
        runtime, sizes = (
            self.matrix.runtime,
            (strata.count, len(strata.jitters)) if strata else (0, 0),
        )
        shape = _Shape(randoms.shape[2], *sizes, wanted, trials, self._is_filtered(trials))
        if self._round:
            run(self._round.lowering)
        if not (self._round and self._round.shape == shape):
            self._round = None  # so that the next can have its memory
            self._round = _Round(self, shape)
        runtime.write(self._round.randoms, randoms)
        if strata:
            runtime.write(self._round.jitters, strata.jitters[None])
        run(self._round.choosing)
        self._expected += wanted

    def found(self) -> tuple[np.ndarray, np.ndarray]:
        listed = [self.kept[name] for name in ("firsts", "seeds", "counts")]
        firsts, seeds, counts = self.matrix.runtime.download_all(listed)
        seeds[:, 0], self._expected = firsts, int(counts.min())
        return seeds, counts
