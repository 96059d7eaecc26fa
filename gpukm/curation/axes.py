"""Chooses the few principal axes along which rows are compared first.

Dropping axes never moves two rows apart, so no match is lost. Too few axes let many pairs through
that do not match, and a sample shows how many.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukm.backends.axes import principal_axes

MOST_AXES = 256
STEP = 16  # between the widths that are tried
# Cells rule out more pairs on more axes, and finding a row's cells is cheap beside comparing it.
CELL_AXES = 128
FEWEST_ROWS = 2048  # that repay finding the axes
FITTED_ROWS = 1024
POWER_STEPS = 2
# Measuring one pair at full width costs as much as this many full-width pairs in a matrix product.
RECHECK_COST = 200
COMPARED_SHARE = 0.05  # of all pairs, roughly


class Axes(NamedTuple):
    columns: np.ndarray  # orthonormal
    compared: int  # rows are compared along this many of the first; cells use them all


def sample_rows(n: int, d: int) -> int:
    """How many rows `choose_axes` should see, or 0 if `n` rows are better left whole."""
    if n < FEWEST_ROWS or d < 2 * STEP:
        return 0
    return FITTED_ROWS + min(4 * math.isqrt(n), 4096)


def choose_axes(rows: np.ndarray, radius: float) -> Axes | None:
    """None if all columns should be kept. `rows` are in random order."""
    rows = rows - rows.mean(axis=0)
    extent = max(float(rows.max()), -float(rows.min()))
    if len(rows) < 2 * MOST_AXES:
        return None
    if extent <= radius / rows.shape[1]:  # they all match, so any axes will do
        return Axes(np.eye(rows.shape[1], STEP), STEP)
    rows /= extent
    rows, reach = rows.astype(np.float32, copy=False), (radius / extent) ** 2
    fitted, held_out = np.split(rows, [min(FITTED_ROWS, len(rows) // 2)])
    axes, d = _ranked_axes(fitted), rows.shape[1]
    # Rows that match are soon removed, so the pairs among them cost nothing.
    distinct = held_out[~_near_pairs(held_out, reach)[1]]
    shares = _false_shares(distinct @ axes, reach)
    costs = COMPARED_SHARE * STEP * np.arange(1, len(shares) + 1) + RECHECK_COST * d * shares
    if costs.min() >= COMPARED_SHARE * d:
        return None
    compared = STEP * (int(costs.argmin()) + 1)
    kept = axes[:, : max(CELL_AXES, 2 * compared)].astype(np.float64)
    return Axes(np.linalg.qr(kept).Q, compared)


def _ranked_axes(rows: np.ndarray) -> np.ndarray:
    """The leading axes, turned so that each holds more variance than the next."""
    width = min(rows.shape[1] // 2, MOST_AXES) // STEP * STEP
    for axes in principal_axes(rows, POWER_STEPS):
        if axes.shape[1] >= width:
            break
    along = rows @ axes
    return axes @ np.linalg.eigh(along.T @ along).eigenvectors[:, : -width - 1 : -1]


def _false_shares(along: np.ndarray, reach: float) -> np.ndarray:
    """For each width, the share of the pairs that are within reach on that many axes."""
    pairs = max(1, len(along) * (len(along) - 1) // 2)
    shares = np.zeros(along.shape[1] // STEP)
    for place in range(len(shares)):
        shares[place] = _near_pairs(along[:, : STEP * (place + 1)], reach)[0] / pairs
        if not shares[place]:
            break
    return shares


def _near_pairs(rows: np.ndarray, reach: float) -> tuple[int, np.ndarray]:
    """Roughly: how many pairs are within reach, and which rows are the later of such a pair."""
    halves = np.vecdot(rows, rows) / 2
    count, is_later = 0, np.zeros(len(rows), bool)
    for start in range(0, len(rows), 256):
        stop = start + 256
        scores = rows[start:stop] @ rows[:stop].T
        scores -= halves[:stop]
        is_near = scores >= (halves[start:stop] - reach / 2)[:, None]
        is_near[:, start:] = np.tril(is_near[:, start:], -1)
        count += int(np.count_nonzero(is_near))
        is_later[start:stop] = is_near.any(axis=1)
    return count, is_later
