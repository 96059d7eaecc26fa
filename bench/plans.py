"""Every filter kernel on a card, as `gpukm tune` checks and times it. Nothing is stored."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from bench.measure import Line
from gpukm.backends.cuda.tuning import Tuning

SECONDS = 120


def lines(tuning: Tuning) -> Iterator[Line]:
    for (columns, tiles), outcome, rate in tuning.results:
        work = f"the filter at {columns} columns" if columns else "ceiling: products alone"
        if rate and (ceiling := tuning.ceiling(tiles.int8)):
            outcome = f"{rate / ceiling:.0%} of the ceiling"
        yield Line(work, "", rate or np.nan, np.nan, "TFLOP/s", f"{tiles.name}; {outcome}")


def run(options: Namespace) -> Iterator[Line]:
    tuning = Tuning(0)
    tuning.run(options.seconds or SECONDS)
    yield from lines(tuning)
