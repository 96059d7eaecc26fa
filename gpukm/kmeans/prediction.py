"""What turns centres into the labels that users see: cluster numbers, and -1 for outliers."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import Metric
from gpukm.backends.protocol import Block, Rows
from gpukm.backends.state import BackendArray
from gpukm.datasets.passes import distances_to
from gpukm.kmeans.fit import Fitted, trainable
from gpukm.kmeans.neighbors import nearest_centers

OUTLIER = -1
ROUNDING = 1 + 1e-9  # devices add up a distance in different orders
# A cluster with fewer rows has not shown how far they spread.
TELLING_SIZE = 10
MOST_MATCHED = 2**28  # entries in the table that an optimal matching needs


class Numbering(NamedTuple):
    ids: np.ndarray  # each centre's number, ascending
    precedence: np.ndarray  # the centres in the order that they were fitted in, which settles ties


class Predictor(NamedTuple):
    centers: np.ndarray  # as compared
    metric: Metric
    numbering: Numbering | None = None
    limits: np.ndarray | None = None  # the distance, as users see it, beyond which a row is -1

    def _in_tie_order(self) -> np.ndarray:
        return self.centers if self.numbering is None else self.centers[self.numbering.precedence]

    def _places(self, found: np.ndarray) -> np.ndarray:
        return found if self.numbering is None else self.numbering.precedence[found]

    def numbers(self, places: np.ndarray) -> np.ndarray:
        """The labels of the centres at these places."""
        return places if self.numbering is None else self.numbering.ids[places]

    def is_outlier(self, places: np.ndarray, distances: np.ndarray) -> np.ndarray:
        if self.limits is None:
            return np.zeros(len(places), bool)
        return distances > self.limits[places] * ROUNDING

    def _nearest_in(self, block: Block, first: int) -> tuple[list[np.ndarray], ...]:
        found, squared = distances_to(block, self._in_tie_order())
        return [self._places(found)], [self.metric.distances(squared)]

    def nearest(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """On the host: the place of each row's nearest centre, and the distance as users see it."""
        places, distances = map(np.concatenate, rows.map_reduce(self._nearest_in))
        return places, distances

    def labelled(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """As `nearest`, with labels for places."""
        places, distances = self.nearest(rows)
        labels = np.where(self.is_outlier(places, distances), OUTLIER, self.numbers(places))
        return labels.astype(np.int32, copy=False), distances

    def labels(self, rows: Rows) -> BackendArray:
        if self.limits is not None:
            return self.labelled(rows)[0]
        found = rows.nearest(self._in_tie_order())
        if self.numbering is None:
            return found
        return self.numbers(self._places(rows.backend.to_host(found)))

    def top_k(self, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
        squared, found = nearest_centers(rows, self._in_tie_order(), count)
        return self.metric.distances(squared), self.numbers(self._places(found))


@dataclass(frozen=True)
class _Largest:
    values: np.ndarray

    def __add__(self, other: "_Largest") -> "_Largest":
        return _Largest(np.maximum(self.values, other.values))


def _radii(predictor: Predictor, block: Block, first: int) -> tuple[_Largest, np.ndarray]:
    (indices, distances), k = predictor.nearest(block), len(predictor.centers)
    counted, radii = slice(None) if block.weights is None else block.weights > 0, np.zeros(k)
    np.maximum.at(radii, indices[counted], distances[counted])
    return _Largest(radii), np.bincount(indices[counted], minlength=k)


def _outliers(predictor: Predictor, block: Block, first: int) -> tuple[list[np.ndarray]]:
    return ([np.flatnonzero(predictor.is_outlier(*predictor.nearest(block))) + first],)


def with_radii(rows: Rows, result: Fitted, factor: float) -> tuple[Fitted, np.ndarray]:
    """How far each centre's farthest row is; for a tiny cluster, at least the median of that.

    Rows with no weight or of norm zero do not count, so those may come back as outliers.
    """
    predictor = Predictor(rows.metric.compared(result.centers), rows.metric)
    largest, sizes = trainable(rows).map_reduce(partial(_radii, predictor))
    radii, is_tiny = largest.values, sizes < TELLING_SIZE
    radii[is_tiny] = radii[is_tiny].clip(np.median(radii if is_tiny.all() else radii[~is_tiny]))
    if sizes.sum() < rows.n:
        (found,) = rows.map_reduce(partial(_outliers, predictor._replace(limits=factor * radii)))
        result.labels[np.concatenate(found)] = OUTLIER
        result = result._replace(found=None)
    return result, radii


def matched_numbers(centers: Block, earlier: np.ndarray, earlier_ids: np.ndarray) -> np.ndarray:
    """For each of `centers`, the number of the earlier centre that it pairs with, or a new one."""
    from scipy.optimize import linear_sum_assignment

    if centers.n * len(earlier) > MOST_MATCHED:
        raise ValueError(
            f"cannot match {centers.n:,} clusters with {len(earlier):,}: the limit is "
            f"{MOST_MATCHED:,} pairs."
        )
    table = centers.backend.to_host(centers.distances(earlier, np.dtype(np.float64)))
    # Squares would rather shift a row of clusters by one than leave them be and move one far.
    own, theirs = linear_sum_assignment(table)
    ids = np.full(centers.n, -1, np.int32)
    ids[own] = earlier_ids[theirs]
    ids[ids < 0] = earlier_ids.max() + 1 + np.arange(centers.n - len(own))
    return ids
