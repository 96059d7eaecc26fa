"""Every filter kernel on a card, as `gpukm tune` checks and times it. Nothing is stored."""

from collections.abc import Iterator

import numpy as np

from bench.gpu_card import Card
from bench.measure import Line
from gpukm.backends.cuda.trials import Sizes
from gpukm.backends.cuda.tuning import Tuning

TOY = Sizes((64,), 130, 37, rows_per_processor=300, ceiling_steps=1, repeats=2)
TRIALS_SHARE = 0.75  # of the step's time, which also has to cover starting and printing


def lines(tuning: Tuning) -> Iterator[Line]:
    for (columns, tiles), outcome, rate in tuning.results:
        work = f"the filter at {columns} columns" if columns else "ceiling: products alone"
        if rate and (ceiling := tuning.ceiling(tiles.int8)):
            outcome = f"{rate / ceiling:.0%} of the ceiling"
        yield Line(f"{work}, {tiles.name}", "", rate or np.nan, np.nan, "TFLOP/s", outcome)


def run(card: Card) -> Iterator[Line]:
    tuning = Tuning(0, TOY if card.is_toy else None)
    tuning.run(TRIALS_SHARE * card.seconds)
    yield from lines(tuning)
