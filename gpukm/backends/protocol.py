"""What a backend offers: the abstract methods of `Backend`, `Block` and `CenterTable`.

Algorithms own all state, and arrays stay where they were computed until `Backend.to_host` fetches
them. Wherever a backend array is taken, a NumPy array will do.

Rows may be a stack of several problems of equal length, one after another. Their centres are
stacked in the same way, and a label is an index into that stack. A single fit is a stack of one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from gpukm.backends.metric import Metric
from gpukm.backends.ranges import PairTiles, Reaches
from gpukm.backends.state import (
    BackendArray,
    Batches,
    Controls,
    FittedStack,
    Groups,
    Moments,
    Progress,
    Projection,
    Prospects,
    Record,
    Scatter,
    Shortlist,
    SmallFit,
    Stakes,
    Start,
    Strata,
)

# Squares of values up to this size, times weights and row counts, stay finite in float64.
LARGEST_VALUE = 1e100
# A split is judged on this many rows, along an axis from this many steps of the power method.
SPLIT_ROWS = 128
POWER_STEPS = 3
# The two-level search scores the centres of this many groups: those with the nearest centroids.
PROBES = 8


class Rows(ABC):
    """Weighted rows as the metric sees them, wherever they are. Distances are squared Euclidean."""

    backend: "Backend"
    n: int
    d: int
    width: int  # values stored per row, on average
    metric: Metric
    center_dtype: np.dtype
    weights: np.ndarray | None
    problems = 1
    placement = "resident"  # or "streamed", or "distributed"
    sample_limit = 2**62  # the most rows that a sample should gather in one place
    record_limit = 2**62  # the most rows whose scores training may keep

    @property
    def device(self) -> str:
        """Where the work runs."""
        return self.backend.name

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None

    @property
    def length(self) -> int:
        """The rows in each problem."""
        return self.n // self.problems

    def map_reduce(self: Any, task: Callable[["Block", int], Any]) -> Any:
        """Run `task` on each block and its first row's index, and add the tuples it returns."""
        return task(self, 0)

    def whole(self: Any) -> "Block":
        return self

    def gathered(self: Any, sets: BackendArray) -> Iterator[tuple["Block", BackendArray, slice]]:
        """For some of these sets of rows at a time: a block, their indices in it, and which."""
        yield self, sets, slice(0, len(sets))

    def batch_count(self, wanted: int) -> int:
        """How many batches a pass should have, given that `wanted` would suit the algorithm."""
        return max(wanted, -(-self.length // self.backend.batch_rows(self.width)))

    def reweighted(self, weights: np.ndarray) -> "Rows":
        """The same rows, sharing their memory, with other weights."""
        return self.subset(None, weights, self.problems)

    def projected(self, projection: Projection, is_kept: bool = False) -> "Rows":
        """Dense rows on the CPU, with their weights and centre rule: a view, or a compact copy."""
        raise NotImplementedError

    def take(self, indices: BackendArray) -> np.ndarray:
        """These rows on the host, in float64."""
        return self.backend.to_host(self.subset(indices, None).as_centers(None, np.float64))

    @cached_property
    def scatter(self) -> Scatter:
        if not self.is_weighted and self.problems == 1:
            moments = self.moments()
            totals = np.array([moments.scatter * self.n])
            return Scatter(moments.mean[None], np.array([self.n]), totals, {})
        (sums,) = self.map_reduce(_problem_sums)
        means = sums[:, :-1] / sums[:, -1:]
        totals, blocks = self.map_reduce(partial(_problem_scatter, means))
        return Scatter(means, sums[:, -1], totals, dict(blocks))

    @abstractmethod
    def moments(self) -> Moments: ...

    @abstractmethod
    def zero_norm(self) -> np.ndarray:
        """The indices of the rows that cosine or correlation cannot scale to length 1."""

    @abstractmethod
    def subset(self, indices: BackendArray, weights: BackendArray, problems: int = 1) -> "Block":
        """A copy of these rows, or all of them without a copy. Either argument may be None."""

    @abstractmethod
    def nearest(self, centers: BackendArray) -> BackendArray:
        """Exact int32 labels."""

    @abstractmethod
    def distances(self, centers: np.ndarray, dtype: np.dtype) -> BackendArray:
        """Shape (n, k), as users see it: Euclidean, or one minus the cosine."""

    @abstractmethod
    def sums(
        self, labels: BackendArray, k: int, listed: BackendArray = None, values: BackendArray = None
    ) -> BackendArray:
        """Shape (k, d + 1): each cluster's weighted float64 sum, then its weight.

        `labels` may follow `listed` rows in place of all. With `values`, one for each row, those
        are summed in place of the rows.
        """

    def label(self: Any, centers: BackendArray) -> tuple[BackendArray, np.ndarray]:
        """As `nearest`, and on the host each cluster's weighted error and weight."""
        labels = self.nearest(centers)
        return labels, self.totals(centers, labels)


class Block(Rows):
    """Rows that are all in one backend's memory."""

    pair_tile: int  # how many rows, and how many centres, suit one call of `range_search`

    @abstractmethod
    def as_centers(self, indices: BackendArray = None, dtype: Any = None) -> BackendArray:
        """These rows or all, dense, by default in a float type that holds them exactly."""

    @abstractmethod
    def residuals(
        self, centers: BackendArray, labels: BackendArray, earlier: BackendArray = None
    ) -> BackendArray:
        """Each row's float64 distance to its centre. `earlier` ones are lowered in place."""

    @abstractmethod
    def range_search(
        self, centers: Any, reaches: Reaches, most: int, only: PairTiles | None = None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Row and centre indices of all pairs within reach: one for all, a centre, or a pair.

        `only` names the pairs to compare; it takes dense rows, one reach, and a squared metric.
        It may give None instead, if more than `most` pairs are within reach or nearly so.
        """

    @abstractmethod
    def top_k(
        self, centers: Any, count: int, offsets: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's lowest `count` distances, plus the centres' `offsets`, and whose they are.

        Both are on the host and in exact order, with ties to the lowest index.
        """

    @abstractmethod
    def medians(self, labels: BackendArray, previous: np.ndarray) -> np.ndarray:
        """Each cluster's weighted median. One with no weight keeps its `previous` centre."""

    @abstractmethod
    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Shape (n, 2): the mean distance to the row's own cluster, and to the nearest other.

        `order` lists the rows by cluster, and the result follows it. Distances are as users see
        them, and no size is 0.
        """

    @abstractmethod
    def draw(
        self, values: BackendArray, fractions: BackendArray, mix: np.ndarray | None = None
    ) -> tuple[BackendArray, BackendArray]:
        """The rows at these fractions of the prefix sum of mass, and the weights they stand for.

        `fractions` has a row for each problem, or one for all; the results are flat. A row's mass
        is its weight x its value, or its weight alone if `values` is None. `mix`, of shape
        (problems, 2), is added to each value and then to each mass that has weight.
        """

    @abstractmethod
    def choose_seeds(
        self,
        nearest: BackendArray,
        proposals: BackendArray,
        uniforms: np.ndarray,
        wanted: int,
        trials: int,
        sample: tuple[BackendArray, BackendArray] | None,
    ) -> np.ndarray:
        """Shape (problems, wanted): seeds picked from `proposals` in order, padded with -1.

        A proposal is accepted if its D², counting the seeds picked so far, is above its uniform x
        its D² in `nearest`. Of each `trials` accepted, the seed is the one that most lowers the
        weighted D² of `sample`, which is an ascending result of `draw`, or None for all rows. A
        proposal's own row counts at its true weight, and not by the luck of that draw.
        """

    def close(self) -> None:
        """Let go of the rows' memory, if that matters before the block itself goes."""

    def problem_labels(self) -> BackendArray:
        """Labels that make each problem one cluster."""
        indices = np.arange(self.problems, dtype=np.int32)
        return self.backend.from_host(
            indices.repeat(self.length) if self.problems > 1 else np.broadcast_to(indices, self.n)
        )

    def unstacked(self, labels: BackendArray, k: int) -> BackendArray:
        """Shape (problems, length): each problem's own labels. `labels` may be overwritten."""
        firsts = np.arange(0, self.problems * k, k, dtype=np.int32)
        return labels.reshape(self.problems, -1) - firsts[:, None]

    def totals(self, centers: BackendArray, labels: BackendArray) -> np.ndarray:
        """The second result of `label`."""
        distances = self.residuals(centers, labels)
        return self.backend.to_host(self.sums(labels, len(centers), values=distances))

    # Fast paths. All are optional, and the conformance tests hold each to the plain one.

    def lowered(self, nearest: BackendArray, seeds: np.ndarray) -> BackendArray:
        """Each row's D² once the rows in `seeds` are seeds too. `nearest` may be overwritten."""
        centers = self.as_centers(seeds.ravel())
        return self.residuals(centers, self.nearest(centers), nearest)

    def draw_strata(
        self, values: BackendArray, strata: Strata, mix: np.ndarray | None = None
    ) -> tuple[BackendArray, BackendArray]:
        return self.draw(values, strata.fractions, mix)

    def expect_training(self, has_groups: bool) -> None:
        """A hint that mini-batch training will follow seeding."""

    def seed_queue(self, fractions: np.ndarray, k: int) -> "Seeds | None":
        return None

    def small_fits(self, fit: SmallFit) -> FittedStack | None:
        """Its random choices are its own, so it is held to the plain fit's quality."""
        return None

    def lloyd_sums(self, centers: np.ndarray) -> "LloydSums | None":
        return None

    def lloyd_queue(self, centers: BackendArray, controls: Controls) -> "LloydSteps | None":
        return None


def _problem_sums(block: Block, first: int) -> tuple[np.ndarray]:
    return (block.backend.to_host(block.sums(block.problem_labels(), block.problems)),)


def _problem_scatter(means: np.ndarray, block: Block, first: int) -> tuple[np.ndarray, list]:
    totals = block.totals(means, block.problem_labels())[:, 0]
    return totals, [(first, totals[0])]


class Seeds(Protocol):
    """Rounds of D² seeding. `PlainSeeds` in kmeans/seeding.py defines them."""

    def add_round(
        self, randoms: np.ndarray, strata: Strata | None, wanted: int, trials: int
    ) -> None:
        """`randoms` has the fractions that draw proposals, then their uniforms."""

    def found(self) -> tuple[np.ndarray, np.ndarray]:
        """Shape (problems, k): the seeds; and how many of them each problem has so far."""


class LloydSums(Protocol):
    """Labels and sums for centres that move a little at a time."""

    def sums(self, centers: np.ndarray, is_running: np.ndarray) -> tuple[np.ndarray, Any]:
        """As `Rows.sums`, for the running problems at least, and which clusters' have changed."""

    def label(self, centers: np.ndarray) -> tuple[BackendArray, np.ndarray]:
        """As `Rows.label`."""


class LloydSteps(Protocol):
    """Iterations of Lloyd. `PlainSteps` in kmeans/lloyd.py defines them."""

    centers: BackendArray

    def advance(self, count: int) -> Progress:
        """Up to `count` iterations. A problem halts once it stops or has an empty cluster."""

    def sums(self) -> np.ndarray: ...

    def resume(self, sums: np.ndarray) -> Progress:
        """Finish, from these sums, the iterations that an empty cluster halted."""

    def label(self, centers: BackendArray) -> tuple[BackendArray, np.ndarray]:
        """As `Rows.label`, for the run's own centres once rounded for storing."""


class CenterTable(ABC):
    """Centres in training, packed for approximate scoring, and the tallies of `Start`."""

    tallies: BackendArray
    centers: BackendArray  # as compared
    groups: Groups | None = None  # if set, only the centres in a row's best groups are scored
    needs_gaps = True  # if not, a step may record gaps of 0

    @abstractmethod
    def step(
        self, block: Block, batch: tuple[Batches, int] | None, into: Record, decay: float | None
    ) -> None:
        """Score one step's batch, or all of `block`. With a `decay`, also `blend` those rows in.

        The group of a row's earlier label in `into` counts as its nearest.
        """

    @abstractmethod
    def blend(self, sums: BackendArray, counts: np.ndarray | None, decay: float) -> None:
        """Scale every tally by `decay`, and add these sums, which are of `counts` rows each."""

    @abstractmethod
    def weigh_moves(
        self,
        rows: Rows,
        record: Record,
        donors: np.ndarray,
        victims: np.ndarray,
        reaches: np.ndarray,
        rng: np.random.Generator,
    ) -> Prospects:
        """`victims` and their squared `reaches` have a row for each problem.

        A donor with over `SPLIT_ROWS` rows in `record` is sampled systematically, half by weight
        and half by error.
        """

    @abstractmethod
    def restart(self, halves: BackendArray, moves: np.ndarray, record: Record) -> None:
        """A row of `moves` is an index into `halves`, then the donor and victim that take them.

        They share out the donor's weight, and their rows in `record` lose their labels.
        """

    # Fast paths, as for `Block`.

    def shortlist(
        self, rows: Rows, record: Record, stakes: Stakes, rng: np.random.Generator
    ) -> Shortlist | None:
        """As `shortlist` in kmeans/relocation.py."""
        return None

    def thin(self, scored: Record, into: Record) -> bool:
        """As `_thinned` in kmeans/training.py, with what is left of `into` made blank."""
        return False

    def regroup(self, centers: Block, centroids: BackendArray) -> bool:
        """As `regroup` in kmeans/groups.py, from `centroids`; `restart` then keeps the groups."""
        return False


class Backend(ABC):
    name: str  # "cpu" or "cuda:N"
    lookahead: int  # how many iterations are worth queueing between reports
    batch_values: int  # the most rows x columns in a training batch
    stack_values: int  # the most rows x columns in a stack of problems
    record_rows: int  # how many rows' scores training may always keep
    table_entries = 0  # how far a table of distances for seeding may grow with the rows
    parallel_stacks = 2  # how many stacks of problems it takes to keep the device busy

    def batch_rows(self, width: int) -> int:
        return max(1, self.batch_values // max(width, 16))

    @abstractmethod
    def active(self) -> Any:
        """A context manager that every other call must run inside."""

    @abstractmethod
    def usable_bytes(self) -> int:
        """The memory that a fit may take if the caller sets no limit."""

    @abstractmethod
    def load(
        self,
        matrix: Any,
        weights: np.ndarray | None,
        metric: Metric,
        *,
        check: bool = False,
        within: Moments | None = None,
    ) -> Block:
        """With `check`, a NaN or a value beyond `LARGEST_VALUE` raises `BadRow`.

        `within` describes rows that these are among, or are means of, so they need no measuring.
        """

    @abstractmethod
    def center_table(self, rows: Rows, start: Start) -> CenterTable: ...

    @abstractmethod
    def load_pixels(self, images: list[Any], space: Any) -> Any:
        """`Pixels` in a `Space`, from uint8 of shape (frames, height, width, channels) each."""

    @abstractmethod
    def to_host(self, array: BackendArray) -> np.ndarray: ...

    @abstractmethod
    def from_host(self, array: np.ndarray, into: BackendArray = None) -> BackendArray:
        """Written `into` an array if one is given. A broadcast scalar fills a new one."""

    def fetch(self, *results: BackendArray) -> list[np.ndarray]:
        """`to_host` for several arrays, with one wait."""
        return [self.to_host(result) for result in results]

    def copy_rows(
        self, array: BackendArray, rows: np.ndarray, into: BackendArray = None, places: Any = None
    ) -> BackendArray:
        """`array[rows]` of a 2D array of floats, as a new one or written to `into[places]`."""
        if into is None:
            return array[rows]
        into[places] = array[rows]
        return into

    def nearest_few(self, matrix: Any, centers: np.ndarray, metric: Metric) -> BackendArray:
        """A fast path, outside `active`: exact labels of dense rows, by stored centres, or None."""
        return None

    def each(self, work: Callable[[int], Any], count: int) -> None:
        """Call `work` for each of `count` small jobs, in any order."""
        for index in range(count):
            work(index)

    def stage(
        self, shape: tuple[int, int], dtype: np.dtype, fill: Callable[[np.ndarray, int], Any]
    ) -> Any:
        """An array for `load`. It may run beside other calls.

        `fill` writes rows on the host, from the given one onward. Several threads may call it.
        """
        block = np.empty(shape, dtype)
        fill(block, 0)
        return block
