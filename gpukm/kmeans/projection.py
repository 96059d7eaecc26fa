"""Training in the rows' leading principal axes, where that loses almost nothing.

Only the labels of training come from the projection. Each centre is then lifted to the full-width
mean of its rows, and the final labels and inertia are exact.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpukm.backends.axes import WIDTH_STEP, principal_axes
from gpukm.backends.metric import COSINE, EUCLIDEAN
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.protocol import Block, Rows
from gpukm.backends.state import Projection
from gpukm.kmeans.training import Trainer, record_room
from gpukm.kmeans.tuning import TUNING

POWER_STEPS = 2
# A projected copy is kept if it takes no more than this, or than the memory limit allows.
KEPT_BYTES = 3 * 2**26
# Projected rows are coarser than the rows, so errors below this share of the scatter would blur.
FINEST_SHARE = 1e-4


def _is_kept(rows: Rows, width: int) -> bool:
    room = min(KEPT_BYTES, 4 * rows.sample_limit * rows.d)
    return rows.placement != "distributed" and 2 * rows.n * width <= room


def _head_cost(k: int, width: int, head: int) -> int:
    return k * head + TUNING.head_overhead * width


def _useful_head(k: int, width: int, head: int) -> int:
    """`head`, or 0 if it saves too little. The two-level search has no use for one."""
    saves = _head_cost(k, width, head) <= TUNING.projected_share * k * width
    return head if saves and k < TUNING.two_level_clusters else 0


def _pays(rows: Rows, k: int, passes: float, width: int, head: int, has_axes: bool = True) -> bool:
    head = head and _useful_head(k, width, head)
    n, d = rows.n, rows.d
    if k >= TUNING.two_level_clusters:
        k = TUNING.searched_clusters(k)
    per_column = n * passes * (k + TUNING.column_overhead)
    cost = per_column * width + n * d * width * (1 if _is_kept(rows, width) else passes + 1)
    cost -= n * passes * (k * width - _head_cost(k, width, head)) if head else 0
    cost += 0 if has_axes else 4 * d * TUNING.axis_rows * width
    return cost < TUNING.projected_share * per_column * d


def projection_for(
    rows: Rows, sample: Block, k: int, passes: float, effort: float, rng: np.random.Generator
) -> Projection | None:
    """The narrowest projection that keeps near rows near, if one pays. `sample` is a coreset."""
    is_plain = rows.problems == 1 and rows.width == rows.d and rows.device == "cpu"
    if (
        not is_plain
        or rows.n > record_room(rows, k)
        or rows.d < 4 * WIDTH_STEP
        or min(sample.n // 16, k) < 16
    ):
        return None
    scatter = rows.scatter.totals[0] / rows.scatter.weights[0]
    is_in_range = scatter > 2.0**-40 and rows.moments().scatter < 2.0**40  # of float32
    if not (is_in_range and _pays(rows, k, passes, rows.d // 2, 0, has_axes=False)):
        return None
    # Unit centres turn about the origin, so the mean direction must stay.
    origin = (rows.scatter.means[0] * (not rows.metric.is_unit)).astype(rows.center_dtype)
    points = (sample.as_centers(rng.permutation(sample.n)) - origin).astype(np.float32, copy=False)
    learnt = points[-TUNING.axis_rows :]
    means = _rough_centers(rows.backend.load(learnt, None, EUCLIDEAN), min(k, len(learnt) // 16))
    # The loss from a given regret grows with k, as centres come to differ in finer ways.
    most_regret = TUNING.regret / max(k, 256) / effort**2
    probes, pays = points[: TUNING.probe_rows], partial(_pays, rows, k, passes)
    axes, head, error = _narrowest(learnt, probes, means, most_regret, pays)
    if axes is None or _hides_far_rows(points, axes, error):
        return None
    return Projection(origin, np.ascontiguousarray(axes), _useful_head(k, axes.shape[1], head))


def _rough_centers(rows: Block, k: int) -> np.ndarray:
    """Means of several rows each, since a single row's noise would hide what centres differ in."""
    # Seeds of equal length: in many columns, the shortest would take nearly every row. It is
    # the rows' own length, or float32 could not tell the seeds apart.
    seeds = rows.as_centers(np.arange(k))
    seeds = (COSINE.compared(seeds) * np.sqrt(np.vecdot(seeds, seeds).mean())).astype(np.float32)
    sums = rows.sums(rows.nearest(seeds), k)
    sums = sums[sums[:, -1] >= np.median(sums[:, -1]) / 2 + 1]
    return (sums[:, :-1] / sums[:, -1:]).astype(np.float32)


def _narrowest(
    learnt: np.ndarray,
    probes: np.ndarray,
    centers: np.ndarray,
    most_regret: float,
    pays: Callable[[int, int], bool],
) -> tuple[np.ndarray | None, int, float]:
    """The fewest axes whose nearest centre is nearly as near, their head, and the mean error.

    The head is the fewest of which one of the two nearest is. `pays` judges a width and a head.
    """
    truth = np.vecdot(centers, centers) - 2 * probes @ centers.T
    nearest, scores, lines = truth.min(axis=1), np.zeros_like(truth), np.arange(len(truth))
    error, width, head = float((nearest + np.vecdot(probes, probes)).mean()), 0, 0
    truth -= nearest[:, None]
    for axes in principal_axes(learnt, POWER_STEPS):
        own, block, width = centers @ axes[:, width:], axes[:, width:], axes.shape[1]
        if not pays(width, head or width):
            break
        scores += np.vecdot(own, own) - (probes @ block) @ (2 * own.T)
        first, rest = scores.argmin(axis=1), scores.copy()
        rest[lines, first] = np.inf
        regrets = truth[lines, first], truth[lines, rest.argmin(axis=1)]
        if not head and np.minimum(*regrets).mean() < most_regret * error:
            head = width
        if width > WIDTH_STEP and regrets[0].mean() < most_regret * error:
            return axes, head or width, error
    return None, 0, error


def _hides_far_rows(points: np.ndarray, axes: np.ndarray, error: float) -> bool:
    """Whether some row stands out mostly in the axes left out, as a tiny far-off cluster might."""
    kept = np.concatenate(map_tiles(lambda tile: points[tile] @ axes, len(points), 1024))
    shown = np.vecdot(kept, kept)
    hidden = np.vecdot(points, points) - shown
    return bool((hidden > np.maximum(shown, TUNING.most_hidden * error)).any())


def is_faithful(
    rows: Rows, projection: Projection, seeds: np.ndarray, rng: np.random.Generator
) -> bool:
    """Whether, with all k seeds in place, most of what is left to explain is in the projection.

    If not, the finer structure that k centres can reach may lie in the axes left out.
    """
    probes = rows.subset(rng.integers(rows.n, size=TUNING.precision_rows), None)
    view = probes.projected(projection).subset(np.arange(probes.n), None)
    whole, shown = probes.as_centers() - projection.origin, view.as_centers()
    lengths = np.vecdot(whole, whole)
    hidden = np.maximum(lengths - np.vecdot(shown, shown), FINEST_SHARE * lengths)
    # Medians, since a few rows that no seed has reached would make any projection look good.
    errors = view.residuals(seeds, view.nearest(seeds))
    return bool(np.median(hidden) < TUNING.hidden_share * np.median(errors))


def projected(rows: Rows, projection: Projection) -> Rows:
    return rows.projected(projection, _is_kept(rows, projection.axes.shape[1]))


def lifted(rows: Rows, projection: Projection, trainer: Trainer) -> np.ndarray:
    """Full-width centres from the labels of training."""
    record, k = trainer.record, trainer.clusters
    unused = trainer.table.centers @ projection.axes.T + projection.origin
    return rows.metric.means(
        rows.sums(record.labels, k + 1, record.rows)[:k], unused, rows.center_dtype
    )
