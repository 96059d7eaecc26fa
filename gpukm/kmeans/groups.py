"""Keeps a trainer's centres clustered around coarse centroids, for the two-level search."""

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import PROBES, Block
from gpukm.backends.state import BackendArray, Groups, Start
from gpukm.kmeans.relocation import Moves
from gpukm.kmeans.training import Trainer, partition
from gpukm.kmeans.tuning import TUNING

# The first centroids come from two passes of six batches, on a memory of about two batches.
BATCHES, STEPS, DECAY = 6, 12, 0.6


def regroup(trainer: Trainer, rng: np.random.Generator) -> None:
    """Start the two-level search if it pays, or else bring its groups up to date."""
    rows, table, backend = trainer.rows, trainer.table, trainer.backend
    count = trainer.clusters // TUNING.group_size
    if trainer.clusters < TUNING.two_level_clusters or rows.problems > 1 or rows.width < rows.d:
        return
    centers = backend.load(table.centers, None, EUCLIDEAN, within=rows.moments())
    if table.groups:
        centroids = table.groups.centroids
    else:
        centroids = _first_centroids(centers, trainer.start, count, rng)
    if table.regroup(centers, centroids):
        return
    labels = centers.nearest(centroids.astype(centers.center_dtype))
    sums = backend.to_host(centers.sums(labels, len(centroids)))
    is_used = sums[:, -1] > 0
    labels = (is_used.cumsum(dtype=np.int32) - 1)[backend.to_host(labels)]
    groups = Groups(sums[is_used, :-1] / sums[is_used, -1:], labels)
    table.groups = groups if is_used.sum() > PROBES else None


def _first_centroids(
    centers: Block, outer: Start, count: int, rng: np.random.Generator
) -> BackendArray:
    seeds = centers.as_centers(rng.choice(centers.n, count, replace=False))
    start = outer._replace(
        centers=seeds, tallies=np.ones((count, 3)), errors=outer.scatters, head=0
    )
    coarse = Trainer(centers, start, partition(centers, BATCHES, count, rng))
    for step in range(STEPS):
        coarse.step(step, DECAY)
    return coarse.table.centers


def follow(trainer: Trainer, moves: Moves) -> None:
    """Put each moved centre in its donor's group, unless the table has done so itself."""
    groups = trainer.table.groups
    if groups and isinstance(groups.labels, np.ndarray):
        labels = groups.labels.copy()
        labels[moves.victims] = labels[moves.donors]
        is_emptied = np.bincount(labels, minlength=len(groups.centroids)) == 0
        labels = (np.cumsum(~is_emptied, dtype=np.int32) - 1)[labels]
        groups = Groups(groups.centroids[~is_emptied], labels)
        trainer.table.groups = groups if len(groups.centroids) > PROBES else None
