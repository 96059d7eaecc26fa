"""Lloyd's labels and sums on the CPU, for less than a whole pass where that will do."""

from typing import Any

import numpy as np

from gpukm.backends.numpy.pruning import Labelling
from gpukm.backends.numpy.stack import PackedStack
from gpukm.backends.numpy.sums import sums_by_label, tile_sums
from gpukm.backends.protocol import Block

# A sum is rebuilt once what has been subtracted from it is this much larger than what is left.
CANCELLATION_LIMIT = 2.0**16
# Up to this many values, summing afresh costs less than the bookkeeping.
FEW_VALUES = 2**14
# Stopped problems leave their stack once they are this share of it.
STOPPED_SHARE = 0.25


class StackSums:
    """Leaves out the problems that have stopped."""

    def __init__(self, rows: Block, stack: PackedStack) -> None:
        self._stack, self._members, self.label = stack, np.arange(rows.problems), rows.label
        self._weights = np.ones(rows.n) if rows.weights is None else rows.weights

    def sums(self, centers: np.ndarray, is_running: np.ndarray) -> tuple[np.ndarray, Any]:
        kept, d = np.flatnonzero(is_running[self._members]), centers.shape[1]
        # A problem that an empty cluster halted runs again before this is next called.
        if len(kept) <= (1 - STOPPED_SHARE) * len(self._members):
            self._weights = self._weights.reshape(len(self._members), -1)[kept].ravel()
            self._stack, self._members = self._stack.only(kept), self._members[kept]
        own = centers.reshape(len(is_running), -1, d)[self._members]
        labels, sums = self._stack.nearest(own), np.ones((len(is_running), own.shape[1], d + 1))
        found = np.zeros((own.size // d, d + 1))
        totals = tile_sums(self._stack.rows.reshape(-1, d), labels, self._weights)
        found[: len(totals), :d], found[:, d] = (
            totals,
            np.bincount(labels, self._weights, len(found)),
        )
        sums[self._members] = found.reshape(len(own), -1, d + 1)
        return sums.reshape(-1, d + 1), True


class PrunedSums:
    """Sums follow only the rows that change cluster."""

    def __init__(self, rows: Block, labelling: Labelling) -> None:
        self._rows, self._labelling, self.labels = rows, labelling, labelling.labels
        self._sums = np.empty((0, 0))

    def sums(self, centers: np.ndarray, is_running: np.ndarray) -> tuple[np.ndarray, Any]:
        (changed, before), rows = self._labelling.follow(centers), self._rows
        if len(self._sums) and len(changed) <= rows.n / 4 and rows.n * rows.width > FEW_VALUES:
            return self._sums, len(changed) > 0 and self._move_rows(changed, before)
        self._sums = self._sum(None, self.labels, len(centers))
        self._subtracted = np.zeros(self._sums.shape, np.float32)
        return self._sums, True

    def label(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._labelling.follow(centers)
        return self.labels, self._rows.totals(centers, self.labels)

    def _sum(self, index: np.ndarray | None, labels: np.ndarray, k: int) -> np.ndarray:
        weights = self._rows.weights
        if weights is not None and index is not None:
            weights = weights[index]
        return sums_by_label(self._labelling.tiles, index, labels, weights, k)

    def _move_rows(self, changed: np.ndarray, before: np.ndarray) -> np.ndarray:
        after = self.labels[changed]
        is_touched = np.zeros(len(self._sums), bool)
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
        return is_touched
