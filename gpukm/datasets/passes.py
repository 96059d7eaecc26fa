"""Passes over any number of blocks whose results come to the host."""

from functools import partial

import numpy as np

from gpukm.backends.protocol import BackendArray, Block, Rows


def distances_to(block: Block, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label and squared distance, on the host."""
    backend = block.backend
    alone = len(centers) == 1
    labels = backend.from_host(np.zeros(block.n, np.int32)) if alone else block.nearest(centers)
    return backend.to_host(labels), backend.to_host(block.residuals(centers, labels))


def _labels_of(labels: np.ndarray, block: Block, first: int) -> BackendArray:
    return block.backend.from_host(labels[first : first + block.n])


def _sums(labels: np.ndarray, k: int, block: Block, first: int) -> tuple[np.ndarray]:
    return (block.sums(_labels_of(labels, block, first), k),)


def sums_by_label(rows: Rows, labels: np.ndarray, k: int) -> np.ndarray:
    """`Block.sums`, for int32 labels on the host."""
    return rows.map_reduce(partial(_sums, labels, k))[0]


def _residuals(centers: np.ndarray, labels: np.ndarray, block: Block, first: int) -> tuple[list]:
    return ([block.backend.to_host(block.residuals(centers, _labels_of(labels, block, first)))],)


def distances_from(rows: Rows, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`Block.residuals`, from and to the host."""
    return np.concatenate(rows.map_reduce(partial(_residuals, centers, labels))[0])


def _scatter_of(mean: np.ndarray, block: Block, first: int) -> tuple[float]:
    labels = block.backend.from_host(np.zeros(block.n, np.int32))
    return (block.total(block.residuals(mean[None], labels)),)


def total_scatter(rows: Rows) -> float:
    """The inertia of one centre at the unweighted mean."""
    spread = rows.spread()
    if rows.weights is None:
        return spread.scatter * rows.n
    return rows.map_reduce(partial(_scatter_of, spread.mean))[0]
