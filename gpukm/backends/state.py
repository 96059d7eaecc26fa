"""The plain data that algorithms own and backends fill in."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

# A NumPy array on the CPU, and a CuPy array on a GPU.
BackendArray = Any


@dataclass(frozen=True)
class Moments:
    """Of all rows, unweighted. Only a backend that needs the ranges measures them."""

    count: int
    mean: np.ndarray
    variance: float  # the mean of the columns'
    extent: float = math.nan  # no value is farther from its column's mean
    magnitude: float = math.nan  # no value is farther from zero

    @property
    def scatter(self) -> float:
        """The mean squared distance from the mean."""
        return self.variance * len(self.mean)

    @property
    def scale(self) -> float:
        return float(unit_scale(self.scatter))


def unit_scale(squares: Any) -> Any:
    """A power of two that brings distances with these squares to about 1."""
    return 2.0 ** -np.maximum(np.frexp(squares)[1] // 2, -400)


class Scatter(NamedTuple):
    """Each problem as a single weighted cluster."""

    means: np.ndarray
    weights: np.ndarray
    totals: np.ndarray  # the inertia of one centre at the mean
    blocks: dict[int, float]  # of `totals[0]`, each block's part, by its first row


@dataclass(frozen=True)
class Batches:
    """A partition of each problem's rows into `count` batches, which suits rows in any order.

    Each stretch of `count` runs of adjacent rows gives one run to each batch, starting from its
    offset. The last stretch may reach past the rows; those places are padding.
    """

    count: int
    run: int
    offsets: np.ndarray

    @property
    def size(self) -> int:
        return len(self.offsets) * self.run

    @cached_property
    def stride(self) -> int:
        """How far to move on between steps, so that every batch comes once in a pass.

        Neighbouring batches hold neighbouring rows, which in a time series are near copies, and a
        short memory would overfit them. Of the strides near the golden section, this one has the
        best Zaremba index: the least product of two batches' gap in place and their gap in time.
        """
        count, ideal = self.count, round(self.count * (3 - math.sqrt(5)) / 2)
        nearby = (ideal + side * gap for gap in itertools.count() for side in (1, -1))
        strides = np.fromiter((own for own in nearby if math.gcd(own, count) == 1), np.int64, 16)
        times = np.arange(1, min(count // 2, 1024) + 1)
        places = strides[:, None] * times % count
        products = np.minimum(places, count - places) * times
        return int(strides[products.min(axis=1, initial=count).argmax()] % count)

    def rows(self, step: int, start: int = 0, stop: int = 2**62) -> np.ndarray:
        """This step's rows in range(start, stop), ascending. By default, padding too."""
        stretch = self.count * self.run
        first, last = start // stretch, min(-(-stop // stretch), len(self.offsets))
        index = np.arange(first, last) * self.count + (self.offsets[first:last] + step) % self.count
        if self.run > 1:
            index = (index[:, None] * self.run + np.arange(self.run)).ravel()
        return index if stop == 2**62 else index[slice(*index.searchsorted([start, stop]))]

    def position(self, row: int) -> int:
        """Where a row is in its batch."""
        return row // (self.count * self.run) * self.run + row % self.run


@dataclass(frozen=True)
class Strata:
    """A point in each of `count` equal parts of [0, 1). `jitters` say where, over and over."""

    count: int
    jitters: np.ndarray

    @property
    def fractions(self) -> np.ndarray:
        """Shape (1, count). draw_rows.cu has the same arithmetic."""
        count, period = self.count, len(self.jitters)
        firsts = np.arange(0, count, period)[:, None] / count
        return (firsts + (np.arange(period) + self.jitters) / count).reshape(1, -1)[:, :count]


class Record(NamedTuple):
    """What rows scored when they were last labelled in training.

    The label after the last cluster means none: padding, no weight, or a cluster that restarted.
    """

    rows: BackendArray  # int64
    labels: BackendArray  # int32
    scores: BackendArray  # float64: weight x error, weight x gap to the second choice, weight

    def part(self, start: int, stop: int) -> "Record":
        return Record(self.rows[start:stop], self.labels[start:stop], self.scores[start:stop])


class Start(NamedTuple):
    """What a table of training centres is made from."""

    centers: BackendArray
    # Shape (clusters, 3): the decayed weight, and the row count decayed once and twice over. The
    # second squared, over the third, is the effective count.
    tallies: np.ndarray
    hartigan: float  # a centre of effective count m scores m / (m + hartigan) of its distance
    origins: np.ndarray  # each problem's mean
    scatters: np.ndarray  # its mean squared distance from that
    errors: np.ndarray  # and from the centres, which says what precision will do
    head: int = 0  # as in `Projection`


class Projection(NamedTuple):
    """A row becomes (row - origin) @ axes."""

    origin: np.ndarray
    axes: np.ndarray
    head: int = 0  # if not 0, this many leading columns pick two centres for the rest to judge


class Groups(NamedTuple):
    """For the two-level search. No group is empty, unless a table's own `regroup` made them."""

    centroids: BackendArray
    labels: BackendArray  # each centre's group


class Prospects(NamedTuple):
    """What some moves of centres promise."""

    gains: np.ndarray  # of each donor's best cut across its longest axis
    counts: np.ndarray  # the rows that this was judged on
    is_redundant: np.ndarray  # whether each victim is within reach of an earlier one
    halves: BackendArray  # shape (donors, 2, d + 2): each side's mean, share of weight, and rows


class Stakes(NamedTuple):
    """How a round of relocation prices each cluster. The arrays have shape (problems, k)."""

    costs: np.ndarray  # scales the utility that removing its centre would lose; infinite to keep it
    values: np.ndarray  # scales what splitting it would gain
    is_young: np.ndarray  # whether to keep it if it has no rows yet
    most: np.ndarray  # moves, by problem
    donors_per_move: int
    neighbourly: float  # a victim's reach, over its utility a row


class Shortlist(NamedTuple):
    """The candidates of a round of relocation. Clusters are indices into the stack."""

    errors: np.ndarray  # each problem's total
    valued_errors: np.ndarray  # the same, with each cluster's times its value
    victims: np.ndarray  # each problem's cheapest centres, in order
    losses: np.ndarray  # theirs
    is_weighed: np.ndarray  # which of each problem's slots for donors the rest cover, in order
    donors: np.ndarray  # -1 for none, which gains nothing
    donor_errors: np.ndarray
    prospects: Prospects | None  # None if no slot is weighed


class SmallFit(NamedTuple):
    """The default fit of problems that are small enough to be searched whole.

    `Tuning` and `Schedule` in kmeans/ explain the numbers.
    """

    k: int
    seed: int
    trials: int
    iterations: int  # of the search
    patience: int
    trial_iterations: int
    trial_gain: float
    relaxation: float
    optimism: float
    neighbourly: float
    charge: float
    max_iter: int


class FittedStack(NamedTuple):
    """With a leading axis of problems."""

    centers: BackendArray
    labels: BackendArray
    inertias: np.ndarray
    is_complete: np.ndarray  # whether every cluster has weight


RUNNING, STOPPED, HAS_EMPTY = range(3)  # move_centers.cu has the same


class Controls(NamedTuple):
    """When each problem's Lloyd run stops, and how far its centres move."""

    iterations: np.ndarray
    tolerances: np.ndarray  # on the centres' squared shifts, summed
    gain: float  # the least share of the inertia that an iteration must save, or 0
    relaxation: float  # centres go this many times the way to their means, except at the end
    scatter: Scatter
    inertias: np.ndarray  # before the first iteration, if known


class Progress(NamedTuple):
    """Of each problem in a Lloyd run."""

    states: np.ndarray
    iterations: np.ndarray
    inertias: np.ndarray  # estimates
    log: list[float]  # the first problem's inertia after each iteration since the last report
