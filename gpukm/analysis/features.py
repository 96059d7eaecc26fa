"""Named features in their original units, cluster by cluster."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukm.analysis.study import Columns
from gpukm.analysis.tally import Tally
from gpukm.datasets.dataset import Scaling

COMMON_CATEGORIES = 50  # of a column; the rest are too rare to describe a cluster


class Feature(NamedTuple):
    """One way in which a cluster differs from the whole.

    Attributes
    ----------
    column : str
    category : str or None
        If it is given, the means are the shares of rows that have it.
    mean, overall : float
        In the cluster, and in all rows.
    score : float
        Their difference, in standard deviations of all rows.
    """

    column: str
    category: str | None
    mean: float
    overall: float
    score: float


class Features(NamedTuple):
    names: list[tuple[str, str | None]]
    means: np.ndarray  # (k, features); NaN where a cluster has no value
    overall: np.ndarray
    deviations: np.ndarray

    def distinctive(self, cluster: int, count: int) -> list[Feature]:
        means, spread = self.means[cluster], np.where(self.deviations > 0, self.deviations, np.inf)
        scores = np.nan_to_num((means - self.overall) / spread)
        best = np.argsort(-np.abs(scores), stable=True)[: min(count, np.count_nonzero(scores))]
        return [
            Feature._make([*self.names[i], *map(float, (means[i], self.overall[i], scores[i]))])
            for i in best.tolist()
        ]


def _means(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)


def of_sums(
    sums: np.ndarray, sample: np.ndarray, columns: list[str], scaling: Scaling | None
) -> Features:
    """From each cluster's sums and count. The deviations come from the rows in `sample`."""
    n = sums[:, -1].sum()
    means, overall = _means(sums[:, :-1], sums[:, -1:]), sums[:, :-1].sum(axis=0) / n
    between = sums[:, -1] @ np.nan_to_num(means - overall) ** 2 / n  # a sample may miss a cluster
    deviations = np.sqrt(np.maximum(sample.var(axis=0), between))
    deviations[deviations <= 1e-12 * np.abs(overall)] = 0  # a constant, and its rounding
    names: list[tuple[str, str | None]] = [(column, None) for column in columns]
    if scaling is None:
        return Features(names, means, overall, deviations)
    return Features(names, scaling.undo(means), scaling.undo(overall), deviations * scaling.scale)


class _Numbers:
    """One column's count and sum in each cluster, and its variance. Gaps are passed over."""

    def __init__(self, k: int) -> None:
        self.counts, self.sums, self.squares = np.zeros(k), np.zeros(k), 0.0
        self.origin: float | None = None  # its first value, so that squares do not cancel

    def add(self, values: np.ndarray, labels: np.ndarray) -> None:
        if not (is_present := np.isfinite(values)).all():
            values, labels = values[is_present], labels[is_present]
        if len(values):
            self.origin = float(values[0]) if self.origin is None else self.origin
            shifted = np.subtract(values, self.origin, dtype=np.float64)
            self.counts += np.bincount(labels, minlength=len(self.counts))
            self.sums += np.bincount(labels, shifted, len(self.sums))
            self.squares += float(np.einsum("i,i", shifted, shifted))

    def summary(self) -> tuple[np.ndarray, float, float]:
        if self.origin is None:
            return np.full(len(self.sums), np.nan), np.nan, 0
        mean = self.sums.sum() / self.counts.sum()
        deviation = max(self.squares / self.counts.sum() - mean * mean, 0) ** 0.5
        return _means(self.sums, self.counts) + self.origin, mean + self.origin, deviation


class _Categories:
    """How many rows of each cluster have each category."""

    def __init__(self, k: int) -> None:
        self.k, self.pairs = k, np.empty(0, np.int64)
        self.counts: np.ndarray = np.empty(0)

    def add(self, codes: np.ndarray, labels: np.ndarray) -> None:
        pairs, counts = np.unique(codes.astype(np.int64) * self.k + labels, return_counts=True)
        self.pairs, merged = np.unique(np.append(self.pairs, pairs), return_inverse=True)
        self.counts = np.bincount(merged, np.append(self.counts, counts))

    def commonest(self, texts: list[str]) -> list[str]:
        codes, labels = np.divmod(self.pairs[self.counts.argsort(stable=True)], self.k)
        found = dict(zip(labels.tolist(), codes.tolist(), strict=True))
        return [texts[found[cluster]] if cluster in found else "" for cluster in range(self.k)]

    def summaries(self) -> Iterator[tuple[int, tuple[np.ndarray, float, float]]]:
        """For each common category: its code, its share in each cluster and in all, and the SD."""
        codes, labels = np.divmod(self.pairs, self.k)
        totals, sizes = np.bincount(codes, self.counts), np.bincount(labels, self.counts, self.k)
        common = np.argsort(-totals, stable=True)[:COMMON_CATEGORIES]
        for code in common[totals[common] > 1].tolist():
            own = np.bincount(labels[codes == code], self.counts[codes == code], self.k)
            share = totals[code] / sizes.sum()
            yield code, (_means(own, sizes), share, (share * (1 - share)) ** 0.5)


def of_table(table: Columns, tally: Tally) -> tuple[Features, np.ndarray]:
    """Outliers are left out. Also returns each cluster's means and commonest categories."""
    k, first = len(tally.sizes) - 1, 0
    categories: dict[int, list[str]] = {}
    totals: list[Any] = []
    for values, categories in table.blocks():
        labels = tally.labels(first, len(values))
        first += len(values)
        if (is_outlier := labels == k).any():
            values, labels = values[~is_outlier], labels[~is_outlier]
        kinds = (_Categories if i in categories else _Numbers for i in range(len(table.names)))
        totals = totals or [kind(k) for kind in kinds]
        for total, column in zip(totals, values.T, strict=True):
            total.add(column, labels)
    names: list[tuple[str, str | None]] = []
    parts: list[tuple[Any, Any, Any]] = []
    centers = np.empty((k, len(totals)), object if categories else np.float64)
    for index, (column, total) in enumerate(zip(table.names, totals, strict=True)):
        if index in categories:
            centers[:, index] = total.commonest(categories[index])
            for code, summary in total.summaries():
                names.append((column, categories[index][code]))
                parts.append(summary)
        else:
            names.append((column, None))
            parts.append(total.summary())
            centers[:, index] = parts[-1][0]
    means, overall, deviations = (np.array([part[i] for part in parts]) for i in range(3))
    return Features(names, means.reshape(-1, k).T, overall, deviations), centers
