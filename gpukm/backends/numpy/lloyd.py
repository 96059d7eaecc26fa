"""The state of a Lloyd run on the CPU. Sums follow only the rows that change cluster."""

from typing import TYPE_CHECKING

import numpy as np

from gpukm.backends.host_training import lloyd_update
from gpukm.backends.numpy.pruning import Labelling
from gpukm.backends.numpy.sums import sums_by_label
from gpukm.backends.protocol import LloydStep

if TYPE_CHECKING:
    from gpukm.backends.numpy.rows import NumpyRows

# A sum is rebuilt once what has been subtracted from it is this much larger than what is left.
CANCELLATION_LIMIT = 2.0**16
# Up to this many values, summing afresh costs less than the bookkeeping.
FEW_VALUES = 2**14


class NumpyLloyd:
    def __init__(self, rows: "NumpyRows", centers: np.ndarray, stride: float) -> None:
        self._rows, self._centers, self._stride = rows, centers, stride
        self._labelling = Labelling(rows.tiles, centers, rows.prepared(centers))
        self.labels = self._labelling.labels
        self._explained = np.zeros(len(centers))
        self._steps: list[LloydStep] = []
        self._stopped = False
        self._sum_afresh()

    def assign(self) -> None:
        changed, before = self._labelling.follow(self._centers)
        rows = self._rows
        if len(changed) > rows.n / 4 or (len(changed) and rows.n * rows.tiles.width <= FEW_VALUES):
            self._sum_afresh()
        elif len(changed):
            self._move_rows(changed, before)

    def _sum(self, index: np.ndarray | None, labels: np.ndarray, k: int) -> np.ndarray:
        weights = self._rows.weights
        if weights is not None and index is not None:
            weights = weights[index]
        return sums_by_label(self._rows.tiles, index, labels, weights, k)

    def _sum_afresh(self) -> None:
        k = len(self._centers)
        self._sums = self._sum(None, self.labels, k)
        self._subtracted = np.zeros(self._sums.shape, np.float32)
        self._outdated = np.ones(k, bool)

    def _move_rows(self, changed: np.ndarray, before: np.ndarray) -> None:
        after = self.labels[changed]
        is_touched = np.zeros(len(self._centers), bool)
        is_touched[before] = is_touched[after] = True
        touched, place = np.flatnonzero(is_touched), np.cumsum(is_touched) - 1
        places = np.concatenate([place[before], place[after] + len(touched)])
        both = self._sum(np.concatenate([changed, changed]), places, 2 * len(touched))
        gone, sums = both[: len(touched)], both[len(touched) :]
        sums += self._sums[touched]
        sums -= gone
        subtracted = self._subtracted[touched] + np.abs(gone)
        is_worn = (subtracted > CANCELLATION_LIMIT * np.abs(sums)).any(axis=1)
        if is_worn.any():
            members = np.flatnonzero(np.isin(self.labels, touched[is_worn]))
            worn_place = np.searchsorted(touched[is_worn], self.labels[members])
            sums[is_worn] = self._sum(members, worn_place, int(is_worn.sum()))
            subtracted[is_worn] = 0
        self._sums[touched], self._subtracted[touched] = sums, subtracted
        self._outdated |= is_touched

    def update(self) -> None:
        self._stopped = not self._sums[:, -1].all()
        if not self._stopped:
            self._move_centers(self._sums, self._stride)

    def resume(self, sums: np.ndarray) -> None:
        self._stopped = False
        self._outdated[:] = True
        self._move_centers(sums, 1)
        self._outdated[:] = True  # these centres do not come from the run's own sums

    def _move_centers(self, sums: np.ndarray, stride: float) -> None:
        which = np.flatnonzero(self._outdated)
        moved, shift, self._explained[which] = lloyd_update(
            self._rows, sums[which], self._centers[which], stride
        )
        self._centers = self._centers.copy()
        self._centers[which] = moved
        self._outdated[:] = stride != 1
        self._steps.append(LloydStep(shift, float(self._explained.sum())))

    def report(self) -> tuple[list[LloydStep], bool]:
        steps, self._steps = self._steps, []
        return steps, self._stopped

    def centers(self) -> np.ndarray:
        return self._centers

    def sums(self) -> np.ndarray:
        return self._sums.copy()

    def finish(self, centers: np.ndarray) -> tuple[np.ndarray, float]:
        self._labelling.follow(centers)
        return self.labels, self._rows.total(self._rows.residuals(centers, self.labels))
