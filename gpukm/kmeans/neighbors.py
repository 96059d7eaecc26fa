"""The centres nearest to each row, and the rows nearest to each centre. Both are exact."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpukm.backends.protocol import Block, Rows

MOST_PAIRS = 2**21
FIRST_PAIRS = 2**12
ROUNDING = 2.0**-30  # between two orders of adding up a distance


def _top_k(
    centers: np.ndarray, count: int, offsets: np.ndarray | None, block: Block, first: int
) -> tuple[list[np.ndarray], ...]:
    return tuple([part] for part in block.top_k(centers, count, offsets))


def nearest_centers(
    rows: Rows, centers: np.ndarray, count: int, offsets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`Block.top_k`, wherever the rows are."""
    distances, indices = (
        parts[0] if len(parts) == 1 else np.concatenate(parts)
        for parts in rows.map_reduce(partial(_top_k, centers, count, offsets))
    )
    return distances, indices


@dataclass(frozen=True)
class _Nearest:
    """Each centre's nearest rows so far, in order, padded with infinite distances."""

    distances: np.ndarray
    numbers: np.ndarray

    def merged(self, centers: np.ndarray, distances: np.ndarray, numbers: np.ndarray) -> "_Nearest":
        k, count = self.numbers.shape
        centers = np.append(np.arange(k).repeat(count), centers)
        distances, numbers = np.append(self.distances, distances), np.append(self.numbers, numbers)
        order = np.lexsort([numbers, distances, centers])
        kept = order[centers[order].searchsorted(np.arange(k))[:, None] + np.arange(count)]
        return _Nearest(distances[kept], numbers[kept])

    def __add__(self, other: "_Nearest") -> "_Nearest":
        k, count = other.numbers.shape
        return self.merged(np.arange(k).repeat(count), other.distances, other.numbers)


def _nearest_rows(centers: np.ndarray, count: int, block: Block, first: int) -> tuple[_Nearest]:
    """Ever larger random shares of the rows, each searched only as far as the ones before reach."""
    k, backend = len(centers), block.backend
    found = _Nearest(np.full((k, count), np.inf), np.full((k, count), -1))
    order, start = np.random.default_rng(0).permutation(block.n), 0
    size, most = max(count, FIRST_PAIRS // k), max(MOST_PAIRS, 8 * k * count)
    while start < block.n:
        index = np.sort(order[start : start + size])
        part = block.subset(index, None)
        pairs = part.range_search(centers, found.distances[:, -1] * (1 + ROUNDING), most)
        if pairs is None:  # many ties
            size = max(1, size // 4)
            continue
        places, own = pairs
        step, distances = max(1, backend.batch_values // block.width), np.empty(len(own))
        for tile in (slice(at, at + step) for at in range(0, len(own), step)):
            labels = backend.from_host(own[tile].astype(np.int32))
            distances[tile] = backend.to_host(
                part.subset(places[tile], None).residuals(centers, labels)
            )
        found = found.merged(own, distances, index[places] + first)
        start += size
        size = max(1, min(2 * size, backend.batch_values // block.width))
    return (found,)


def nearest_rows(rows: Rows, centers: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Shape (k, count): distances and row numbers, nearest first, with ties to the lowest."""
    (found,) = rows.map_reduce(partial(_nearest_rows, centers, count))
    return found.distances, found.numbers
