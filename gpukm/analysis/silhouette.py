"""A report's estimate of the silhouette (Rousseeuw, 1987).

Measured within a sample, the silhouette reads low when each cluster has few sampled rows: a row's
nearest other cluster is then the luckiest of many noisy means. So the sampled rows are measured
against whole clusters, or against hundreds of rows of each large one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukm.analysis.study import Study
from gpukm.analysis.tally import Tally
from gpukm.backends import arrays
from gpukm.io.labelling import on_device

QUERY_ROWS = 3000
QUERY_VALUES = 2**21
FEWEST_QUERY_ROWS = 200
# Up to this many clusters, each gets a few rows measured, however small it is.
MOST_COVERED = 1000
REFERENCES_PER_CLUSTER = 400
FEWEST_REFERENCES = 10_000
TILE_ENTRIES = 2**20


class Silhouettes(NamedTuple):
    mean: float
    labels: np.ndarray  # of the measured rows
    values: np.ndarray


def estimate(study: Study, tally: Tally, rng: np.random.Generator) -> Silhouettes | None:
    """None if fewer than two clusters have rows."""
    sizes = tally.sizes[:-1]
    if np.count_nonzero(sizes) < 2:
        return None
    width = 1 if arrays.is_sparse(study.matrix) else study.matrix.shape[1]
    rows, labels = tally.sample(max(min(QUERY_ROWS, QUERY_VALUES // width), FEWEST_QUERY_ROWS), rng)
    count = len(rows)  # only these stand for all rows alike
    if study.k <= MOST_COVERED:
        for cluster in np.flatnonzero(np.bincount(labels, minlength=study.k) < 2).tolist():
            more = np.setdiff1d(tally.drawn[cluster], rows[:count])
            rows, labels = np.append(rows, more), np.append(labels, np.full(len(more), cluster))
    references, edges = _references(tally, rng)
    is_reference = np.isin(rows, references)
    queries = study.take(rows)
    if arrays.is_sparse(queries):
        own, other = _mean_distances(
            study, _sparse_distances(study, queries), labels, references, edges
        )
    else:
        with on_device(queries, study.model, study.device) as placed:

            def distances(tile: Any) -> np.ndarray:
                centers = study.model.metric.compared(tile.astype(placed.center_dtype, copy=False))
                return placed.backend.to_host(placed.distances(centers, placed.center_dtype))

            own, other = _mean_distances(study, distances, labels, references, edges)
    counts = np.diff(edges)[labels]
    own *= counts / np.maximum(counts - is_reference, 1)  # its distance to itself does not count
    larger = np.maximum(own, other)
    is_defined = (larger > 0) & (sizes[labels] > 1)
    values = np.divide(other - own, larger, out=np.zeros(len(rows)), where=is_defined)
    return Silhouettes(float(values[:count].mean()), labels, values)


def _references(tally: Tally, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows in order of cluster, and where each cluster's begin."""
    sizes = tally.sizes[:-1]
    quota = max(REFERENCES_PER_CLUSTER, FEWEST_REFERENCES // np.count_nonzero(sizes))
    chances, rows, own = np.append(quota / np.maximum(sizes, 1), 0), [], []
    for first, labels in tally.label_blocks():
        kept = np.flatnonzero(rng.random(len(labels)) < chances[labels])
        rows.append(first + kept)
        own.append(labels[kept])
    labels = np.concatenate(own)
    edges = np.append(0, np.bincount(labels, minlength=len(sizes)).cumsum())
    return np.concatenate(rows)[labels.argsort(stable=True)], edges


def _mean_distances(
    study: Study,
    distances: Callable[[Any], np.ndarray],
    labels: np.ndarray,
    references: np.ndarray,
    edges: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """From each query to its own cluster's references, and to the nearest other cluster's."""
    count, width = len(labels), 1 if arrays.is_sparse(study.matrix) else study.matrix.shape[1]
    own, other, carried = np.zeros(count), np.full(count, np.inf), np.zeros(count)
    step = max(1, TILE_ENTRIES // max(count, width))
    for start in range(0, len(references), step):
        stop = min(start + step, len(references))
        clusters, cuts = np.unique(edges.searchsorted(np.arange(start, stop), "right") - 1, True)
        sums = np.add.reduceat(distances(study.take(references[start:stop])), cuts, 1, np.float64)
        sums[:, 0] += carried
        is_finished = edges[clusters + 1] <= stop
        carried, clusters = sums[:, ~is_finished].sum(axis=1), clusters[is_finished]
        means = sums[:, is_finished] / (edges[clusters + 1] - edges[clusters])
        is_own = labels[:, None] == clusters
        own += means.sum(axis=1, where=is_own)
        other = np.minimum(other, means.min(axis=1, where=~is_own, initial=np.inf))
    return own, other


def _sparse_distances(study: Study, queries: Any) -> Callable[[Any], np.ndarray]:
    """By products on the host, since a backend would want one side dense."""
    metric, queries = study.model.metric, queries.astype(np.float64)
    squares = queries.multiply(queries).sum(axis=1)[:, None]

    def distances(tile: Any) -> np.ndarray:
        tile = tile.astype(np.float64)
        products, others = (queries @ tile.T).toarray(), tile.multiply(tile).sum(axis=1)
        if metric.is_unit:
            return 1 - products / np.sqrt(squares * others).clip(1e-300)
        return np.sqrt((squares + others - 2 * products).clip(0))

    return distances
