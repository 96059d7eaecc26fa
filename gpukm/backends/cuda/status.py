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
    """With room for a log of `logged` pairs of floats, which one wait fetches along with it."""

    def __init__(self, runtime: Runtime, logged: int) -> None:
        self._words = runtime.upload([*Fields(), *[0] * 2 * logged], np.int64)
        self.array = self._words[: len(Fields())]
        self.log = self._words[len(Fields()) :].view(np.float64)
        views = (self.array[place : place + 1] for place in range(len(Fields())))
        self.halt, self.found_empty, _, self.moved_count, self.unsettled_count, self.doubt_count = (
            views
        )

    def read(self) -> tuple[Fields, np.ndarray]:
        fields, log = np.split(self._words.get(), [len(Fields())])
        return Fields(*fields.tolist()), log.view(np.float64).reshape(-1, 2)

    def write(self, fields: Fields) -> None:
        self.array.set(np.array(fields, np.int64))
