"""The child process of `gpukm tune`: checks and times each candidate filter, and reports back."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import wait
from functools import cached_property
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

from gpukm.backends.cuda import check, plan
from gpukm.backends.cuda.labelling import Job, direct_launches
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.plan import Limits, TensorPlan
from gpukm.backends.cuda.probe import probe
from gpukm.backends.cuda.records import Identity
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.status import Status
from gpukm.backends.metric import EUCLIDEAN
from gpukm.errors import DeviceError, describe

CEILING = 0  # as a number of columns, it stands for the products alone


class Sizes(NamedTuple):
    columns: tuple[int, ...] = (128, 384, 768, 1536)
    clusters: int = 4096
    distinct_rows: int = 4099
    rows_per_processor: int = 1024  # four rounds of the largest tile
    ceiling_steps: int = 2048
    repeats: int = 4


class Card(NamedTuple):
    """The first message."""

    identity: Identity
    limits: Limits


class Candidate(NamedTuple):
    """Sent before each trial, so that the parent knows what to blame if nothing follows."""

    columns: int
    tiles: TensorPlan


class Result(NamedTuple):
    candidate: Candidate
    outcome: str
    tflops: float = 0.0


def candidates(limits: Limits, sizes: Sizes) -> list[Candidate]:
    """The ceilings, then each width's plans with its default first."""
    found = []
    for d in sizes.columns:
        default = plan.tensor_plan(d, limits)
        plans = dict.fromkeys([default, *plan.candidate_plans(d, limits)])
        found += [Candidate(d, tiles) for tiles in plans if tiles]
    kinds = sorted({(own.tiles.wgmma, own.tiles.int8) for own in found})
    return [Candidate(CEILING, TensorPlan(64, 4, 64, 3, True, *kind)) for kind in kinds] + found


def serve(parent: Connection, index: int, sizes: Sizes, settled: Collection[Candidate]) -> None:
    """Send the card, each trial that is not `settled`, and None; or a DeviceError.

    It stops early if a trial leaves the card in doubt, since a fault spoils a CUDA context.
    """
    runtime, finding, _ = probe(index)
    if runtime is None:
        parent.send(DeviceError(finding))
        return
    parent.send(Card(runtime.identity, runtime.limits))
    left = [own for own in candidates(runtime.limits, sizes) if own not in settled]
    try:
        with runtime.active():
            # Compiling comes first, so that it counts against no trial's time.
            kernels = [("nearest_tensor" if d else "ceiling", tiles.defines) for d, tiles in left]
            wait([runtime.prepare(*kernel).compiled for kernel in kernels])
            workload = None
            for candidate in left:
                if workload is None or workload.columns != candidate.columns:
                    workload = Workload(runtime, candidate.columns, sizes)
                parent.send(candidate)
                result = workload.attempt(candidate)
                parent.send(result)
                if result.outcome != check.PASSED:
                    return
        parent.send(None)
    except (DeviceError, MemoryError) as error:
        parent.send(DeviceError(describe(error)))


class Workload:
    """A full-size pass at one number of columns."""

    def __init__(self, runtime: Runtime, columns: int, sizes: Sizes) -> None:
        self._runtime = runtime
        self.columns = columns
        self._sizes = sizes
        self._n = runtime.limits.processors * sizes.rows_per_processor - 1

    def attempt(self, candidate: Candidate) -> Result:
        columns, tiles = candidate
        rate = 0.0

        def trial() -> None:
            nonlocal rate
            if columns != CEILING:
                check.check_plan(self._runtime, tiles, columns - check.RAGGED)
            rate = self._ceiling(tiles) if columns == CEILING else self._full_size(tiles)

        return Result(candidate, check.outcome_of(self._runtime, trial), rate)

    @cached_property
    def _data(self) -> tuple[object, np.ndarray, np.ndarray]:
        """The rows on the device, the centres, and the labels by direct differences."""
        runtime, sizes, rng = self._runtime, self._sizes, np.random.default_rng(0)
        centers = rng.standard_normal((sizes.clusters, self.columns), np.float32)
        rows = rng.standard_normal((sizes.distinct_rows, self.columns), np.float32)
        rows[::2] += centers[rng.integers(sizes.clusters, size=len(rows[::2]))]
        rows = rows.astype(np.float16)
        matrix = DeviceMatrix(runtime, runtime.upload(rows), "float16", EUCLIDEAN)
        labels = runtime.empty(len(rows), np.int32)
        job = Job.of(matrix, runtime.upload(centers, np.float64), 1, labels, Status(runtime))
        run(direct_launches(job, matrix.direct_defines(centers)))
        repeated = runtime.upload(np.resize(rows, (self._n, self.columns)))
        return repeated, centers, np.resize(labels.get(), self._n)

    def _full_size(self, tiles: TensorPlan) -> float:
        rows, centers, expected = self._data
        trial = check.Trial(self._runtime, tiles, rows, centers)
        times, answers = [], set()
        for _ in range(self._sizes.repeats):
            times.append(self._seconds(trial.filter))
            answers.add(b"".join(bound.get().tobytes() for bound in trial.bounds.values()))
            if (trial.finish() != expected).any():
                raise check.CheckFailed("a label is wrong at full size")
        if len(answers) > 1:
            raise check.CheckFailed("scores differ from run to run at full size")
        return 2 * self._n * centers.size / min(times) / 1e12

    def _ceiling(self, tiles: TensorPlan) -> float:
        runtime, steps = self._runtime, self._sizes.ceiling_steps
        blocks, lines = 2 * runtime.limits.processors, tiles.threads + plan.TILE_CENTERS
        launch = runtime.bind(
            "ceiling", tiles.defines, blocks, tiles.threads, 2 * lines * tiles.depth,
            steps=steps, totals=runtime.empty(blocks * tiles.threads, np.float32),
        )  # fmt: skip
        products = (
            blocks * steps * tiles.threads * plan.TILE_CENTERS * tiles.depth * (1 + tiles.int8)
        )
        return 2 * products / min(self._seconds(launch) for _ in range(self._sizes.repeats)) / 1e12

    def _seconds(self, launch: Callable[[], None]) -> float:
        synchronize = self._runtime.cupy.cuda.runtime.deviceSynchronize
        synchronize()
        start = time.perf_counter()
        launch()
        synchronize()
        return time.perf_counter() - start
