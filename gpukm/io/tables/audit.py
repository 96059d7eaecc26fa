"""Checks that need all of a table's rows: counting its gaps, and finding a row of totals."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from gpukm.io.tables.reader import Batch

TOTAL = re.compile(
    r"\W*((grand|sub)\W?)?(totals?|totale|totaal|all|sum|summe|gesamt\w*|average|mean|overall"
    r"|合计|合計)\b.{0,24}",
    re.I,
)
EXACT, ROUNDED = 1e-6, 0.02  # relative differences
MANY_ROWS = 12  # with fewer, a column may add up by chance
FIRST_ROWS = 100  # which show how large a row usually is
LAST_ROWS = 3  # totals may be followed by means


class Gaps:
    """Counts missing values, for one error about them all."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names  # of each value in a row
        self.rows = 0
        self.by_column: Counter[str] = Counter()
        self.first = ""

    def add(self, values: np.ndarray, where: Callable[[int], str]) -> None:
        is_gap = np.isnan(values)
        if len(rows := np.flatnonzero(is_gap.any(axis=1))):
            column = self.names[is_gap[rows[0]].argmax()]
            self.first = self.first or f"{where(int(rows[0]))}, column {column!r}"
            self.rows += len(rows)
            counts = is_gap.sum(axis=0)
            self.by_column += Counter({self.names[i]: int(counts[i]) for i in counts.nonzero()[0]})

    def check(self) -> None:
        if self.rows:
            counts = ", ".join(
                f"{count:,} in {name}" for name, count in self.by_column.most_common(6)
            )
            raise ValueError(
                f"{self.rows:,} row(s) have a missing value ({counts}), the first in {self.first}; "
                "use --missing drop to leave such rows without a cluster, or --missing median to "
                "fill the gaps (missing= in Python)"
            )


class Totals:
    """A row that adds up the others would become a cluster of its own."""

    def __init__(self, d: int) -> None:
        self.sums, self.count = np.zeros(d), 0
        self.head = self.tail = np.empty((0, d))

    def add(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        """Returns the plain sums of these values, which are NaN for a column with a gap."""
        with np.errstate(all="ignore"):
            sums = np.einsum("ij->j", values, dtype=np.float64)
            self.sums += np.nansum(values, 0, np.float64) if np.isnan(sums).any() else sums
        if not self.count:
            self.first_batch = batch
        if self.count < FIRST_ROWS:
            self.head = np.nan_to_num(np.vstack([self.head, values[:FIRST_ROWS]]))
        self.tail = np.vstack([self.tail, values[-LAST_ROWS:]])[-LAST_ROWS:]
        self.count, self.last_batch = self.count + len(values), batch
        return sums

    def check(self, last_texts: Callable[[], list[list[str]]]) -> None:
        if self.count < 3 or not np.isfinite(self.sums).all():
            return
        others = self.sums.copy()
        for back, row in enumerate(np.nan_to_num(self.tail[::-1])[: self.count - 2], 1):
            others -= row
            peers = self.head[: self.count - back]
            is_sum, is_mean = (_agree(row, others / by, ROUNDED) for by in (1, self.count - back))
            is_likely = is_sum.any() or (is_mean.any() and is_mean[row != 0].all())
            is_likely |= back == 1 and _stands_out(row, peers).all()
            texts = last_texts()[-back : -back + 1 or None] if is_likely else []
            is_named = any(TOTAL.fullmatch(text) for own in texts for text in own)
            if is_named or (back == 1 and self._adds_up(row, others, peers)):
                where = self.last_batch.where(max(len(self.last_batch.columns) - back, 0))
                raise ValueError(f"it ends with totals, in {where}; remove that row")
        if self._adds_up(self.head[0], self.sums - self.head[0], self.head[1:]):
            where = self.first_batch.where(0)
            raise ValueError(f"it starts with totals, in {where}; remove that row")

    def _adds_up(self, row: np.ndarray, others: np.ndarray, peers: np.ndarray) -> bool:
        """Whether a row with no telling name is their sum, in more columns than chance allows."""
        is_large, filled = _stands_out(row, peers), np.count_nonzero(row)
        exact, close = (np.sum(_agree(row, others, own) & is_large) for own in (EXACT, ROUNDED))
        if self.count >= MANY_ROWS:  # some columns may have means, and not sums
            return bool(2 * exact >= filled > 0 or close == filled > 1)
        return bool(
            filled > 1 and (exact if self.count < 6 else close) == filled and self.count > 3
        )


def _stands_out(row: np.ndarray, peers: np.ndarray) -> np.ndarray:
    return np.abs(row) > np.abs(peers).max(axis=0)


def may_be_totals(rows: np.ndarray, sums: np.ndarray) -> bool:
    """A quick test of the first and last of `rows`, given the `sums` of all."""
    ends = rows[[0, -1]].astype(np.float64)
    is_sum, is_mean = _agree(ends, sums - ends, ROUNDED), _agree(ends[1], sums / len(rows), ROUNDED)
    is_sum &= _stands_out(ends, rows[1 : len(rows) - 1][:FIRST_ROWS] if len(rows) > 2 else ends)
    return bool(is_sum.any() or is_mean[ends[1] != 0].all())


def refuse_infinity(values: np.ndarray, names: Sequence[str], batch: Batch) -> None:
    if len(found := np.argwhere(np.isinf(values))):
        row, column = found[0].tolist()
        raise ValueError(f"it has 'inf' in {batch.where(row)}, column {names[column]!r}")


def _agree(row: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    return np.isclose(row, expected, tolerance, 0) & (row != 0)
