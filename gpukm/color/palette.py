"""Learns palettes from pooled colours: k-means, then the rules that make centres into entries."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.numpy.entries import Entries
from gpukm.backends.pixels import (
    OPAQUE,
    Palette,
    Pixels,
    PoolRows,
    Pools,
    Space,
    to_points,
    to_rgba,
)
from gpukm.backends.protocol import Backend
from gpukm.backends.state import FittedStack
from gpukm.color.spaces import to_colors
from gpukm.kmeans.fit import Settings, fit_stack

POOLS_PER_ENTRY = 12
FEWEST_POOLS = 2048
# Merged seeds cost k² a round. A longer palette gets the default fit, with its random seeds.
MOST_MERGED_SEEDS = 1024
# Iterations times k. From merged seeds, many small clusters settle at once and a few take longer.
LLOYD_WORK = 512
FEWEST_ITERATIONS = 2
MOST_ITERATIONS = 10
# A pinned colour outweighs all the pixels by this much, so a centre stays on it.
PINNING = 1000
# An entry is opaque if this share of its pixels are.
OPAQUE_SHARE = 0.25
# A colour with this share of an entry's pixels becomes the entry, so backgrounds stay exact.
DOMINANT_SHARE = 0.6
REFILLS = 8
CLEAR = np.zeros(1, np.uint32)


class Learner(NamedTuple):
    backend: Backend
    pixels: Pixels
    space: Space | None
    seed: int


class Problem(NamedTuple):
    """One image's pools as weighted rows, followed by a heavy row for each fixed entry."""

    pools: Pools
    fixed: np.ndarray  # the pinned codes, then the clear one if it is needed
    points: np.ndarray
    weights: np.ndarray

    @property
    def fewest(self) -> int:
        needs_opaque = self.pools.opaque > 0 and not (self.fixed >= OPAQUE).any()
        return max(1, len(self.fixed) + needs_opaque)

    def lossless(self, size: int) -> np.ndarray | None:
        """The palette of all the colours, if they fit."""
        if self.pools.distinct > size:
            return None
        codes = _in_order(self.fixed, self.pools.codes)
        return codes if len(codes) <= size else None


def pool_count(size: int) -> int:
    return max(POOLS_PER_ENTRY * size, FEWEST_POOLS)


def as_problem(pools: Pools, pinned: np.ndarray, space: Space | None) -> Problem:
    fixed = np.append(pinned, CLEAR) if pools.clear and pinned.all() else pinned
    pixels = int(pools.weights.sum())
    columns = 3 if pools.opaque == pixels and (fixed >= OPAQUE).all() else 4
    points, weights = (
        np.rint(pools.sums[:columns] / pools.weights),
        pools.weights.astype(np.float64),
    )
    if len(fixed):
        points = np.hstack([points, to_points(fixed, space)[:columns]])
        weights = np.append(weights, np.full(len(fixed), PINNING * pixels))
    return Problem(pools, fixed, points.T, weights)


def learn(learner: Learner, problems: list[Problem], size: int) -> list[Palette]:
    """Palettes of at most `size` entries. Each starts with its problem's fixed colours."""
    palettes: dict[int, Palette] = {}
    alike = defaultdict(list)
    for i, problem in enumerate(problems):
        if problem.fewest > size:
            raise ValueError(
                f"n_colors is {size}, but the pinned, clear and opaque colours need "
                f"{problem.fewest} entries."
            )
        if (codes := problem.lossless(size)) is not None:
            palettes[i] = Palette(codes)
        else:
            alike[problem.points.shape[1]].append(i)
    for members in alike.values():
        centers, labels, inertias, _ = _fit(learner, [problems[i] for i in members], size)
        colors = to_colors(centers.reshape(-1, centers.shape[2]), learner.space).reshape(-1, size)
        for i, codes, own, inertia in zip(members, colors, labels, inertias, strict=True):
            own = own[: len(problems[i].weights)]
            palettes[i] = _as_entries(problems[i], codes, own, inertia, learner.space)
    return [palettes[i] for i in range(len(problems))]


def _stacked(problems: list[Problem]) -> PoolRows:
    shape = len(problems), max(len(problem.weights) for problem in problems)
    sizes = np.array([(len(problem.pools.codes), len(problem.weights)) for problem in problems])
    points = np.zeros((*shape, problems[0].points.shape[1]), np.float32)
    rows = PoolRows(np.zeros(shape, np.uint32), points, np.zeros(shape), sizes.astype(np.int64))
    for i, (problem, (pools, count)) in enumerate(zip(problems, sizes.tolist(), strict=True)):
        rows.codes[i, :pools] = problem.pools.codes
        rows.points[i, :count], rows.weights[i, :count] = problem.points, problem.weights
    return rows


def _fit(learner: Learner, problems: list[Problem], k: int) -> FittedStack:
    """One k-means fit of them all."""
    pools = _stacked(problems)
    rows = learner.backend.load(pools.points.reshape(-1, pools.points.shape[2]), None, EUCLIDEAN)
    rows = rows.subset(None, pools.weights.ravel(), len(problems))
    settings = Settings(k)
    if k <= MOST_MERGED_SEEDS:
        iterations = min(max(LLOYD_WORK // k, FEWEST_ITERATIONS), MOST_ITERATIONS)
        settings = Settings(k, learner.pixels.seeds(pools, k), max_iter=iterations, tol=0)
    return fit_stack(rows, settings, np.random.default_rng(learner.seed), len(problems))


def _as_entries(
    problem: Problem, codes: np.ndarray, labels: np.ndarray, inertia: float, space: Space | None
) -> Palette:
    pools, fixed, size = problem.pools, problem.fixed, len(codes)
    own = labels[: len(pools.codes)]
    totals = np.bincount(labels, problem.weights, size)
    dominant = np.flatnonzero(pools.weights > DOMINANT_SHARE * totals[own])
    codes[own[dominant]] = pools.codes[dominant]
    is_free = totals > 0
    is_free[labels[len(own) :]] = False
    if problem.points.shape[1] == 4 and pools.opaque:
        opaque = np.bincount(own, pools.weights * (pools.codes >= OPAQUE), size)
        codes[opaque > OPAQUE_SHARE * totals] |= OPAQUE
        if not (codes[is_free] >= OPAQUE).any() and not (fixed >= OPAQUE).any():
            codes[np.where(is_free, opaque, -1).argmax()] |= OPAQUE
    # Fixed colours that shared a centre leave too many. The lightest go, the opaque ones last.
    free = codes[is_free]
    if len(free) + len(fixed) > size:
        free = free[np.lexsort([-totals[is_free], free < OPAQUE])[: size - len(fixed)]]
    codes = _in_order(fixed, free)
    if len(codes) < size:
        codes = _refilled(problem, codes, size, space)
    visible = max(1, int(pools.weights.sum()) - pools.clear)
    return Palette(codes, max(1, round(math.sqrt(inertia / visible))))


def nearest_entries(pools: Pools, codes: np.ndarray, space: Space | None) -> np.ndarray:
    """The entry of each pool's middle colour."""
    return Entries(Palette(codes), space).nearest(pools.codes, to_points(pools.codes, space))


def _refilled(problem: Problem, codes: np.ndarray, size: int, space: Space | None) -> np.ndarray:
    """Rounding can merge entries or strand them. Those go to the colours that are served worst."""
    pools, fixed = problem.pools, problem.fixed
    points = to_points(pools.codes, space)
    for _ in range(REFILLS):
        entries = Entries(Palette(codes), space)
        labels = entries.nearest(pools.codes, points)
        is_used = np.bincount(labels, minlength=len(codes)) > 0
        is_used[: len(fixed)] = True
        if not (spare := size - int(is_used.sum())):
            break
        errors = np.square(points - entries.points[:, labels]).sum(axis=0) * pools.weights
        worst = np.argsort(-errors, kind="stable")[: min(spare, np.count_nonzero(errors))]
        codes = _in_order(fixed, np.append(codes[is_used], pools.codes[worst]))
        if not len(worst):
            break
    return codes


def _in_order(fixed: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`fixed`, then the others by alpha, which keeps a PNG's alphas few, and from dark to light."""
    if len(fixed):
        codes = codes[~np.isin(codes, fixed)]
    weights = np.array([54 << 24, 183 << 24, 19 << 24, 1 << 40])
    keys = np.sort(to_rgba(codes) @ weights | codes & 0xFFFFFF)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.concatenate([fixed, (keys >> 40 << 24 | keys & 0xFFFFFF).astype(np.uint32)])
