"""Picks the filters for labelling from what `gpukm tune` measured on this card.

Only exact labelling asks here. Training scores are unchecked, so they always come from the default
plan, and timing cannot change a result.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from gpukm.backends.cuda import plan
from gpukm.backends.cuda.plan import Limits, TensorPlan

LEAST_INT8_CLUSTERS = 1024  # with fewer, packing the rows again costs about what int8 saves
LEAST_INT8_SAVING = 0.2  # of the fp16 filter's time
LEAST_GAIN = 1.03  # over the default, which is compiled already and shared with training


class Timing(NamedTuple):
    """A plan that passed every check at a number of columns, and its speed there."""

    columns: int
    tiles: TensorPlan
    tflops: float


class Filters(NamedTuple):
    half: TensorPlan
    int8: TensorPlan | None = None
    int8_saving: float = 0.0  # the share of the time that int8 saves on a row that it decides


def parse(stored: Any) -> tuple[Timing, ...]:
    """Timings from their record. One that makes no sense counts as none."""
    try:
        timings = tuple(Timing(int(d), TensorPlan(*own), float(rate)) for d, own, rate in stored)
        return timings if all(isinstance(v, int) for own in timings for v in own.tiles) else ()
    except (TypeError, ValueError):
        return ()


@lru_cache
def choose_filters(
    timings: tuple[Timing, ...], default: TensorPlan, d: int, k: int, limits: Limits
) -> Filters:
    """The fastest plans that fit `d` columns, going by the nearest number of columns above."""
    if not timings:
        return Filters(default)
    measured = {timing.columns for timing in timings}
    columns = min((own for own in measured if own >= d), default=max(measured))
    fitting = {
        own._replace(width=0): own
        for own in plan.candidate_plans(d, limits)
        if own.int8 or own.width == default.width
    }
    rates = {
        fitting[shape]: timing.tflops
        for timing in timings
        if timing.columns == columns
        and timing.tflops > 0
        and (shape := timing.tiles._replace(width=0)) in fitting
    }
    half = max(
        (own for own in rates if not own.int8),
        key=lambda own: rates[own] * (LEAST_GAIN if own == default else 1),
        default=default,
    )
    int8 = max((own for own in rates if own.int8), key=rates.__getitem__, default=None)
    if int8 is None or half not in rates or k < LEAST_INT8_CLUSTERS:
        return Filters(half)
    saving = 1 - rates[half] / rates[int8]
    return Filters(half, int8, saving) if saving >= LEAST_INT8_SAVING else Filters(half)
