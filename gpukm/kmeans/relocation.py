"""Moves the centres whose removal costs least into the clusters that gain most from a split."""

from typing import NamedTuple

import numpy as np

from gpukm.backends.protocol import Rows, Trainer, Usage

SAMPLE_ROWS = 128
DONORS_PER_MOVE = 5
# Any split of s rows seems to gain this many rows' worth of error, by chance alone.
CHANCE_GAIN = 1.25
# Two centres closer than this many times one's utility per row are each other's second choice.
NEIGHBOURLY = 2.0


class Splits(NamedTuple):
    clusters: np.ndarray
    gains: np.ndarray
    members: np.ndarray
    near_weights: np.ndarray  # of the members that stay
    far_weights: np.ndarray  # of those that go to the new centre


class Moves(NamedTuple):
    victims: np.ndarray
    splits: Splits  # one for each victim
    profit: float


def find_splits(
    rows: Rows, trainer: Trainer, usage: Usage, clusters: np.ndarray, rng: np.random.Generator
) -> Splits:
    """The best cut across each cluster's longest axis, judged on a sample of its rows."""
    members, weights = trainer.sample(clusters, SAMPLE_ROWS, rng.random())
    size = int(np.flatnonzero(weights.any(axis=0)).max(initial=1)) + 1
    members, weights = members[:, :size], weights[:, :size]
    places = rows.project(members, weights, rng.standard_normal(members.shape))
    totals = np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    shares = weights / totals
    places -= (shares * places).sum(axis=1, keepdims=True)
    order = np.argsort(np.where(shares > 0, places, np.inf), axis=1, kind="stable")
    members, shares, places = (
        np.take_along_axis(part, order, 1) for part in (members, shares, places)
    )
    below = np.cumsum(shares, axis=1)[:, :-1]
    above = np.cumsum(shares[:, ::-1], axis=1)[:, -2::-1]
    pulls = np.cumsum(shares * places, axis=1)[:, :-1]
    is_cut = (below * above > 0) & (np.diff(places, axis=1) > 0)
    gains = np.divide(pulls**2, below * above, out=np.zeros_like(pulls), where=is_cut)
    stays = np.arange(size) <= gains.argmax(axis=1)[:, None]
    best = gains.max(axis=1) * totals[:, 0]
    noise = CHANCE_GAIN * np.maximum(usage.error[clusters] - best, 0)
    best -= noise / np.maximum(np.count_nonzero(shares, axis=1), 1)
    return Splits(clusters, best, members, shares * stays, shares * ~stays)


def apart(trainer: Trainer, usage: Usage, victims: np.ndarray) -> np.ndarray:
    """`victims`, less any that backs up an earlier one: removing both would cost far more."""
    if len(victims) < 2:
        return victims
    centers = trainer.center_rows().take(victims)
    centers -= centers.mean(axis=0)
    products = centers @ centers.T
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    reach = NEIGHBOURLY * usage.utility[victims] / np.maximum(usage.weight[victims], 1e-300)
    is_close = distances < np.maximum(reach, reach[:, None])
    return victims[~np.tril(is_close, -1).any(axis=1)]


def plan_moves(
    rows: Rows,
    trainer: Trainer,
    usage: Usage,
    losses: np.ndarray,
    worth: np.ndarray,
    most: int,
    rng: np.random.Generator,
) -> Moves | None:
    """Up to `most` moves that each promise a gain.

    `losses` is the cost of removing each centre, and `worth` scales what splitting it gains.
    """
    victims = np.argsort(losses, kind="stable")[:most]
    errors = usage.error * worth
    errors[victims] = 0
    donors = np.argsort(-errors, kind="stable")[: DONORS_PER_MOVE * most]
    donors = donors[errors[donors] > losses[victims[0]]]
    if not len(donors):
        return None
    splits = find_splits(rows, trainer, usage, donors, rng)
    gains = splits.gains * worth[donors]
    best = np.argsort(-gains, kind="stable")[:most]
    victims = apart(trainer, usage, victims[losses[victims] < gains[best[0]]])[: len(best)]
    profits = gains[best[: len(victims)]] - losses[victims]
    count = np.count_nonzero(profits > 0)
    chosen = Splits(*(part[best[:count]] for part in splits))
    return Moves(victims[:count], chosen, float(profits[:count].sum())) if count else None


def make_moves(trainer: Trainer, moves: Moves) -> np.ndarray:
    """Returns the clusters that start afresh."""
    splits = moves.splits
    clusters = np.concatenate([splits.clusters, moves.victims])
    weights = np.concatenate([splits.near_weights, splits.far_weights])
    masses = np.tile(trainer.masses()[splits.clusters], 2) * weights.sum(axis=1)
    trainer.restart(clusters, np.tile(splits.members, (2, 1)), weights, masses)
    return clusters
