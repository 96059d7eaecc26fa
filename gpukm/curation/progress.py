"""A progress bar for work that splits into parts as it goes."""

import copy
from typing import Any


class Progress:
    """A stretch of the current stage's bar."""

    def __init__(self, is_shown: bool) -> None:
        self.is_shown = is_shown
        self.start, self.length = 0.0, 1.0
        self._bar: Any = None

    def begin(self, stage: str) -> None:
        self.close()
        if self.is_shown:
            from tqdm import tqdm

            layout = "{l_bar}{bar}| {elapsed}<{remaining}"
            self._bar = tqdm(desc=stage, total=1.0, bar_format=layout, leave=False)

    def part(self, start: float, stop: float) -> "Progress":
        part = copy.copy(self)
        part.start, part.length = self.start + start * self.length, (stop - start) * self.length
        return part

    def reach(self, share: float) -> None:
        """The bar never runs backwards, even when work is done again."""
        if self._bar is not None:
            self._bar.update(max(0.0, min(self.start + share * self.length, 0.999) - self._bar.n))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
