"""Hierarchical k-means with resampling, and sampling evenly down its tree.

From Vo et al., "Automatic Data Curation for Self-Supervised Learning" (2024). k-means puts more
centres where rows are dense. Clustering those centres, and clustering again on a few members of
each cluster, both spread the centres more evenly over the space that the rows take up.
"""

from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.metric import Metric
from gpukm.backends.protocol import Rows
from gpukm.curation.progress import Progress
from gpukm.datasets.parameters import check_count
from gpukm.datasets.passes import distances_from
from gpukm.kmeans.fit import Settings, fit
from gpukm.kmeans.monitor import Monitor

DEFAULT_RESAMPLES = 10
# For the usual levels. A rare topic needs a leaf of its own, so leaves are small.
LEAF_ROWS = 32
MOST_LEAVES = 10_000
CHILDREN = 5


class Hierarchy(NamedTuple):
    """Level 0 clusters the rows, and each later level clusters the centres of the one before."""

    centers: list[np.ndarray]
    parents: list[np.ndarray]  # for each level but the last, its clusters' labels in the next
    metric: Metric

    def leaves(self, rows: Rows) -> np.ndarray:
        """Each row's nearest centre of level 0, on the host."""
        return rows.backend.to_host(rows.nearest(self.metric.compared(self.centers[0])))

    def labels(self, leaves: np.ndarray) -> np.ndarray:
        """Shape (n, levels)."""
        paths = [np.arange(len(self.centers[0]), dtype=np.int32)]
        for parents in self.parents:
            paths.append(parents[paths[-1]])
        return np.column_stack(paths)[leaves]

    def top_sizes(self, leaves: np.ndarray) -> np.ndarray:
        """How many of the rows are in each cluster of the last level."""
        return self._all_sizes(np.bincount(leaves, minlength=len(self.centers[0])))[-1]

    def _all_sizes(self, sizes: np.ndarray) -> list[np.ndarray]:
        all_sizes = [sizes]
        for parents, centers in zip(self.parents, self.centers[1:], strict=True):
            all_sizes.append(np.bincount(parents, all_sizes[-1], len(centers)).astype(np.int64))
        return all_sizes

    def _quotas(self, sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """How many of `count` rows each leaf gives, if the leaves have these `sizes`."""
        all_sizes = self._all_sizes(sizes)
        quotas, root = np.array([count]), np.zeros(len(self.centers[-1]), np.int32)
        for own, parents in zip(all_sizes[::-1], [root, *self.parents[::-1]], strict=True):
            quotas = _shared_out(quotas, own, parents, rng)
        return quotas

    def sample(self, leaves: np.ndarray, count: Any, rng: np.random.Generator) -> np.ndarray:
        """The ascending numbers of `count` distinct rows."""
        check_sample_size(count, len(leaves))
        sizes = np.bincount(leaves, minlength=len(self.centers[0]))
        quotas = self._quotas(sizes, int(count), rng)
        return _first_of_each(leaves, rng.permutation(len(leaves)), quotas)


def check_sample_size(count: Any, n: int) -> None:
    if check_count("n", count) > n:
        raise ValueError(f"cannot draw {count:,} distinct rows from {n:,}.")


def usual_levels(n: int) -> tuple[int, ...]:
    """Up to three levels for `n` rows."""
    leaves = max(1, min(n // LEAF_ROWS, MOST_LEAVES))
    return leaves, *(k for k in (leaves // CHILDREN, leaves // CHILDREN**2) if k >= CHILDREN)


def as_levels(levels: Any, n: int) -> tuple[int, ...]:
    sizes = tuple(levels) if isinstance(levels, Sequence | np.ndarray) else ()
    is_sound = all(isinstance(size, Integral) and int(size) > 0 for size in sizes)
    if not sizes or not is_sound or any(low <= high for low, high in pairwise(sizes)):
        raise ValueError(
            f"levels must be falling numbers of clusters, such as (1000, 100, 10), not {levels!r}."
        )
    if n < sizes[0]:
        raise ValueError(f"n_samples={n} should be >= the first of the levels, {sizes[0]}.")
    return tuple(map(int, sizes))


def fit_hierarchy(
    rows: Rows, levels: Sequence[int], resamples: int, rng: np.random.Generator, verbose: bool
) -> tuple[Hierarchy, np.ndarray]:
    """The tree, and each row's leaf. As in the paper, the costly first level is not resampled."""
    first = fit(rows, Settings(levels[0]), rng, Monitor(rows.metric, progress=verbose))
    tree = Hierarchy([first.centers], [], rows.metric)
    with closing(Progress(verbose)) as progress:
        for k in levels[1:]:
            progress.begin(f"level of {k:,}")
            below = rows.backend.load(tree.centers[-1], None, rows.metric)
            centers, parents = _resampled_fit(below, k, resamples, rng, progress)
            tree.centers.append(centers)
            tree.parents.append(parents)
    return tree, first.labels


def _resampled_fit(
    rows: Rows, k: int, resamples: int, rng: np.random.Generator, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Fit, then refit to each cluster's most central rows, as many as half an average cluster."""
    fitted = fit(rows, Settings(k), rng, Monitor())
    centers, labels = fitted.centers, fitted.labels
    quotas = np.full(k, max(2, rows.n // (2 * k)))
    for done in range(resamples):
        progress.reach((done + 1) / (resamples + 1))
        distances = distances_from(rows, rows.metric.compared(centers), labels)
        chosen = _first_of_each(labels, distances.argsort(stable=True), quotas)
        if len(chosen) < k:  # copies of a few rows
            break
        centers = fit(rows.subset(chosen, None), Settings(k), rng, Monitor()).centers
        labels = rows.backend.to_host(rows.nearest(rows.metric.compared(centers)))
    return centers, labels


def _first_of_each(labels: np.ndarray, order: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """The rows that are among their cluster's first `quotas` in `order`, ascending."""
    narrow = labels.astype(np.min_scalar_type(len(quotas)))  # NumPy radix-sorts 16 bits
    by_cluster, sizes = narrow[order].argsort(stable=True), np.bincount(labels, None, len(quotas))
    taken = np.minimum(quotas, sizes)
    starts = sizes.cumsum() - sizes - (taken.cumsum() - taken)
    return np.sort(order[by_cluster[starts.repeat(taken) + np.arange(taken.sum())]])


def _shared_out(
    quotas: np.ndarray, sizes: np.ndarray, parents: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Share each parent's quota equally among its children. A child too small gives all it has."""

    def given(shares: np.ndarray) -> np.ndarray:
        return np.bincount(parents, np.minimum(sizes, shares[parents]), len(quotas))

    shares = np.zeros(len(quotas), np.int64)
    for bit in reversed(range(int(sizes.max()).bit_length())):  # the largest shares that fit
        shares[given(shares + 2**bit) <= quotas] += 2**bit
    result, left = np.minimum(sizes, shares[parents]), quotas - given(shares).astype(np.int64)
    has_more = np.flatnonzero(result < sizes)
    result[has_more[_first_of_each(parents[has_more], rng.permutation(len(has_more)), left)]] += 1
    return result
