"""Rules out most centres from a narrow product, along the centres' leading principal axes.

What the other axes add to a dot product is at most the product of the two lengths left in them.
That bound is one more column. docs/numerics.md shows that rounding cannot break it.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukm.backends.axes import principal_axes
from gpukm.backends.numpy.products import by_row, uses_avx512
from gpukm.backends.numpy.scoring import Packed, Scorer, pair_scores, squared_lengths

# Costs are in multiply-adds of a matrix product. Scanning a score takes this many.
SCAN_COST = 32
# Scoring one pair by itself costs as much as this many pairs in a product.
PAIR_COST = 24
# A screen must save this share of the work, since the costs above are rough.
LEAST_SAVING = 0.2
# Choosing the axes costs about as much as labelling this many rows, plus two for each column.
SETUP_ROWS = 512
PROBE_ROWS = 64
AXIS_CENTERS = 2048
TILE_SCORES = 2**20
FEWEST_TILE_ROWS = 64


def may_pay(n: int, k: int, d: int) -> bool:
    """If the axes turn out to save nothing, looking for them has lost under a tenth."""
    is_repaid = n > 10 * (SETUP_ROWS + 2 * d)
    return (
        is_repaid
        and d > 2 * SCAN_COST
        and 12 * PAIR_COST < k <= 8 * TILE_SCORES // FEWEST_TILE_ROWS
    )


class Screen(NamedTuple):
    scorer: Scorer
    axes: np.ndarray
    slack: float  # the share of a squared length that is added to what the axes leave of it
    matrix: np.ndarray  # a centre is (its part along the axes, minus the length left, its bias)

    @property
    def tile_rows(self) -> int:
        return max(FEWEST_TILE_ROWS, TILE_SCORES // (len(self.matrix) + len(self.axes)))

    def labels(self, rows: Packed) -> np.ndarray:
        """Each row's nearest centre, or -1 where that takes a closer look."""
        scorer, k, lines = self.scorer, len(self.matrix), np.arange(len(rows.bias))
        values = rows.values[:, : len(self.axes)]
        bounds = by_row(
            _narrowed(values, rows.bias + rows.bound, self.axes, self.slack), self.matrix
        )
        labels = bounds.argmin(axis=1)
        first = pair_scores(values, None, scorer.matrix, labels) + scorer.bias.take(labels)
        limits = first + rows.bound + scorer.bound.take(labels)
        is_settled = np.isfinite(limits) & np.isfinite(bounds[lines, labels])
        bounds[lines, labels] = np.inf
        cells = np.flatnonzero(bounds <= np.where(is_settled, limits, -np.inf)[:, None])
        counts = np.diff(cells.searchsorted(np.arange(0, bounds.size + 1, bounds.shape[1])))
        is_settled &= (is_light := counts <= k // PAIR_COST)
        lines, centers = np.divmod(cells[is_light.repeat(counts)], bounds.shape[1])
        scores = pair_scores(values, lines, scorer.matrix, centers) + scorer.bias.take(centers)
        np.minimum.at(limits, lines, scores + rows.bound.take(lines) + scorer.bound.take(centers))
        is_close = ~(scores > limits.take(lines))
        labels[lines[is_close]] = centers[is_close]
        is_settled &= np.bincount(lines[is_close], minlength=len(labels)) + (first <= limits) == 1
        return np.where(is_settled, labels, -1)


def _narrowed(
    vectors: np.ndarray, squares: np.ndarray, axes: np.ndarray, slack: float
) -> np.ndarray:
    """Each vector as (its part along `axes`, at least the length that is left, 1)."""
    narrow = np.ones((len(vectors), axes.shape[1] + 2), np.float32)
    along = np.matmul(vectors, axes, out=narrow[:, :-2])
    narrow[:, -2] = np.sqrt(squares * np.float32(1 + slack) - squared_lengths(along))
    return narrow


def screen_for(scorer: Scorer, probes: Packed) -> Screen | None:
    """The screen that does least work on rows like `probes`, if it saves enough."""
    d = scorer.matrix.shape[1] - scorer.ones_column
    centers = scorer.matrix[:, :d]
    squares = squared_lengths(centers) + scorer.bound
    if not np.isfinite(squares).all() or (axes := _cheapest_axes(scorer, probes, d)) is None:
        return None
    width, wide = axes.shape[1], axes.astype(np.float64)
    skew = float(np.linalg.norm(wide.T @ wide - np.eye(width)))
    slack = 8 * (skew + (d + 4) * (math.sqrt(width) + 1) * 2.0**-24)
    matrix = _narrowed(centers, squares, axes, slack)
    matrix[:, -2] *= -1
    matrix[:, -1] = scorer.bias
    return Screen(scorer, axes, slack, matrix) if slack < 0.1 else None


def _cheapest_axes(scorer: Scorer, probes: Packed, d: int) -> np.ndarray | None:
    rows, centers, k = probes.values[:, :d], scorer.matrix[:, :d], len(scorer.bias)
    truth, partial = scorer.scores(probes), np.tile(scorer.bias, (len(rows), 1))
    row_rests, center_rests = squared_lengths(rows), squared_lengths(centers)
    dearer = 1.6 if uses_avx512() else 1  # there, products gain more than the rest
    chosen, lowest, width = None, (1 - LEAST_SAVING) * k * d, 0
    for axes in principal_axes(centers[:: -(-k // AXIS_CENTERS)]):
        own, theirs, width = rows @ axes[:, width:], centers @ axes[:, width:], axes.shape[1]
        partial += own @ theirs.T
        row_rests = np.maximum(row_rests - squared_lengths(own), 0)
        center_rests = np.maximum(center_rests - squared_lengths(theirs), 0)
        bounds = partial - np.outer(np.sqrt(row_rests), np.sqrt(center_rests))
        limits = np.take_along_axis(truth, bounds.argmin(axis=1)[:, None], 1)
        pairs = np.count_nonzero(bounds <= limits + probes.bound[:, None], axis=1)
        fixed = (k + d) * width + k * SCAN_COST * dearer
        if (cost := fixed + d * np.minimum(PAIR_COST * dearer * pairs, k).mean()) < lowest:
            chosen, lowest = axes, cost
        if fixed + (k + d) * own.shape[1] + d * PAIR_COST >= lowest:
            break
    return chosen
