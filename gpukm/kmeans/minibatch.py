"""Mini-batch training with decaying sums and relocation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import Batches, Rows, Start, Trainer
from gpukm.kmeans.checkpoint import State
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.relocation import Moves, make_moves, plan_moves
from gpukm.kmeans.seeding import random_seeds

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


def fresh(
    centers: np.ndarray, mass: float, batches: Batches, joining: float, tightness: float
) -> Start:
    """A start whose centres each count as one row of weight `mass`."""
    k = len(centers)
    return Start(centers, np.full(k, float(mass)), np.ones(k), batches, joining, tightness)


def mean_weight(rows: Rows) -> float:
    return 1.0 if rows.weights is None else float(rows.weights.mean())


def tightness(rows: Rows, centers: np.ndarray, rng: np.random.Generator) -> float:
    """An estimate of the inertia as a share of the total scatter."""
    sample = rows.subset(rng.integers(rows.n, size=min(TIGHTNESS_ROWS, rows.n)), None)
    return sample.label(centers)[1] / sample.n / max(rows.spread().scatter, 1e-300)


class Groups:
    """Keeps a trainer's centres clustered, for the two-level search."""

    def __init__(self, trainer: Trainer, k: int, rng: np.random.Generator) -> None:
        self.trainer, centers = trainer, trainer.center_rows()
        seeds = random_seeds(centers, max(2, k // centers.backend.group_size), rng)
        coarse = centers.start_training(fresh(centers.take(seeds), 1, deal(k, 6, rng), 1, 1))
        for step in range(12):
            coarse.label(step)
            coarse.absorb(0.6)
        self.leaders = coarse.centers()
        self.refresh()

    def refresh(self) -> None:
        centers = self.trainer.center_rows()
        labels = centers.nearest(self.leaders.astype(centers.center_dtype))
        sums = centers.sums(labels, len(self.leaders))
        self.leaders = EUCLIDEAN.means(sums, self.leaders, centers.center_dtype)
        present, groups = np.unique(centers.backend.to_host(labels), return_inverse=True)
        self.trainer.use_groups(self.leaders[present], groups)


def start(
    rows: Rows, centers: np.ndarray, batches: Batches, rng: np.random.Generator
) -> tuple[Trainer, Groups | None]:
    centers, k = rows.metric.compared(centers), len(centers)
    precision = tightness(rows, centers, rng)
    trainer = rows.start_training(fresh(centers, mean_weight(rows), batches, JOINING, precision))
    has_groups = k >= TWO_LEVEL_CLUSTERS and trainer.can_group
    return trainer, Groups(trainer, k, rng) if has_groups else None


def decay(progress: float, batches: int, rows_per_cluster: float) -> float:
    """A step's decay. Centres start out restless, on a short memory, and calm down as it grows."""
    first = min(FIRST_MEMORY_ROWS / rows_per_cluster, LAST_MEMORY_PASSES)
    memory = first * (LAST_MEMORY_PASSES / first) ** progress
    return math.exp(-1 / (memory * batches))


@dataclass
class _Course:
    """How far training has come, in steps."""

    planned: int
    last: int
    last_allowed: int
    most_moves: int
    restarted: np.ndarray  # when each cluster last started afresh
    done: int = 0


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
    rounds = min(max(2 * rows.n // k, FEWEST_BATCHES), MOST_BATCHES) // ROUNDS_PER_PASS
    batches = deal(rows.n, rows.batch_count(rounds * ROUNDS_PER_PASS), rng)
    count, most_ever = batches.count, min(math.ceil(MOVED_SHARE * k), MOST_MOVES)
    trainer, groups = start(rows, centers, batches, rng)
    allowed = math.floor(min(most_passes, passes + EXTRA_PASSES) * count)
    planned = min(math.ceil(passes * count), allowed)
    course = _Course(planned, planned, allowed, most_ever, np.zeros(k))
    resumable: Any = trainer  # checkpoints come only with rows in blocks, whose trainer has state
    if saved := monitor.resumed("mini-batch"):
        course = _Course(**{name: saved[name] for name in vars(course)})
        resumable.restore(saved)
        if groups:
            groups.leaders = saved["leaders"]

    def state() -> State:
        return vars(course) | resumable.state() | ({"leaders": groups.leaders} if groups else {})

    while course.done < course.last and not monitor.stopped:
        monitor.offer("mini-batch", state)
        first = course.done
        this_round = math.floor(first * ROUNDS_PER_PASS / count)
        course.done = done = min(math.ceil((this_round + 1) * count / ROUNDS_PER_PASS), course.last)
        for step in range(first, done):
            trainer.label(step)
            trainer.absorb(decay(min((step + 1) / course.planned, 1), count, rows.n / k))
        inertia = trainer.batch_errors(first, done - first).mean() * count
        monitor.record("mini-batch", inertia, (done - first) / count)
        # The check at the end has seen every row, so it finds what a sample or a part-pass missed.
        is_check = done == course.last <= course.last_allowed - count and not monitor.stopped
        if (
            is_check
            or done - (count % ROUNDS_PER_PASS > 0) <= course.last - SETTLING_PASSES * count
        ):
            seen = np.minimum((done - course.restarted) / count, 1)
            moves = _plan(rows, trainer, seen, course.most_moves, rng)
            course.most_moves = min(
                most_ever, 8 + math.ceil(1.5 * len(moves.victims)) if moves else 8
            )
            if moves and (not is_check or moves.profit > WORTH_A_PASS * inertia):
                course.restarted[make_moves(trainer, moves)] = done
                course.last += count * is_check
        if groups and done < course.last:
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
