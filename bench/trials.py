"""One fit's time and inertia, and the time that a peer needs to reach an inertia."""

import math
import time
from collections.abc import Callable, Sequence
from statistics import mean
from typing import Any, NamedTuple

import numpy as np

import gpukm
from bench.data import Data
from bench.measure import Line, change, inertia, labelled_inertia
from bench.peers import Fit, Fitted, fitted
from bench.seeded import SEEDS, median_line

EXACT = 1e-9
FLOAT32 = 1e-3  # how far above the nearest centres' inertia a peer's labels may be
SLOW_SECONDS = 8.0  # a peer that takes longer gets one seed


class Trial(NamedTuple):
    seconds: float
    inertia: float
    held_out: float


class Reached(NamedTuple):
    seconds: float
    note: str
    index: int  # of the budget that the next seed should start from


def scored(rows: Data, found: Fitted, seconds: float, rtol: float) -> Trial:
    held_out = math.nan if rows.held_out is None else inertia(rows.held_out, found[0])
    return Trial(seconds, labelled_inertia(rows.X, *found, rtol), held_out)


def trial(fit: Fit, rows: Data, k: int, seed: int, rtol: float = FLOAT32) -> Trial:
    fit(rows.X[:: rows.X.shape[0] // 1000], 8, seed)  # imports and thread pools
    time.sleep(0.1)  # the threads of the library before spin for a while
    started = time.perf_counter()
    found = fit(rows.X, k, seed)
    return scored(rows, found, time.perf_counter() - started, rtol)


def our_trials(rows: Data, k: int, effort: float = 1) -> list[Trial]:
    def fit(X: Any, k: int, seed: int) -> Fitted:
        return fitted(gpukm.KMeans(k, effort=effort, random_state=seed, device="cpu"), X)

    return [trial(fit, rows, k, seed, EXACT) for seed in SEEDS]


def their_trials(fit: Fit, rows: Data, k: int) -> list[Trial]:
    first = trial(fit, rows, k, SEEDS[0])
    others = SEEDS[1:] if first.seconds < SLOW_SECONDS else ()
    return [first, *(trial(fit, rows, k, seed) for seed in others)]


def seconds_of(trials: list[Trial]) -> list[float]:
    return [own.seconds for own in trials]


def mean_inertia(trials: list[Trial]) -> float:
    return mean(own.inertia for own in trials)


def quality(ours: list[Trial], theirs: list[Trial]) -> str:
    (_, *own), (_, *other) = np.mean(ours, axis=0), np.mean(theirs, axis=0)
    note = f"inertia {change(own[0], other[0])}"
    return note if math.isnan(own[1]) else f"{note}; held out {change(own[1], other[1])}"


def trials_line(work: str, against: str, ours: list[Trial], theirs: list[Trial]) -> Line:
    return median_line(work, against, seconds_of(ours), seconds_of(theirs), quality(ours, theirs))


def time_to_reach(
    target: float,
    budgets: Sequence[float],
    attempt: Callable[[float], tuple[float, float]],
    start: int = 0,
    limit: float = math.inf,
) -> Reached:
    """A peer's time to the inertia `target`, interpolated between the budgets on either side.

    `attempt` gives a budget's seconds and inertia. The search walks up or down from
    `budgets[start]`, and gives up once an attempt has taken over `limit` seconds.
    """
    index = start
    seconds, reached = attempt(budgets[index])
    step = -1 if reached <= target else 1
    while 0 <= index + step < len(budgets) and (step < 0 or seconds <= limit):
        next_seconds, next_reached = attempt(budgets[index + step])
        if (next_reached <= target) != (reached <= target):
            share = (reached - target) / (reached - next_reached)
            low = min(index, index + step)
            note = f"{budgets[low]} to {budgets[low + 1]} epochs"
            return Reached(seconds + share * (next_seconds - seconds), note, low)
        index, seconds, reached = index + step, next_seconds, next_reached
    if step < 0:
        return Reached(seconds, f"already {change(reached, target)} at {budgets[0]} epoch", 0)
    return Reached(seconds, f"still {change(reached, target)} at {budgets[index]} epochs", index)
