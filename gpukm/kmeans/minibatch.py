"""The default fit's training: mini-batches with a growing memory, and rounds of relocation."""

import math
from dataclasses import dataclass

import numpy as np

from gpukm.backends.protocol import Rows
from gpukm.backends.state import BackendArray, Projection, Shortlist, Stakes
from gpukm.kmeans import groups
from gpukm.kmeans.checkpoint import State
from gpukm.kmeans.lloyd import rounded
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.projection import lifted, projected
from gpukm.kmeans.relocation import make_moves, plan_moves, shortlist, stakes
from gpukm.kmeans.training import Trainer, mean_errors, partition, start_from
from gpukm.kmeans.tuning import TUNING


def decay(progress: float, batches: int, rows_per_cluster: float) -> float:
    """The decay per step. Its time constant grows geometrically, from a few rows a centre."""
    last = TUNING.last_memory_passes
    first = min(TUNING.first_memory_rows / rows_per_cluster, last)
    return math.exp(-1 / (first * (last / first) ** progress * batches))


@dataclass
class _Course:
    """How far training has come, in steps. The fields are keys of a checkpoint."""

    planned: int
    last: int
    last_allowed: int
    most_moves: np.ndarray  # by problem
    restarted: np.ndarray  # when each cluster last started afresh
    done: int = 0
    promised: int = 0  # when moves last promised enough
    is_relocating: bool = True
    inertia: float = math.nan  # the latest estimate


def train(
    rows: Rows,
    centers: BackendArray,
    passes: float,
    most_passes: float,
    rng: np.random.Generator,
    monitor: Monitor,
    projection: Projection | None = None,
) -> BackendArray:
    """Better centres, after `passes` over the rows, or more while large gains are in sight.

    With a `projection`, `centers` are in it, but the result is not.
    """
    if not projection:
        trainer = _trained(rows, centers, passes, most_passes, rng, monitor)
        return rounded(rows, trainer.settled_centers())[1]
    view = projected(rows, projection)
    hidden = max(float(rows.scatter.totals[0] - view.scatter.totals[0]), 0)
    trainer = _trained(view, centers, passes, most_passes, rng, monitor, hidden, projection.head)
    return rounded(rows, lifted(rows, projection, trainer))[1]


def _trained(
    rows: Rows,
    centers: BackendArray,
    passes: float,
    most_passes: float,
    rng: np.random.Generator,
    monitor: Monitor,
    hidden: float = 0,
    head: int = 0,
) -> Trainer:
    """`hidden` is the inertia that a projection leaves out, and `head` is that projection's."""
    k, per_pass = len(centers) // rows.problems, TUNING.rounds_per_pass
    most = max(TUNING.most_batches, math.ceil(TUNING.fewest_steps / passes))
    wanted = min(max(2 * rows.length // k, TUNING.fewest_batches), most)
    batches = partition(rows, wanted // per_pass * per_pass, k, rng)
    count, saved = batches.count, monitor.resumed("mini-batch")
    allowed = math.floor(min(most_passes, passes + TUNING.extra_passes) * count)
    planned = min(math.ceil(passes * count), allowed)
    most_moves, restarted = np.full(rows.problems, _most_moves(k)), np.zeros((rows.problems, k))
    course = _Course(planned, planned, allowed, most_moves, restarted)
    if saved and "record_rows" in saved:
        course = _Course(**{name: saved[name] for name in vars(course)})
        trainer = Trainer.restored(rows, batches, saved, head)
    else:
        start = start_from(rows, centers, mean_errors(rows, centers, rng), TUNING.hartigan)
        trainer = Trainer(rows, start._replace(head=head), batches)
        groups.regroup(trainer, rng)
        if saved:  # format 1 kept another record, which one more pass replaces
            course.done = min(round(saved["done"] / saved["planned"] * planned), planned - 1)
            course.restarted[:] = course.promised = course.done
            course.last = max(planned, course.done + count)

    settling = min(TUNING.settling_passes * count, planned / 2)

    def state() -> State:
        return vars(course) | trainer.state()

    while course.done < course.last and not monitor.stopped:
        monitor.offer("mini-batch", state)
        first = course.done
        trainer.table.needs_gaps = course.is_relocating
        this_round = math.floor(first * per_pass / count)
        course.done = done = min(math.ceil((this_round + 1) * count / per_pass), course.last)
        for step in range(first, done):
            trainer.step(step, decay(min((step + 1) / course.planned, 1), count, rows.length / k))
        # The check at the end has seen every row, so it finds what a sample or a part-pass missed.
        is_check = done == course.last <= course.last_allowed - count
        is_early = done - (count % per_pass > 0) <= course.last - settling
        is_due = course.is_relocating and (is_check or is_early)
        # The share of a pass that each cluster has had since it last started.
        seen = np.minimum((done - course.restarted) / count, 1)
        if is_due:
            # A cluster with no rows yet may be a tiny far-off one whose rows are still to come.
            priced = stakes(scales := 1 / seen, scales, course.most_moves, seen < 1)
            found = shortlist(trainer, priced, rng)
            course.inertia = float(found.valued_errors.sum()) + hidden
        elif monitor.completes_pass((done - first) / count):
            course.inertia = float((trainer.usage().error / seen).sum()) + hidden
        monitor.record("mini-batch", course.inertia, (done - first) / count)
        if is_due and not monitor.stopped:
            has_moved = _relocate(trainer, course, found, priced, is_check)
            course.last += count * (is_check and has_moved)
            if trainer.sharpen(found.valued_errors / rows.scatter.weights):
                course.promised, course.is_relocating = done, True
        if done < course.last:
            groups.regroup(trainer, rng)
    return trainer


def _most_moves(k: int) -> int:
    return min(math.ceil(TUNING.moved_share * k), TUNING.most_moves)


def _relocate(
    trainer: Trainer, course: _Course, found: Shortlist, priced: Stakes, is_check: bool
) -> bool:
    moves = plan_moves(found, priced)
    counts = moves.counts if moves else np.zeros_like(course.most_moves)
    course.most_moves = np.minimum(8 + (3 * counts + 1) // 2, _most_moves(priced.costs.shape[1]))
    promise = (moves.profits / np.maximum(found.errors, 1e-300)).max() if moves else 0
    if promise > TUNING.worth_a_round:
        course.promised = course.done
    course.is_relocating = course.done < course.promised + trainer.batches.count
    # A pass is a larger share of a short plan, so there it has to promise far more.
    shortness = max(TUNING.usual_passes * trainer.batches.count / course.planned, 1)
    if not moves or promise <= is_check * TUNING.worth_a_pass * shortness**3:
        return False
    course.restarted.put(make_moves(trainer, moves), course.done)
    groups.follow(trainer, moves)
    return True
