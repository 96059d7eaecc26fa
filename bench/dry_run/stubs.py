"""Plausible results for the kernels whose output the host reads. Other kernels need no stub.

A stub is named after its kernel. It gets that kernel's arguments as attributes, with arrays as
NumPy's and null pointers as None, and also `grid`, `code` and `meter`. The stubs describe data that
keeps a fit busy: Lloyd never converges, and every round of relocation finds moves.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backends.state import RUNNING, STOPPED
from gpukm.kmeans.tuning import TUNING

STUBS: dict[str, Callable[[Any], None]] = {}
# Of the proposals in a round of seeding, as on embeddings.
ACCEPTED = 0.85
ROWS_PER_CLUSTER = 100
# In a search for near-duplicates: the cells that a row visits, and rows per candidate pair.
VISITS = 16
ROWS_PER_PAIR = 10


def stub(function: Callable[[Any], None]) -> Callable[[Any], None]:
    STUBS[function.__name__] = function
    return function


@stub
def column_moments(given: Any) -> None:
    """Columns of mean 0 and variance 1."""
    given.partials[:] = 0, given.n / len(given.partials), -5, 5, given.n, given.n, 0


@stub
def merge_moments(given: Any) -> None:
    given.partials[0, :, 1] *= given.bands


@stub
def add_partials(given: Any) -> None:
    sums, rng = given.sums, given.meter.rng
    sums[:, 0] = rng.uniform(50, 150, len(sums)) * ROWS_PER_CLUSTER
    sums[:, 1] = rng.uniform(0, 20, len(sums)) * ROWS_PER_CLUSTER
    sums[:, 2:][:, :1] = sums[:, -1:] = ROWS_PER_CLUSTER


STUBS["scan_and_sum"] = add_partials


@stub
def distance_table(given: Any) -> None:
    if "#define REPORTED 1" in given.code:
        given.table.reshape(-1, given.k)[:] = np.where(np.arange(given.k) < VISITS, 1, 2)


@stub
def list_pairs(given: Any) -> None:
    rows = np.arange(given.first, given.first + given.count).repeat(VISITS)
    _add_pairs(given, rows)


@stub
def tile_pairs_tensor(given: Any) -> None:
    _add_pairs(given, np.arange(0, len(given.rows), ROWS_PER_PAIR))


def _add_pairs(given: Any, rows: np.ndarray) -> None:
    pairs = given.meter.rng.permutation(rows) * given.k
    pairs += given.meter.rng.integers(given.k, size=len(rows))
    given.pairs[given.found[0] :][: len(pairs)] = pairs
    given.found += len(pairs)


@stub
def recheck(given: Any) -> None:
    labels = given.labels[: 2**20]
    labels[:] = np.arange(len(labels)) % given.k


@stub
def choose_seeds(given: Any) -> None:
    count = min(given.wanted, max(1, int(given.count * ACCEPTED / getattr(given, "trials", 1))))
    given.counts[:] = np.minimum(given.counts + count, given.k)


STUBS["accept_seeds"] = choose_seeds


@stub
def solve_problems(given: Any) -> None:
    given.results[:] = 1


@stub
def conclude_step(given: Any) -> None:
    states, iterations, inertias, most = given.progress.reshape(given.grid[0], -1).T[:4]
    iterations += states == RUNNING
    inertias[:] = 1e6 / np.maximum(iterations, 1)
    states[iterations >= most] = STOPPED


@stub
def price_clusters(given: Any) -> None:
    """Totals at which the moves below promise nearly enough for another pass, but not quite."""
    moves = min(given.k * TUNING.moved_share, TUNING.most_moves)
    given.totals[:] = moves * 20 * ROWS_PER_CLUSTER / TUNING.worth_a_pass


@stub
def pick_victims(given: Any) -> None:
    firsts = np.arange(0, given.clusters, given.k)[:, None]
    given.victims[:] = firsts + np.arange(given.width)
    given.victim_losses[:] = np.linspace(0, 5 * ROWS_PER_CLUSTER, given.width)


@stub
def pick_donors(given: Any) -> None:
    lasts = np.arange(given.k - 1, given.clusters, given.k)[:, None]
    given.donors[:] = (lasts - np.arange(given.count)).ravel()
    given.donor_errors[:] = 100 * ROWS_PER_CLUSTER


@stub
def cut_sets(given: Any) -> None:
    given.gains[:] = given.meter.rng.uniform(0, 20 * ROWS_PER_CLUSTER, given.grid[0])
    given.counts[:] = ROWS_PER_CLUSTER
