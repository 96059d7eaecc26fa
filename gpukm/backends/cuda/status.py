"""The flags and counters that kernels pass to each other. move_centers.cu names the same fields."""

from typing import NamedTuple

import numpy as np

from gpukm.backends.cuda.runtime import Runtime


class Fields(NamedTuple):
    halt: int = 0
    found_empty: int = 0
    steps: int = 0
    moved_count: int = -1  # negative: every centre
    unsettled_count: int = -1  # negative: every row
    doubt_count: int = 0


class Status:
    def __init__(self, runtime: Runtime) -> None:
        self.array = runtime.upload(Fields(), np.int64)
        views = (self.array[place : place + 1] for place in range(len(Fields())))
        self.halt, self.found_empty, _, self.moved_count, self.unsettled_count, self.doubt_count = (
            views
        )

    def read(self) -> Fields:
        return Fields(*self.array.get().tolist())

    def write(self, fields: Fields) -> None:
        self.array.set(np.array(fields, np.int64))
