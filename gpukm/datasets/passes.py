"""Passes over any number of blocks whose results come to the host."""

from functools import partial

import numpy as np

from gpukm.backends.protocol import Block, Rows
from gpukm.backends.state import BackendArray


def distances_to(
    block: Block, centers: np.ndarray, labels: BackendArray = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label, which is its nearest unless given, and squared distance, on the host."""
    backend = block.backend
    if labels is None:
        alone = len(centers) == block.problems
        labels = block.problem_labels() if alone else block.nearest(centers)
    return backend.to_host(labels), backend.to_host(block.residuals(centers, labels))


def sums_by_label(rows: Rows, labels: np.ndarray, k: int) -> np.ndarray:
    """`Rows.sums`, on the host."""
    return rows.backend.to_host(rows.sums(labels, k))


def _residuals(centers: np.ndarray, labels: np.ndarray, block: Block, first: int) -> tuple[list]:
    return ([block.backend.to_host(block.residuals(centers, labels[first : first + block.n]))],)


def distances_from(rows: Rows, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`Block.residuals`, from and to the host."""
    return np.concatenate(rows.map_reduce(partial(_residuals, centers, labels))[0])
