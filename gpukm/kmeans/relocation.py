"""Moves the centres whose removal costs least into the clusters that gain most from a split.

The cost is the utility of LBG-U (Fritzke, 1997), and the split is that of principal direction
divisive partitioning (Boley, 1998).
"""

from typing import NamedTuple

import numpy as np

from gpukm.backends.state import BackendArray
from gpukm.kmeans.training import Trainer, Usage
from gpukm.kmeans.tuning import TUNING


class Moves(NamedTuple):
    """Clusters are indices into the stack of all problems' centres."""

    splits: np.ndarray  # each move's index into `halves`
    donors: np.ndarray
    victims: np.ndarray
    counts: np.ndarray  # of moves, by problem
    profits: np.ndarray  # by problem
    halves: BackendArray


def _lowest(keys: np.ndarray, count: int) -> np.ndarray:
    """The flat indices of each row's lowest `count` keys, in order."""
    firsts = np.arange(0, keys.size, keys.shape[1])[:, None]
    if 8 * count > keys.shape[1] or keys.size < 1024:
        return keys.argsort(axis=1, stable=True)[:, :count] + firsts
    found = np.sort(keys.argpartition(count, axis=1)[:, :count]) + firsts
    return np.take_along_axis(found, keys.take(found).argsort(axis=1, stable=True), 1)


def plan_moves(
    trainer: Trainer,
    usage: Usage,
    losses: np.ndarray,
    values: np.ndarray,
    most: np.ndarray,
    rng: np.random.Generator,
) -> Moves | None:
    """Up to `most[p]` moves in each problem p that each promise a gain.

    `losses` is the cost of removing each centre, and `values` scales what splitting it gains.
    """
    width, errors, losses = int(most.max()), usage.error * values, losses.copy()
    # A centre may be cheap to remove and yet hold far-off rows, so the worst few stay to be split.
    losses.put(_lowest(-errors, width // 4), np.inf)
    victims = _lowest(losses, width)
    is_victim = np.arange(width) < most[:, None]
    errors.put(victims[is_victim], 0)
    donors = _lowest(-errors, TUNING.donors_per_move * width)
    is_donor = errors.take(donors) > losses.take(victims[:, :1])
    is_donor &= np.arange(donors.shape[1]) < TUNING.donors_per_move * most[:, None]
    if not len(donors := donors[is_donor]):
        return None
    # Removing both of two centres that back each other up would cost far more than it seems.
    reaches = usage.utility.take(victims) / np.maximum(usage.weight.take(victims), 1e-300)
    prospects = trainer.table.weigh_moves(
        trainer.rows, trainer.record, donors, victims, TUNING.neighbourly * reaches, rng
    )
    unexplained = np.maximum(usage.error.take(donors) - prospects.gains, 0)
    noise = TUNING.chance_gain * unexplained / np.maximum(prospects.counts, 1)
    gains = np.full(is_donor.shape, -np.inf)
    gains[is_donor] = (prospects.gains - noise) * values.take(donors)
    is_victim &= ~prospects.is_redundant
    # The cheapest victim that is left goes to the best split, and so on.
    ranks = np.maximum(is_victim.cumsum(axis=1) - 1, 0)
    best = _lowest(-gains, width)[np.arange(len(most))[:, None], ranks]
    profits = np.maximum(gains.take(best) - losses.take(victims), 0) * is_victim
    if not (is_made := profits > 0).any():
        return None
    splits = (is_donor.cumsum() - 1).take(best[is_made])
    totals = is_made.sum(axis=1), profits.sum(axis=1)
    return Moves(splits, donors[splits], victims[is_made], *totals, prospects.halves)


def make_moves(trainer: Trainer, moves: Moves) -> np.ndarray:
    """Returns the clusters that start afresh."""
    listed = np.column_stack([moves.splits, moves.donors, moves.victims])
    trainer.table.restart(moves.halves, listed, trainer.record)
    return listed[:, 1:].ravel()
