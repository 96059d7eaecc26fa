"""Moves the centres whose removal costs least into the clusters that gain most from a split.

The cost is the utility of LBG-U (Fritzke, 1997), and the split is that of principal direction
divisive partitioning (Boley, 1998).
"""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.state import BackendArray, Shortlist, Stakes
from gpukm.kmeans.training import Trainer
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


def _ranked(gains: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The flat indices of each row's gains of these ranks, highest first. None counts below 0.

    The column takes the place of a gain's last bits, since `sort` is several times as fast as
    `argsort`.
    """
    count = gains.shape[1]
    firsts, mask = np.arange(0, gains.size, count)[:, None], 2 ** count.bit_length() - 1
    keys = np.maximum(gains, 0).view(np.int64)
    keys |= mask
    keys -= np.arange(count)
    keys.sort(axis=1)
    return firsts + (~keys.take(firsts + (count - 1) - ranks) & mask)


def stakes(costs: np.ndarray, values: np.ndarray, most: np.ndarray, is_young: Any = None) -> Stakes:
    is_young = np.zeros(costs.shape, bool) if is_young is None else is_young
    return Stakes(costs, values, is_young, most, TUNING.donors_per_move, TUNING.neighbourly)


def shortlist(trainer: Trainer, stakes: Stakes, rng: np.random.Generator) -> Shortlist:
    """The centres that cost least to remove, and the splits of the clusters with most error."""
    fast = trainer.table.shortlist(trainer.rows, trainer.record, stakes, rng)
    return fast or plain_shortlist(trainer, stakes, rng)


def plain_shortlist(trainer: Trainer, stakes: Stakes, rng: np.random.Generator) -> Shortlist:
    usage, most, width = trainer.usage(), stakes.most[:, None], int(stakes.most.max())
    is_kept = np.isinf(stakes.costs) | (stakes.is_young & (usage.weight == 0))
    losses = np.multiply(
        usage.utility, stakes.costs, np.full(is_kept.shape, np.inf), where=~is_kept
    )
    errors = usage.error * stakes.values
    # A centre may be cheap to remove and yet hold far-off rows, so the worst few stay to be split.
    losses.put(_lowest(-errors, width // 4), np.inf)
    victims = _lowest(losses, width)
    totals = usage.error.sum(axis=1), errors.sum(axis=1)
    errors.put(victims[np.arange(width) < most], 0)
    donors = _lowest(-errors, stakes.donors_per_move * width)
    is_donor = errors.take(donors) > losses.take(victims[:, :1])
    is_donor &= np.arange(donors.shape[1]) < stakes.donors_per_move * most
    prospects = None
    if len(donors := donors[is_donor]):
        # Removing both of two centres that back each other up would cost far more than it seems.
        reaches = usage.utility.take(victims) / np.maximum(usage.weight.take(victims), 1e-300)
        prospects = trainer.table.weigh_moves(
            trainer.rows, trainer.record, donors, victims, stakes.neighbourly * reaches, rng
        )
    listed = is_donor, donors, usage.error.take(donors)
    return Shortlist(*totals, victims, losses.take(victims), *listed, prospects)


def plan_moves(found: Shortlist, stakes: Stakes) -> Moves | None:
    """Up to `stakes.most[p]` moves in each problem p that each promise a gain."""
    is_weighed, donors, victims = found.is_weighed, found.donors, found.victims
    if not (prospects := found.prospects):
        return None
    most, width = stakes.most, victims.shape[1]
    noise = np.maximum(found.donor_errors - prospects.gains, 0)
    noise *= TUNING.chance_gain
    noise /= np.maximum(prospects.counts, 1)
    promised = (prospects.gains - noise) * stakes.values.take(donors)
    if is_full := len(donors) == is_weighed.size:
        gains = promised.reshape(is_weighed.shape)
    else:
        gains = np.full(is_weighed.shape, -np.inf)
        gains[is_weighed] = promised
    is_victim = (np.arange(width) < most[:, None]) & ~prospects.is_redundant
    # The cheapest victim that is left goes to the best split, and so on.
    best = _ranked(gains, np.maximum(is_victim.cumsum(axis=1) - 1, 0))
    profits = np.maximum(gains.take(best) - found.losses, 0) * is_victim
    if not (is_made := profits > 0).any():
        return None
    made = best[is_made] if is_full else (is_weighed.cumsum() - 1).take(best[is_made])
    totals = is_made.sum(axis=1), profits.sum(axis=1)
    return Moves(made, donors[made], victims[is_made], *totals, prospects.halves)


def make_moves(trainer: Trainer, moves: Moves) -> np.ndarray:
    """Returns the clusters that start afresh."""
    listed = np.column_stack([moves.splits, moves.donors, moves.victims])
    trainer.table.restart(moves.halves, listed, trainer.record)
    return listed[:, 1:].ravel()
