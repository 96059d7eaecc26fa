"""Lloyd's state for rows in many blocks: only the centres. Each iteration is one pass."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gpukm.backends.host_training import lloyd_update
from gpukm.backends.protocol import Block, LloydStep

if TYPE_CHECKING:
    from gpukm.datasets.blocks import BlockRows


def _sums(centers: np.ndarray, block: Block, first: int) -> tuple[np.ndarray]:
    return (block.sums(block.nearest(centers), len(centers)),)


class BlockLloyd:
    def __init__(
        self, rows: "BlockRows", centers: np.ndarray, tolerance: float, stride: float
    ) -> None:
        self._rows, self._centers, self._tolerance, self._stride = rows, centers, tolerance, stride
        self._steps: list[LloydStep] = []
        self._is_halted = self._met_empty = False

    def assign(self) -> None:
        if not self._is_halted:
            (self._sums,) = self._rows.map_reduce(partial(_sums, self._centers))

    def update(self) -> None:
        if self._is_halted:
            return
        self._is_halted = self._met_empty = not self._sums[:, -1].all()
        if not self._met_empty:
            self._move(self._sums, self._stride)

    def resume(self, sums: np.ndarray) -> None:
        self._met_empty = False
        self._move(sums, 1)

    def _move(self, sums: np.ndarray, stride: float) -> None:
        self._centers, shift, explained = lloyd_update(self._rows, sums, self._centers, stride)
        self._steps.append(LloydStep(shift, float(explained.sum())))
        self._is_halted = shift <= self._tolerance

    def report(self) -> tuple[list[LloydStep], bool]:
        steps, self._steps = self._steps, []
        return steps, self._met_empty

    def centers(self) -> np.ndarray:
        return self._centers

    def sums(self) -> np.ndarray:
        return self._sums.copy()

    def finish(self, centers: np.ndarray) -> tuple[np.ndarray, float]:
        return self._rows.label(centers)
