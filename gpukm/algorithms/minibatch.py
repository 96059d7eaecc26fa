"""Mini-batch training with decaying sums and relocation."""

import math

import numpy as np

from gpukm.algorithms.monitor import Monitor
from gpukm.algorithms.relocation import Moves, make_moves, plan_moves
from gpukm.algorithms.seeding import random_seeds
from gpukm.backends.metric import as_compared, centers_from_sums
from gpukm.backends.protocol import Batches, Rows, Trainer

FEWEST_BATCHES, MOST_BATCHES = 12, 32  # in a pass, unless memory asks for more
# How far back a centre remembers: in rows of its own at first, and in passes at the end.
FIRST_MEMORY_ROWS, LAST_MEMORY_PASSES = 4, 0.5
JOINING = 1.0
ROUNDS_PER_PASS = 4
MOVED_SHARE, MOST_MOVES = 0.1, 1024
# The last relocation leaves this many passes for the moved centres to settle.
SETTLING_PASSES = 1.0
# Training goes on for another pass, a few times at most, if moves promise this share of inertia.
WORTH_A_PASS, EXTRA_PASSES = 0.005, 8
TWO_LEVEL_CLUSTERS = 2048
TIGHTNESS_ROWS = 512


def deal(n: int, count: int, rng: np.random.Generator) -> Batches:
    count = min(count, n)
    return Batches(count, rng.integers(count, size=-(-n // count), dtype=np.int32))


def mean_weight(rows: Rows) -> float:
    return 1.0 if rows.weights is None else float(rows.weights.mean())


def tightness(rows: Rows, centers: np.ndarray, rng: np.random.Generator) -> float:
    """An estimate of the inertia as a share of the total scatter."""
    sample = rows.subset(rng.integers(rows.n, size=min(TIGHTNESS_ROWS, rows.n)), None)
    inertia = sample.total(sample.residuals(centers, sample.nearest(centers))) / sample.n
    return inertia / max(rows.spread().scatter, 1e-300)


class Groups:
    """Keeps a trainer's centres clustered, for the two-level search."""

    def __init__(self, trainer: Trainer, k: int, rng: np.random.Generator) -> None:
        self.trainer, self.leaders = trainer, np.empty(0)
        centers = trainer.center_rows()
        seeds = random_seeds(centers, max(2, k // centers.backend.group_size), rng)
        coarse = centers.start_training(
            centers.take(seeds), np.ones(len(seeds)), deal(k, 6, rng), 1, 1
        )
        for step in range(12):
            coarse.label(step)
            coarse.absorb(0.6)
        self.leaders = coarse.centers()
        self.refresh()

    def refresh(self) -> None:
        centers = self.trainer.center_rows()
        run = centers.start_lloyd(self.leaders.astype(centers.center_dtype), 0, 1)
        run.assign()
        self.leaders = centers_from_sums(
            run.sums(), self.leaders, "euclidean", centers.center_dtype
        )
        present, groups = np.unique(centers.backend.to_host(run.labels), return_inverse=True)
        self.trainer.use_groups(self.leaders[present], groups)


def start(
    rows: Rows, centers: np.ndarray, batches: Batches, rng: np.random.Generator
) -> tuple[Trainer, Groups | None]:
    """A trainer whose centres each count as one row."""
    centers, k = as_compared(centers, rows.metric), len(centers)
    masses = np.full(k, mean_weight(rows))
    trainer = rows.start_training(centers, masses, batches, JOINING, tightness(rows, centers, rng))
    return trainer, Groups(
        trainer, k, rng
    ) if k >= TWO_LEVEL_CLUSTERS and trainer.can_group else None


def decay(progress: float, batches: int, rows_per_cluster: float) -> float:
    """A step's decay. Centres start out restless, on a short memory, and calm down as it grows."""
    first = min(FIRST_MEMORY_ROWS / rows_per_cluster, LAST_MEMORY_PASSES)
    memory = first * (LAST_MEMORY_PASSES / first) ** progress
    return math.exp(-1 / (memory * batches))


def train(
    rows: Rows,
    centers: np.ndarray,
    passes: float,
    most_passes: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> np.ndarray:
    """Better centres, after `passes` over the rows, or more while large gains are in sight."""
    k = len(centers)
    count = (
        min(max(2 * rows.n // k, FEWEST_BATCHES), MOST_BATCHES) // ROUNDS_PER_PASS * ROUNDS_PER_PASS
    )
    count = max(count, math.ceil(rows.n * rows.width / rows.backend.batch_values))
    batches = deal(rows.n, count, rng)
    count, per_round = batches.count, max(1, batches.count // ROUNDS_PER_PASS)
    trainer, groups = start(rows, centers, batches, rng)
    last_allowed = math.floor(min(most_passes, passes + EXTRA_PASSES) * count)
    last = planned = min(math.ceil(passes * count), last_allowed)
    restarted, done, recorded = np.zeros(k), 0, 0
    most = most_ever = min(math.ceil(MOVED_SHARE * k), MOST_MOVES)
    while done < last and not monitor.stopped:
        trainer.label(done)
        done += 1
        trainer.absorb(decay(min(done / planned, 1), count, rows.n / k))
        if done % per_round and done < last:
            continue
        inertia = trainer.batch_errors(recorded, done - recorded).mean() * count
        monitor.record("mini-batch", inertia, (done - recorded) / count)
        recorded = done
        # The check at the end has seen every row, so it finds what a sample or a part-pass missed.
        is_check = done == last and last + count <= last_allowed and not monitor.stopped
        if is_check or done <= last - SETTLING_PASSES * count:
            moves = _plan(rows, trainer, np.minimum((done - restarted) / count, 1), most, rng)
            most = min(most_ever, 8 + math.ceil(1.5 * len(moves.victims)) if moves else 8)
            if moves and (not is_check or moves.profit > WORTH_A_PASS * inertia):
                restarted[make_moves(trainer, moves)] = done
                last += count * is_check
        if groups and done < last:
            groups.refresh()
    return trainer.settled_centers()


def _plan(
    rows: Rows, trainer: Trainer, seen: np.ndarray, most: int, rng: np.random.Generator
) -> Moves | None:
    """`seen` is the share of a pass that each cluster has had since it last started."""
    usage = trainer.usage()
    # A cluster with no rows yet may be a tiny far-off one whose rows are still to come.
    is_unproven = (usage.weight == 0) & (seen < 1)
    losses = np.where(is_unproven, np.inf, usage.utility / seen)
    return plan_moves(rows, trainer, usage, losses, 1 / seen, most, rng)
