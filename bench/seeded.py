"""Lines whose times are medians over three seeds, with each side's range in the notes."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from bench.measure import Line, timed

SEEDS = 0, 1, 2


def over_seeds(call: Callable[[Any], Any], inputs: Sequence[Any]) -> tuple[list[Any], list[float]]:
    """The result and the time for each seed's input."""
    results, times = zip(*(timed(lambda own=own: call(own), 0.5) for own in inputs), strict=True)
    return list(results), list(times)


def spread(times: list[float]) -> str:
    return f"{min(times):.3g} to {max(times):.3g} s" if len(times) > 1 else "one run"


def median_line(work: str, against: str, ours: list[float], theirs: list[float], note: str) -> Line:
    ranges = " against ".join(spread(times) for times in (ours, theirs) if times)
    note = f"{ranges}; {note}" if note else ranges
    return Line(work, against, median(ours), median(theirs or [float("nan")]), note=note)
