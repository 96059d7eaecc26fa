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
PLAIN_TOTAL = re.compile(r"\W*(grand )?totals?\W*", re.I)
FEWEST_SUMMED = 4  # with fewer rows, one may be the sum of the others by chance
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
        self.last = np.empty((0, d))
        self.first: tuple[np.ndarray, Batch] | None = None

    def add(self, values: np.ndarray, batch: Batch) -> np.ndarray:
        """Returns the plain sums of these values, which are NaN for a column with a gap."""
        with np.errstate(all="ignore"):
            sums = np.einsum("ij->j", values, dtype=np.float64)
            self.sums += np.nansum(values, 0, np.float64) if np.isnan(sums).any() else sums
        self.first = self.first or (values[0].copy(), batch)
        self.last = np.vstack([self.last, values[-LAST_ROWS:]])[-LAST_ROWS:]
        self.count, self.batch = self.count + len(values), batch
        return sums

    def check(self, last_cells: list[list[str]]) -> None:
        if self.first is None or self.count < 3 or not np.isfinite(self.sums).all():
            return
        others = self.sums.copy()
        for back, row in enumerate(np.nan_to_num(self.last[::-1])[: self.count - 2], 1):
            others -= row
            cells = last_cells[-back] if back <= len(last_cells) else []
            label = next((cell for cell in cells if TOTAL.fullmatch(cell)), None)
            is_sum = _agree(row, others, 1e-4 if label else 1e-6)
            is_mean = _agree(row, others / (self.count - back), 1e-2)
            is_named = bool(label) and (is_sum.any() or is_mean[row != 0].all())
            is_plain = back == 1 and bool(cells) and bool(PLAIN_TOTAL.fullmatch(cells[0]))
            if is_named or is_plain or (back == 1 and self._is_unnamed_total(row, is_sum)):
                where = self.batch.where(max(len(self.batch.columns) - back, 0))
                raise ValueError(f"it ends with totals, in {where}; remove that row")
        row, batch = np.nan_to_num(self.first[0]), self.first[1]
        if self._is_unnamed_total(row, _agree(row, self.sums - row, 1e-6)):
            raise ValueError(f"it starts with totals, in {batch.where(0)}; remove that row")

    def _is_unnamed_total(self, row: np.ndarray, is_sum: np.ndarray) -> bool:
        """Some columns may have means or nothing, so most agreeing is enough, if by no chance."""
        is_telling = is_sum & (np.abs(row) > 2)
        enough = max(2, np.count_nonzero(row) / 2) if self.count < 12 else np.count_nonzero(row) / 2
        return self.count > FEWEST_SUMMED and is_telling.sum() >= max(enough, 1)


def may_be_totals(rows: np.ndarray, sums: np.ndarray) -> bool:
    """A quick test for these first or last rows, given the `sums` of all."""
    return bool(_agree(rows, sums - rows, 1e-6).any())


def refuse_infinity(values: np.ndarray, names: Sequence[str], batch: Batch) -> None:
    if len(found := np.argwhere(np.isinf(values))):
        row, column = found[0].tolist()
        raise ValueError(f"it has 'inf' in {batch.where(row)}, column {names[column]!r}")


def _agree(row: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    return np.isclose(row, expected, tolerance, 0) & (row != 0)
