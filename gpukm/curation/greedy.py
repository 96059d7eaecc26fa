"""The greedy pass: in order, a row is kept unless it matches an earlier row that was kept.

Where the pairs are too many to list, as among a million copies, the rows are halved: the first half
is settled, its kept rows remove what they can of the second, and the rest of that is settled. Kept
rows are far apart, so they have few pairs with any row.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukm.backends import arrays
from gpukm.backends.numpy.threads import map_tiles
from gpukm.curation.axes import RECHECK_COST
from gpukm.curation.criterion import Criterion
from gpukm.curation.join import Join
from gpukm.curation.progress import Progress

PAIRS_PER_ROW = 16
FEWEST_PAIRS = 2**11
MEASURED_VALUES = 2**16  # of each side in a tile, which then stays in cache


class Matches(NamedTuple):
    """Pairs of rows and their measure, sorted by the earlier row's rank."""

    earlier: np.ndarray
    later: np.ndarray
    values: np.ndarray


class Greedy:
    """One criterion's pass over a corpus. Rows of `against` rank before all others."""

    def __init__(self, join: Join, criterion: Criterion, ranks: np.ndarray) -> None:
        self.join, self.criterion, self.ranks = join, criterion, ranks
        self.corpus = join.sketch.corpus
        self.keep = np.ones(self.corpus.total, bool)
        self.duplicate_of = np.full(self.corpus.n, -1)
        self.values = np.full(self.corpus.n, np.nan)

    @property
    def removed(self) -> int:
        return len(self.keep) - int(np.count_nonzero(self.keep))

    def settle(self, left: np.ndarray, right: np.ndarray | None, bar: Progress) -> Matches | None:
        """Settle the rows of `left` or, if it is given, let them remove rows of `right`.

        Both are in order. Returns all the matches, if they were few enough to list at once.
        """
        if not len(left) or (right is not None and not len(right)):
            return Matches(left[:0], left[:0], np.empty(0))
        count = len(left) + (0 if right is None else len(right))
        most = min(max(PAIRS_PER_ROW * count, FEWEST_PAIRS), self.join.budget.pairs)
        reach = self.join.sketch.reach(self.criterion)
        if (pairs := self.join.pairs(left, right, reach, most, bar)) is not None:
            matches = self._matches(*pairs)
            self.apply(matches)
            return matches
        if right is None:
            head, tail = np.array_split(left, 2)
            self.settle(head, None, bar.part(0, 0.25))
            self.settle(self._kept(head), tail, bar.part(0.25, 0.75))
            self.settle(self._kept(tail), None, bar.part(0.75, 1))
        elif len(left) > 1:
            head, tail = np.array_split(left, 2)
            self.settle(head, right, bar.part(0, 0.5))
            self.settle(tail, self._kept(right), bar.part(0.5, 1))
        else:
            head, tail = np.array_split(right, 2)
            self.settle(left, head, bar.part(0, 0.5))
            self.settle(left, tail, bar.part(0.5, 1))
        return None

    def apply(self, matches: Matches) -> None:
        """Run the pass over those of `matches` that meet this criterion."""
        keep, met = self.keep.data, np.flatnonzero(self.criterion.is_met(matches.values))
        for part in np.array_split(met, len(met) // 2**16 + 1):
            used, lists = [], (part, matches.earlier[part], matches.later[part])
            for place, earlier, later in zip(*(own.tolist() for own in lists), strict=True):
                if keep[later] and keep[earlier]:
                    keep[later] = False
                    used.append(place)
            removed = matches.later[used]
            self.duplicate_of[removed] = matches.earlier[used]
            self.values[removed] = matches.values[used]

    def _kept(self, numbers: np.ndarray) -> np.ndarray:
        return numbers[self.keep[numbers]]

    def _matches(self, first: np.ndarray, second: np.ndarray) -> Matches:
        """Measure candidate pairs at full width."""
        values, d = np.empty(len(first)), self.corpus.d
        self.join.charge(len(first) * RECHECK_COST * d)
        step = max(1, self.join.budget.piece_values // d)
        for part in (slice(start, start + step) for start in range(0, len(first), step)):
            sides = self.corpus.gather(first[part]), self.corpus.gather(second[part])
            work = partial(self._measure, sides, values[part])
            map_tiles(work, len(values[part]), max(1, MEASURED_VALUES // d))
        is_met = self.criterion.is_met(values)
        first, second, values = first[is_met], second[is_met], values[is_met]
        is_swapped = self.ranks[first] > self.ranks[second]
        earlier, later = np.where(is_swapped, second, first), np.where(is_swapped, first, second)
        order = self.ranks[earlier].argsort()
        return Matches(earlier[order], later[order], values[order])

    def _measure(
        self, sides: Sequence[tuple[np.ndarray, np.ndarray]], out: np.ndarray, tile: slice
    ) -> None:
        first, second = (arrays.widen_bfloat16(rows[places[tile]]) for rows, places in sides)
        out[tile] = self.criterion.measure(first, second)
