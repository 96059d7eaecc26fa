"""The silhouette, Calinski-Harabasz and Davies-Bouldin scores. Labels run from 0, with no gaps."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import Block, Rows
from gpukm.datasets.passes import distances_from, sums_by_label
from gpukm.kmeans.fit import cluster_sizes
from gpukm.kmeans.sampling import lowest_by_label

TABLE_ENTRIES = 2**22


def silhouettes(rows: Block, labels: np.ndarray) -> np.ndarray:
    """Each row's. A cluster's only row gets 0."""
    order, sizes = labels.argsort(stable=True), np.bincount(labels)
    own, other = rows.mean_distances(order, sizes).T
    values, larger = np.zeros(rows.n), np.maximum(own, other)
    is_defined = (larger > 0) & (sizes.repeat(sizes) > 1)
    values[order[is_defined]] = (other - own)[is_defined] / larger[is_defined]
    return values


def topped_up(
    sample: np.ndarray, labels: np.ndarray, least: int, rng: np.random.Generator
) -> np.ndarray:
    """`sample`, and more rows of any cluster that has fewer than `least` in it."""
    sizes = cluster_sizes(labels, int(labels.max()) + 1)
    missing = np.minimum(sizes, least) - np.bincount(labels[sample], minlength=len(sizes))
    if missing.max() <= 0:
        return sample
    pool = np.setdiff1d(np.flatnonzero((missing > 0)[labels]), sample)
    return np.append(sample, pool[lowest_by_label(labels[pool], rng.random(len(pool)), missing)])


def sampled_silhouette(
    rows: Rows, labels: np.ndarray, sample: np.ndarray, rng: np.random.Generator
) -> float:
    """If rare clusters need extra rows, each cluster then counts by its true size."""
    index = topped_up(sample, labels, 2, rng)
    own = labels[index]
    values = silhouettes(rows.subset(index, None), own)
    if len(index) == len(sample):
        return float(values.mean())
    means = np.bincount(own, values) / np.bincount(own)
    return float(np.average(means, weights=cluster_sizes(labels, len(means))))


def _distance_totals(
    means: np.ndarray, labels: np.ndarray, block: Block, first: int
) -> tuple[float, np.ndarray]:
    own = labels[first : first + block.n]
    squared = distances_from(block, means, own)
    return float(squared.sum()), np.bincount(own, np.sqrt(squared), len(means))


class Scatter(NamedTuple):
    sizes: np.ndarray
    means: np.ndarray
    within: float  # the sum of squared distances from rows to their clusters' means
    radii: np.ndarray  # each cluster's mean distance

    @classmethod
    def of(cls, rows: Rows, labels: np.ndarray) -> "Scatter":
        sums = sums_by_label(rows, labels, int(labels.max()) + 1)
        means = sums[:, :-1] / sums[:, -1:]
        within, totals = rows.map_reduce(partial(_distance_totals, means, labels))
        return cls(sums[:, -1], means, within, totals / sums[:, -1])

    def calinski_harabasz(self) -> float:
        n, k, within = self.sizes.sum(), len(self.sizes), self.within
        offsets = self.means - np.average(self.means, axis=0, weights=self.sizes)
        between = self.sizes @ np.square(offsets).sum(axis=1)
        return float(between * (n - k) / (within * (k - 1))) if within else 1.0

    def davies_bouldin(self, rows: Rows) -> float:
        """Clusters with the same mean are not compared."""
        backend, k, radii = rows.backend, len(self.sizes), self.radii
        worst, step = np.empty(k), max(1, TABLE_ENTRIES // k)
        for own in (slice(start, start + step) for start in range(0, k, step)):
            means = backend.load(self.means[own], None, EUCLIDEAN)
            apart = backend.to_host(means.distances(self.means, np.dtype(np.float64)))
            worst[own] = ((radii[own, None] + radii) / np.where(apart > 0, apart, np.inf)).max(
                axis=1
            )
        return float(worst.mean())


def adjusted_rand_index(first: np.ndarray, second: np.ndarray) -> float:
    def pairs(labels: np.ndarray) -> float:
        sizes = np.unique(labels, return_counts=True)[1]
        return float(sizes @ (sizes - 1.0))

    own, theirs, both = map(pairs, (first, second, first * np.int64(second.max() + 1) + second))
    expected = own * theirs / (len(first) * (len(first) - 1))
    most = (own + theirs) / 2
    return 1.0 if most == expected else (both - expected) / (most - expected)
