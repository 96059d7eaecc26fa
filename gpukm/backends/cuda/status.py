"""The flags and counters that a search's kernels pass to each other."""

from typing import NamedTuple

import numpy as np

from gpukm.backends.cuda.runtime import Runtime


class Fields(NamedTuple):
    halt: int = 0
    running: int = 0  # problems in a Lloyd run
    moved_count: int = -1  # negative: every centre
    unsettled_count: int = -1  # negative: every row
    ambiguous_count: int = 0


class Status:
    def __init__(self, runtime: Runtime) -> None:
        self.array = runtime.upload(Fields(), np.int64)
        views = (self.array[index : index + 1] for index in range(len(Fields())))
        self.halt, self.running, self.moved_count, self.unsettled_count, self.ambiguous_count = (
            views
        )

    def read(self) -> Fields:
        return Fields(*self.array.get().tolist())

    def release(self, running: int) -> None:
        """Clear `halt`, with this many problems running."""
        self.array[:2].set(np.array([0, running], np.int64))
