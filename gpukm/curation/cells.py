"""Splits rows into k-means cells, and says which other cells each row must visit.

Take rows x and y in cells with centres a and b, and let D be the squared distance. Then

    [D(x, b) - D(x, a)] + [D(y, a) - D(y, b)] = 2 (y - x) . (b - a) <= 2 |x - y| |a - b|.

If the rows are within r, one bracket is at most r |a - b|: that row is within r / 2 of the plane
between the centres. Comparing such rows with all of the other cell therefore finds every pair,
however good or bad the centres are.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import Backend
from gpukm.kmeans.fit import Settings, fit
from gpukm.kmeans.monitor import Monitor

FEWEST_CELLS = 8
FEW_CELLS = 24
MOST_CELLS = 4096
FITTED_PER_CELL = 32
ITERATIONS = 4
PROBED_ROWS = 512
ROUNDING = 1 + 2.0**-20  # covers the distances between centres, and any order of adding


class Cells(NamedTuple):
    centers: np.ndarray
    margins: np.ndarray  # a row of cell a visits cell b if its bracket is at most margins[a, b]
    visits: float  # for a row, on average


def cell_count(guests: int, hosts: int, table_bytes: int) -> int:
    """Balances scoring each row against the centres with comparing it to the rows of its cells."""
    wanted = math.isqrt(4 * guests * hosts // (guests + hosts))
    count = min(wanted, MOST_CELLS, math.isqrt(table_bytes // 8))
    return count if count >= FEWEST_CELLS else 1


def sample_rows(n: int, k: int) -> int:
    """How many rows to fit on. The more there are to compare, the more good cells are worth."""
    return max(FITTED_PER_CELL * k, n // 8)


def make_cells(
    backend: Backend, sample: np.ndarray, k: int, reach: float, rng: np.random.Generator
) -> Cells:
    # Random rows, unlike k-means++ seeds, give a dense region its share of the centres.
    start = np.unique(sample[rng.choice(len(sample), k, replace=False)], axis=0)
    settings = Settings(len(start), start, max_iter=ITERATIONS, tol=0, algorithm="lloyd")
    centers = fit(backend.load(sample, None, EUCLIDEAN), settings, rng, Monitor()).centers
    probes = sample[rng.choice(len(sample), min(len(sample), PROBED_ROWS), replace=False)]
    both = backend.load(np.concatenate([centers, probes]), None, EUCLIDEAN)
    distances = backend.to_host(both.distances(centers, np.dtype(np.float64)))
    margins, brackets = np.split(distances, [len(centers)])
    margins *= math.sqrt(reach) * ROUNDING
    labels = brackets.argmin(axis=1)
    brackets = np.square(brackets) - np.square(brackets.min(axis=1, keepdims=True))
    # No bracket is negative, so each is at most 2 r |a - b|: one side could do all the visiting.
    # That is less work only where nearly every row is near every plane.
    shared = np.count_nonzero(brackets <= margins[labels])
    one_sided = np.count_nonzero(brackets <= 2 * margins[labels]) // 2 + len(probes) // 2
    if one_sided < shared:
        margins *= 2
        margins[np.tri(len(centers), k=-1, dtype=bool)] = -np.inf
    return Cells(centers, margins, min(shared, one_sided) / len(probes))
