"""What a backend offers to the algorithms.

Centres, row numbers and random draws cross this boundary as NumPy arrays. Anything with one entry
per row stays in the backend's own array type until `Backend.to_host` fetches it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpukm.backends.metric import Metric
from gpukm.backends.ranges import PairTiles, Reaches
from gpukm.backends.stack import Stack

BackendArray = Any

# Squares of values up to this size, times weights and row counts, stay finite in float64.
LARGEST_VALUE = 1e100
POWER_STEPS = 3


@dataclass(frozen=True)
class Spread:
    """The unweighted mean of each column, and the mean of the columns' variances."""

    mean: np.ndarray
    variance: float

    @property
    def scatter(self) -> float:
        """The mean squared distance from the mean."""
        return self.variance * len(self.mean)

    @property
    def scale(self) -> float:
        """A power of two that brings distances from the mean to about 1."""
        return 2.0 ** -max(math.frexp(self.scatter)[1] // 2, -400)


class LloydStep(NamedTuple):
    """One update of the centres."""

    shift: float  # the squared distances that the centres moved, summed
    explained: float  # how far the inertia is below that of one centre at `Spread.mean`


class LloydRun(Protocol):
    """Centres, labels and sums that stay on the backend from one iteration to the next.

    Steps are queued. The queue halts, skipping later steps, when the centres shift by no more than
    the tolerance or a cluster has no weight; `report` is the only call that waits.
    """

    def assign(self) -> None:
        """Queue labelling the rows and summing them by label."""

    def update(self) -> None:
        """Queue moving each centre to its cluster's mean."""

    def report(self) -> tuple[list[LloydStep], bool]:
        """The updates since the last report, and whether an empty cluster stopped the next."""

    def centers(self) -> np.ndarray: ...

    def sums(self) -> np.ndarray:
        """Shape (k, d + 1): each cluster's weighted sum, then its weight."""

    def resume(self, sums: np.ndarray) -> None:
        """Run the update that an empty cluster stopped, from these sums."""

    def finish(self, centers: np.ndarray) -> tuple[BackendArray, float]:
        """As `Rows.label`, reusing what the run knows of the labels."""


class Potential(Protocol):
    """Each row's squared distance to its nearest seed (D²), and the prefix sum of weight x D².

    Before the first seed, rows are drawn by weight alone.
    """

    def lower(self, seeds: np.ndarray) -> float:
        """Take in the rows numbered `seeds`, and return the new total."""

    def draw(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Row numbers, and their D², at these fractions of the prefix sum."""

    def choose(
        self,
        proposals: np.ndarray,
        thresholds: np.ndarray,
        wanted: int,
        trials: int,
        witnesses: np.ndarray,
        witness_weights: np.ndarray,
    ) -> np.ndarray:
        """Pick up to `wanted` seeds from `proposals`, in order, and return their row numbers.

        A proposal is accepted if its D², counting the seeds picked so far, is above its threshold.
        Of each `trials` accepted, the seed is the one that most lowers the witnesses' weighted D².
        """


@dataclass(frozen=True)
class Batches:
    """Deals the rows into `count` batches, so that rows in any order are spread over all of them.

    Each run of `count` adjacent rows gives one row to each batch, starting at a random place. The
    last run wraps around to the first rows.
    """

    count: int
    offsets: np.ndarray

    def rows(self, step: int, n: int) -> np.ndarray:
        index = np.arange(len(self.offsets)) * self.count + (self.offsets + step) % self.count
        index[-1] %= n
        return index


class Usage(NamedTuple):
    """Weighted totals over the rows that were last labelled with each cluster."""

    error: np.ndarray
    utility: np.ndarray  # how much the error would rise if they went to their second choice
    weight: np.ndarray


class Start(NamedTuple):
    """What a trainer starts from."""

    centers: np.ndarray
    masses: np.ndarray  # the weight behind each centre
    worths: np.ndarray  # how many rows each centre counts as having seen
    batches: Any  # Batches
    joining: float
    tightness: float  # inertia over total scatter, which tells a backend what precision will do


class Trainer(Protocol):
    """Centres that follow decaying sums, one batch at a time. Its labels are approximate.

    A centre that has seen the equal of m rows scores m / (m + joining) times its distance. With
    `joining` at 1 this is Hartigan's cost of joining, which keeps small clusters from starving.
    """

    can_group: bool  # whether `use_groups` is on offer

    def label(self, step: int) -> None:
        """Queue labelling this step's batch."""

    def absorb(self, decay: float) -> None:
        """Queue scaling every sum by `decay`, and adding the batch just labelled."""

    def batch_errors(self, first_step: int, count: int) -> np.ndarray:
        """The weighted error of each of these batches when it was last labelled."""

    def usage(self) -> Usage: ...

    def sample(
        self, clusters: np.ndarray, size: int, phase: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows of each cluster, as of `usage`, with weights that make them stand for all its rows.

        Both have shape (clusters, size); unused places have weight 0. A larger cluster is sampled
        systematically from `phase`, half by weight and half by error.
        """

    def restart(
        self, clusters: np.ndarray, members: np.ndarray, weights: np.ndarray, masses: np.ndarray
    ) -> None:
        """Move each cluster to the weighted mean of its `members`, and unlabel its rows."""

    def masses(self) -> np.ndarray:
        """The decayed weight behind each centre."""

    def center_rows(self) -> "Block":
        """The centres as Euclidean rows, valid until they next move."""

    def use_groups(self, leaders: np.ndarray, groups: np.ndarray) -> None:
        """From now on, score only the centres in the groups whose leaders are nearest to a row."""

    def settled_centers(self) -> np.ndarray:
        """For each cluster, the mean of the rows that were last labelled with it."""

    def centers(self) -> np.ndarray: ...


class ResidentTrainer(Trainer, Protocol):
    def last_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's last label and error, on the host."""


class Rows(Protocol):
    """Weighted rows as the metric sees them, wherever they are. Distances are squared Euclidean."""

    backend: "Backend"
    n: int
    d: int
    width: int  # values stored per row, on average
    metric: Metric
    center_dtype: np.dtype
    weights: np.ndarray | None
    placement: str  # "resident", "streamed" or "distributed"
    sample_limit: int  # the most rows that a sample should gather in one place

    @property
    def device(self) -> str:
        """Where the work runs."""

    def map_reduce(self, task: Callable[["Block", int], Any]) -> Any:
        """Run `task` on each block and its first row's number, and add the tuples it returns."""

    def zero_norm(self) -> np.ndarray:
        """The numbers of the rows that cosine or correlation cannot scale to length 1."""

    def reweighted(self, weights: np.ndarray) -> "Rows":
        """The same rows, sharing their memory, with other weights."""

    def spread(self) -> Spread: ...

    def take(self, indices: np.ndarray) -> np.ndarray:
        """These rows on the host, in float64."""

    def subset(self, indices: np.ndarray, weights: np.ndarray | None) -> "Block": ...

    def whole(self) -> "Block": ...

    def batch_count(self, wanted: int) -> int:
        """How many batches a pass should have, given that `wanted` would suit the algorithm."""

    def nearest(self, centers: np.ndarray) -> BackendArray:
        """Exact int32 labels."""

    def label(self, centers: np.ndarray) -> tuple[BackendArray, float]:
        """As `nearest`, and the weighted sum of the distances."""

    def distances(self, centers: np.ndarray, dtype: np.dtype) -> BackendArray:
        """Shape (n, k), as users see it: Euclidean, or one minus the cosine."""

    def project(self, members: np.ndarray, weights: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """Where each set of rows lies along its own longest axis. All shapes are (sets, size).

        The axis comes from `POWER_STEPS` steps of the power method, starting from `guess`.
        """

    def start_lloyd(self, centers: np.ndarray, tolerance: float, stride: float) -> LloydRun:
        """Each update moves a centre `stride` times the way to its mean."""

    def start_training(self, start: Start) -> Trainer: ...


class Block(Rows, Protocol):
    """Rows that are all in one backend's memory."""

    def close(self) -> None:
        """Let go of the rows' memory."""

    def first_bad_row(self) -> int | None:
        """The first row with a NaN or a value beyond `LARGEST_VALUE`."""

    def residuals(self, centers: np.ndarray, labels: BackendArray) -> BackendArray:
        """Each row's float64 distance to the centre that its label names."""

    def total(self, values: BackendArray) -> float:
        """The weighted sum of one float64 value per row."""

    def sums(self, labels: BackendArray, k: int) -> np.ndarray:
        """As `LloydRun.sums`."""

    def as_centers(self, indices: np.ndarray) -> BackendArray:
        """These rows, in a form that the next two methods take in place of host centres."""

    def range_search(
        self, centers: Any, reaches: Reaches, most: int, only: PairTiles | None = None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Row and centre numbers of all pairs within reach, which may differ by centre or pair.

        `only` names the pairs to compare; it takes dense rows, one reach, and a squared metric.
        It may give None instead, if more than `most` pairs are within reach or nearly so.
        """

    def top_k(
        self, centers: Any, count: int, offsets: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's lowest `count` distances, plus the centres' `offsets`, and whose they are.

        Both are on the host and in exact order, with ties to the lowest index.
        """

    @property
    def pair_tile(self) -> int:
        """How many rows, and how many centres, suit one call of `range_search`."""

    def medians(self, labels: BackendArray, previous: np.ndarray) -> np.ndarray:
        """Each cluster's weighted median. One with no weight keeps its `previous` centre."""

    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Shape (n, 2): the mean distance to the row's own cluster, and to the nearest other.

        `order` lists the rows by cluster, and the result follows it. Distances are as users see
        them, and no size is 0.
        """

    def start_training(self, start: Start) -> ResidentTrainer: ...

    def start_seeding(self) -> Potential: ...

    def stacked(self, count: int) -> Stack:
        """These dense rows as `count` problems of equal length, one after another."""


class Backend(Protocol):
    name: str  # "cpu" or "cuda:N"
    lookahead: int  # how many iterations are worth queueing between reports
    batch_values: int  # the most rows x columns in a training batch
    group_size: int  # centres per group in the two-level search

    def active(self) -> Any:
        """A context manager that every other call must run inside."""

    def load(self, matrix: Any, weights: np.ndarray | None, metric: Metric) -> Block: ...

    def stage(
        self, shape: tuple[int, int], dtype: np.dtype, fill: Callable[[np.ndarray], Any]
    ) -> Any:
        """An array for `load`, which `fill` writes on the host. It may run beside other calls."""

    def usable_bytes(self) -> int:
        """The memory that a fit may take if the caller sets no limit."""

    def load_pixels(self, images: list[Any], space: Any) -> Any:
        """`Pixels` in a `Space`, from uint8 of shape (frames, height, width, channels) each."""

    def to_host(self, array: BackendArray) -> np.ndarray: ...

    def from_host(self, array: np.ndarray) -> BackendArray: ...
