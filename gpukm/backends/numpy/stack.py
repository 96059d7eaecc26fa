"""Seeding and Lloyd for stacked problems on the CPU. A thread takes a group of them at a time."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.numpy.packed_problems import PackedProblems
from gpukm.backends.numpy.seeding import TOLERANCE
from gpukm.backends.numpy.sums import tile_sums
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.numpy.training import FLOAT32_TIGHTNESS
from gpukm.backends.stack import Descent, Solved

if TYPE_CHECKING:
    from gpukm.backends.numpy.rows import NumpyRows

# A group is large enough to hide Python's time, and no larger.
GROUP_ROWS, GROUP_VALUES = 2**18, 2**21
# Stopped problems leave their group once they are this share of it.
STOPPED_SHARE = 0.25
RUN = 32  # a draw finds its run of this many rows first, and then its row


class NumpyStack:
    def __init__(self, rows: "NumpyRows", count: int) -> None:
        self._rows, self._count, self._n = rows, count, rows.n // count

    def _map(self, work: Callable[[PackedProblems, np.ndarray], Any], given: np.ndarray) -> list:
        rows, n = self._rows, self._n

        def on_group(group: slice) -> Any:
            own = slice(group.start * n, group.stop * n)
            weights = None if rows.weights is None else rows.weights[own].reshape(-1, n)
            values = rows.tiles.read(own).reshape(-1, n, rows.d)
            return work(PackedProblems(values, weights, rows.center_dtype), given[group])

        size = min(GROUP_ROWS, GROUP_VALUES // rows.d) // n
        return map_tiles(on_group, self._count, min(size, max(self._count // 2, 2**13 // n)))

    def place(self, centers: np.ndarray) -> np.ndarray:
        return centers

    def seed(self, uniforms: np.ndarray) -> np.ndarray:
        return np.concatenate(self._map(_seeds, uniforms))

    def step(self, centers: np.ndarray) -> np.ndarray:
        def to_means(group: PackedProblems, own: np.ndarray) -> np.ndarray:
            return _means(group, own, _training_labels(group, own)[0])[0]

        return np.concatenate(self._map(to_means, centers))

    def descend(self, centers: np.ndarray, descent: Descent) -> Solved:
        return _joined(self._map(lambda group, own: _descend(group, own, descent), centers))

    def solve(self, uniforms: np.ndarray, descent: Descent) -> Solved:
        def whole_fit(group: PackedProblems, own: np.ndarray) -> Solved:
            return _descend(group, _seeds(group, own), descent)

        return _joined(self._map(whole_fit, uniforms))


def _joined(parts: list[Solved]) -> Solved:
    return Solved(*map(np.concatenate, zip(*parts, strict=True)))


def _places(prefixes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Where each target falls along the last axis, never past the last step up."""
    return (prefixes <= np.minimum(targets, np.nextafter(prefixes[..., -1:], -1))).sum(axis=-1)


def _draw(masses: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Rows drawn by mass, or row 0 if there is none. `masses` is padded to whole runs."""
    problems, runs = np.arange(len(masses))[:, None], masses.reshape(len(masses), -1, RUN)
    prefixes = np.zeros((len(masses), runs.shape[1] + 1))
    np.cumsum(runs @ np.ones(RUN, masses.dtype), axis=1, dtype=np.float64, out=prefixes[:, 1:])
    targets = uniforms * prefixes[:, -1:]
    drawn = _places(prefixes[:, None, 1:], targets[:, :, None])
    within = np.cumsum(runs[problems, drawn], axis=2, dtype=np.float64)
    return drawn * RUN + _places(within, (targets - prefixes[problems, drawn])[:, :, None])


def _seeds(group: PackedProblems, uniforms: np.ndarray) -> np.ndarray:
    (count, k, _), n, d = uniforms.shape, group.n, group.d
    problems, seeds = np.arange(count), np.empty((count, k), np.intp)
    weights = np.ones((count, n), np.float32)
    if group.weights is not None:
        weights[:] = group.weights / group.weights.max(axis=1, keepdims=True)
    masses = np.zeros((count, -(-n // RUN) * RUN), np.float32)
    masses[:, :n] = weights
    nearest, units = np.full((count, 1, n), np.inf, np.float32), group.scales[:, 0, 0] ** 2
    cancelled = group.norms * np.float32(2 * group.error / TOLERANCE)
    for place in range(k):
        drawn = _draw(masses, uniforms[:, place, : None if place else 1])
        packed = group.values[problems[:, None], drawn]
        packed[:, :, :d] *= -2
        packed[:, :, d:] = packed[:, :, : d - 1 : -1].copy()
        distances = packed @ group.values.mT
        best: Any = 0
        if drawn.shape[1] > 1:
            best = (np.minimum(distances, nearest) @ weights[:, :, None])[:, :, 0].argmin(axis=1)
        seeds[:, place], distances = drawn[problems, best], distances[problems, best]
        own, rows = divmod(np.flatnonzero(distances <= cancelled), n)
        gaps = np.subtract(group.rows[own, rows], group.rows[own, seeds[own, place]], dtype=float)
        distances[own, rows] = np.einsum("ij,ij->i", gaps, gaps) * units[own]
        np.minimum(nearest[:, 0], distances, out=nearest[:, 0])
        np.multiply(nearest[:, 0], weights, out=masses[:, :n])
    return group.rows[problems[:, None], seeds].astype(group.dtype)


def _training_labels(group: PackedProblems, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels and inertias: rough ones, except for problems whose clusters blur in float32."""
    labels, errors = group.rough_labels(centers)
    inertias = group.totals(errors)
    tight = np.flatnonzero(~(inertias > FLOAT32_TIGHTNESS * group.totals(group.norms)))
    inertias = inertias / group.scales[:, 0, 0] ** 2
    if len(tight):
        part = group if len(tight) == len(group) else group.only(tight)
        labels[tight] = part.exact_labels(centers[tight])
        inertias[tight] = part.totals(part.residuals(centers[tight], labels[tight]))
    return labels, inertias


def _means(
    group: PackedProblems, centers: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's mean, or its centre if it is empty; and its weight."""
    count, k, d = centers.shape
    numbers = (labels + k * np.arange(count)[:, None]).ravel()
    weights = np.ones(len(numbers)) if group.weights is None else group.weights.ravel()
    sums = np.zeros((count * k, d + 1))
    totals = tile_sums(group.rows.reshape(-1, d), numbers, weights)
    sums[: len(totals), :d], sums[:, d] = totals, np.bincount(numbers, weights, len(sums))
    means = EUCLIDEAN.means(sums, centers.reshape(-1, d), centers.dtype)
    return means.reshape(centers.shape), sums[:, d].reshape(count, k)


def _refill(
    group: PackedProblems,
    centers: np.ndarray,
    labels: np.ndarray,
    masses: np.ndarray,
    moved: np.ndarray,
) -> np.ndarray:
    """Write farthest rows into `moved`, and return the problems that got one."""
    short = np.flatnonzero(~masses.all(axis=1))
    if not len(short):
        return short
    part = group.only(short)
    distances = part.residuals(centers[short], labels[short])
    if part.weights is not None:
        distances[part.weights == 0] = 0
    farthest, is_apart = distances.argmax(axis=1), distances.any(axis=1)
    short = short[is_apart]
    moved[short, masses[short].argmin(axis=1)] = group.rows[short, farthest[is_apart]]
    return short


def _descend(whole: PackedProblems, start: np.ndarray, descent: Descent) -> Solved:
    result, group = start.copy(), whole
    members, is_running = np.arange(len(whole)), np.ones(len(whole), bool)
    for left in reversed(range(descent.max_iter)):
        centers = result[members]
        labels, inertias = _training_labels(group, centers)
        moved, masses = _means(group, centers, labels)
        steps = moved - centers
        gains = np.einsum("pjc,pjc,pj->p", steps, steps, masses, dtype=np.float64)
        is_settled = gains <= descent.gain * inertias
        if left and descent.stride != 1:
            overshoots = ~is_settled & (2 * gains < inertias)
            moved[overshoots] += steps[overshoots] * (descent.stride - 1)
        is_settled[_refill(group, centers, labels, masses, moved)] = False
        if descent.gain:
            is_running &= inertias > 0  # a rounded mean could only be worse
        result[members[is_running]] = moved[is_running]
        is_running &= ~is_settled
        if not is_running.any():
            break
        if is_running.mean() <= 1 - STOPPED_SHARE:
            kept = np.flatnonzero(is_running)
            group, members, is_running = group.only(kept), members[kept], is_running[kept]
    labels = whole.exact_labels(result)
    return Solved(result, labels.astype(np.int32), whole.totals(whole.residuals(result, labels)))
