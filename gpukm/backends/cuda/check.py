"""Checks a tensor-core filter against float64 on the card itself, before anything relies on it.

The PTX manual leaves the rounding of tensor cores open, and the filter's bounds assume a limit.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpukm.backends.cuda import plan, records
from gpukm.backends.cuda.labelling import Job, TensorLabelling
from gpukm.backends.cuda.matrix import DeviceMatrix
from gpukm.backends.cuda.plan import TensorPlan
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.status import Status
from gpukm.backends.cuda.tensor import Packed, TensorFilter
from gpukm.backends.cuda.tuned import Filters
from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.state import Moments
from gpukm.errors import DeviceError, DeviceMemoryError

# Neither fills its last tile, and a bucket of the centres is more than a warp re-checks.
ROWS = 300
CLUSTERS = 270
MOST_COLUMNS = 1100  # wider rows take the same plan, and their bounds grow faster than their errors
RAGGED = 3  # columns short of a whole step
PASSED = "passed"

_verdicts: WeakKeyDictionary[Runtime, dict[str, str]] = WeakKeyDictionary()
_lock = threading.Lock()


class CheckFailed(Exception):
    pass


def tensor_filter(matrix: DeviceMatrix) -> TensorFilter | None:
    """The filter for these rows, or None if direct differences should do the work."""
    runtime = matrix.runtime
    tiles = plan.tensor_plan(matrix.d, runtime.limits) if matrix.suits_tensor_cores else None
    if tiles is None:
        return None
    if (outcome := verdict(runtime, tiles, matrix.element)) == PASSED:
        return TensorFilter(matrix, tiles)
    runtime.distrust_tensor_cores()
    warnings.warn(
        f"On cuda:{runtime.index}, the tensor-core filter failed its check: {outcome}. Direct "
        "differences are used instead, which are exact but slower. "
        "`gpukm tune --reset` forgets this verdict.",
        stacklevel=2,
    )
    return None


def default_plans(limits: plan.Limits) -> dict[str, TensorPlan]:
    """Each default plan by name, at its widest."""
    plans = (
        plan.tensor_plan(d, limits._replace(trusts_tensor_cores=True))
        for d in range(32, MOST_COLUMNS, 32)
    )
    return {tiles.name: tiles for tiles in plans if tiles}


def all_verdicts(runtime: Runtime) -> dict[str, str]:
    """On each default plan, by name."""
    plans = default_plans(runtime.limits)
    for tiles in plans.values():
        runtime.prepare("nearest_tensor", tiles.defines)
    return {name: verdict(runtime, tiles) for name, tiles in plans.items()}


def verdict(runtime: Runtime, tiles: TensorPlan, element: str = "float32") -> str:
    """PASSED, or what went wrong with this default plan. It is checked once, and remembered.

    If NumPy has floats of the caller's `element` type, the check shares the caller's kernels.
    """
    with _lock:
        if runtime not in _verdicts:
            stored = records.read(runtime.identity, "check")
            _verdicts[runtime] = stored if isinstance(stored, dict) else {}
        known, dtype = _verdicts[runtime], element if element.startswith("float") else "float64"
        if tiles.name not in known:
            runtime.cupy.cuda.runtime.deviceSynchronize()  # an earlier fault is not the plan's
            widest = default_plans(runtime.limits)[tiles.name]
            known[tiles.name] = outcome_of(
                runtime, lambda: check_plan(runtime, widest, widest.width - RAGGED, dtype)
            )
            with suppress(OSError):  # each process then checks for itself
                records.write(runtime.identity, "check", known)
        return known[tiles.name]


def check_plan(runtime: Runtime, tiles: TensorPlan, d: int, dtype: str = "float32") -> None:
    """Raises `CheckFailed`. One of the cases shares the centres out between two blocks.

    The rows are measured on the host, which saves compiling a kernel for their odd width.
    """
    for ranges, (name, values, centers) in zip((1, 2, 1), hard_cases(d), strict=True):
        rows = values.astype(dtype)
        mean = rows.mean(axis=0, dtype=np.float64)
        bounds = Moments(len(rows), mean, np.nan, abs(rows - mean).max(), float(abs(rows).max()))
        try:
            Trial(runtime, tiles, runtime.upload(rows), centers, ranges, bounds).check(
                rows, centers
            )
        except CheckFailed as failure:
            raise CheckFailed(f"{failure} on {name}") from None


def outcome_of(runtime: Runtime, trial: Callable[[], None]) -> str:
    """PASSED, or what went wrong."""
    try:
        trial()
    except CheckFailed as failure:
        return str(failure)
    except Exception as error:
        # These say nothing about the kernel.
        if isinstance(error, DeviceError | MemoryError) or runtime.is_out_of_memory(error):
            raise
        return " ".join(f"{type(error).__name__}: {error}".split())[:240]
    return PASSED


def hard_cases(d: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((CLUSTERS, d), np.float32)
    first, second = centers[rng.integers(CLUSTERS, size=(2, ROWS))]
    yield "clusters", first + rng.standard_normal((ROWS, d), np.float32) / 2, centers

    share = 0.5 + rng.normal(size=(ROWS, 1)) * 10.0 ** rng.uniform(-8, -3, size=(ROWS, 1))
    yield "near-ties", (first + share * (second - first)).astype(np.float32), centers

    # One large column sets the sum's exponent. Every other product of a pair has the same sign and
    # size, so truncation errors add up, and the sizes sweep past wherever the card truncates.
    def spiked(count: int) -> np.ndarray:
        small = np.broadcast_to(2.0 ** rng.uniform(-13, -8, size=(count, 1)), (count, d - 1))
        return np.column_stack([np.ones(count), small]).astype(np.float16).astype(np.float32)

    half = spiked(ROWS // 2)
    yield "worst-case accumulation", np.concatenate([half, -half]), spiked(CLUSTERS)


class Trial:
    """Labels rows on the device with one plan, keeping what its own pass found."""

    def __init__(
        self,
        runtime: Runtime,
        tiles: TensorPlan,
        rows: Any,
        centers: np.ndarray,
        ranges: int | None = None,
        bounds: Moments | None = None,
    ) -> None:
        self._runtime = runtime
        self._tiles = tiles
        matrix = DeviceMatrix(runtime, rows, rows.dtype.name, EUCLIDEAN)
        matrix.bounds = bounds or matrix.moments
        default = plan.tensor_plan(matrix.d, runtime.limits._replace(trusts_tensor_cores=True))
        assert default
        runtime.prepare("nearest_tensor", tiles.defines)
        runtime.prepare("recheck", matrix.defines)
        self._tensor = TensorFilter(matrix, default, keeps_copy=True)
        labels, on_device = runtime.empty(matrix.n, np.int32), runtime.upload(centers, np.float64)
        self.job = Job.of(matrix, on_device, 1, labels, Status(runtime))
        filters = Filters(default, tiles, np.inf) if tiles.int8 else Filters(tiles)
        if tiles.int8 and not self._tensor.has_int8(tiles):
            raise DeviceMemoryError(f"cuda:{runtime.index} has no room for the trial's int8 rows.")
        self._labelling = TensorLabelling(self.job, self._tensor, filters, ranges)
        self.bounds = {name: runtime.empty(matrix.n, np.float32) for name in ("uppers", "others")}
        self._own_pass, *self._rest = self._labelling.stages(**self.bounds)

    def filter(self) -> None:
        self.job.ambiguous_count.set(np.zeros(1, np.int64))
        run(self._own_pass)

    def finish(self) -> np.ndarray:
        for stage in self._rest:
            run(stage)
        return self.job.labels.get()

    def check(self, rows: np.ndarray, centers: np.ndarray) -> None:
        self.filter()
        leaders, every_row = self.job.labels.get(), np.arange(len(rows))
        uppers, others = (np.float64(bound.get()) for bound in self.bounds.values())
        _require((leaders >= 0) & (leaders < len(centers)), "a label is out of range")

        origin, scale = self._tensor.origin.get()[: rows.shape[1]], self._tensor.scale
        x, c = (rows - origin) * scale, (centers - origin) * scale
        lengths = (x * x).sum(axis=1, keepdims=True) + (c * c).sum(axis=1)
        distances, rounding = lengths - 2 * x @ c.T, 2.0**-40 * lengths
        _require(uppers >= distances[every_row, leaders], "an upper bound is too low")
        rivals = np.where(leaders[:, None] == np.arange(len(centers)), np.inf, distances)
        _require(others <= rivals.min(axis=1), "a lower bound is too high")

        scores, widths = self._exact_scores(len(centers))
        allowed = plan.accumulation_error(self._tiles.width) * lengths.max(axis=1)
        errors = uppers - (scores + widths)[every_row, leaders]
        _require(abs(errors) <= allowed, "a sum is less accurate than the bounds allow")
        # Scores below zero are all candidates, and are not ranked among themselves.
        excess = scores[every_row, leaders] - np.maximum(scores.min(axis=1), 0)
        _require(excess <= 2 * allowed, "the lowest score was missed")

        labels = self.finish()
        _require((labels >= 0) & (labels < len(centers)), "a label is out of range")
        is_nearest = (distances - rounding)[every_row, labels] <= (distances + rounding).min(axis=1)
        _require(is_nearest, "a label is wrong")

    def _exact_scores(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Every score in float64 from the packed vectors, and what makes it an upper bound."""
        matrix, labelling = self.job.matrix, self._labelling
        if labelling.int8_centers:
            sides = [_unpacked(*own) for own in (matrix.packed_int8[0], labelling.int8_centers)]
        else:
            sides = [_unpacked(matrix.packed), _unpacked(labelling.centers)]
        (x, row_biases, row_error_bounds), (c, center_biases, center_error_bounds) = sides
        scores = x @ c[:k].T + row_biases[:, None] + center_biases[:k]
        return scores, row_error_bounds[:, None] + center_error_bounds[:k]


def _unpacked(packed: Packed, steps: Any = None) -> list[np.ndarray]:
    values, biases, error_bounds = (part.get() for part in packed)
    if steps is not None:
        values = values.view(np.int8) * steps.get()[:, None].astype(np.float64)
    return [part.astype(np.float64) for part in (values, biases, error_bounds)]


def _require(holds: np.ndarray, complaint: str) -> None:
    if not holds.all():
        raise CheckFailed(complaint)
