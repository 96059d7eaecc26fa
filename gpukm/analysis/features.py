"""Named features in their original units, cluster by cluster."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.protocol import Rows
from gpukm.datasets.categories import Coded
from gpukm.datasets.dataset import Scaling
from gpukm.datasets.passes import sums_by_label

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


def of_rows(
    rows: Rows,
    labels: np.ndarray,
    k: int,
    sample: np.ndarray,
    columns: list[str],
    scaling: Scaling | None,
) -> Features:
    """Outliers have label k, and are left out. The deviations come from the rows in `sample`."""
    sums = sums_by_label(rows, labels, k + 1)[:k]
    n = sums[:, -1].sum()
    means, overall = _means(sums[:, :-1], sums[:, -1:]), sums[:, :-1].sum(axis=0) / n
    between = sums[:, -1] @ np.nan_to_num(means - overall) ** 2 / n  # a sample may miss a cluster
    deviations = np.sqrt(np.maximum(sample.var(axis=0), between))
    deviations[deviations <= 1e-12 * np.abs(overall)] = 0  # a constant, and its rounding
    offset, scale = (0, 1) if scaling is None else scaling[1:]
    names: list[tuple[str, str | None]] = [(column, None) for column in columns]
    return Features(names, means * scale + offset, overall * scale + offset, deviations * scale)


def of_table(
    table: Coded, labels: np.ndarray, k: int, columns: list[str]
) -> tuple[Features, np.ndarray]:
    """Gaps are passed over. Also returns each cluster's means and commonest categories."""
    names: list[tuple[str, str | None]] = []
    parts: list[tuple[Any, Any, Any]] = []
    centers = np.empty((k, len(columns)), object)
    for place, (column, values) in enumerate(zip(columns, table.values.T, strict=True)):
        if place in table.categories:
            texts, codes = table.categories[place], values.astype(np.intp)
            cells, counts = np.unique(labels * np.int64(len(texts)) + codes, return_counts=True)
            by_count = np.divmod(cells[counts.argsort(stable=True)], len(texts))
            commonest = dict(zip(*(part.tolist() for part in by_count), strict=True))
            centers[:, place] = [texts[commonest[c]] if c in commonest else "" for c in range(k)]
            totals = np.bincount(codes)
            common = np.argsort(-totals, stable=True)[:COMMON_CATEGORIES]
            for code in common[totals[common] > 1].tolist():
                names.append((column, texts[code]))
                parts.append(_summary(codes[labels < k] == code, labels[labels < k], k))
        else:
            is_present = np.isfinite(values) & (labels < k)
            names.append((column, None))
            parts.append(_summary(values[is_present], labels[is_present], k))
            centers[:, place] = parts[-1][0]
    means, overall, deviations = (np.array([part[i] for part in parts]) for i in range(3))
    return Features(names, means.reshape(-1, k).T, overall, deviations), centers


def _summary(values: np.ndarray, labels: np.ndarray, k: int) -> tuple[np.ndarray, float, float]:
    means = _means(np.bincount(labels, values, k)[:k], np.bincount(labels, minlength=k)[:k])
    if not len(values):
        return means, np.nan, 0
    return means, values.mean(), values.std() * (values.min() < values.max())
