"""What every backend's rows share, being a single block that is all in memory."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpukm.backends.protocol import BackendArray, Block

Parts = TypeVar("Parts", bound=tuple[Any, ...])


class OneBlock:
    placement = "resident"
    sample_limit = 2**62

    def map_reduce(self: Any, task: Callable[[Block, int], Parts]) -> Parts:
        return task(self, 0)

    def whole(self: Any) -> Block:
        return self

    def batch_count(self: Any, wanted: int) -> int:
        return max(wanted, math.ceil(self.n * self.width / self.backend.batch_values))

    def label(self: Any, centers: np.ndarray) -> tuple[BackendArray, float]:
        labels = self.nearest(centers)
        return labels, self.total(self.residuals(centers, labels))

    @property
    def device(self: Any) -> str:
        return self.backend.name
