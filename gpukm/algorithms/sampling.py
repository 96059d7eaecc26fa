"""Weighted samples that stand for all the rows."""

import numpy as np

from gpukm.backends.protocol import Rows


def coreset(rows: Rows, size: int, k: int, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
    """About `size` weighted rows, at least k, and their numbers; or all, if that is not many more.

    Half are drawn by weight and half by weight x squared distance from the mean, so that far-off
    rows are seen however few they are.
    """
    if rows.n <= 1.5 * size:
        return rows, np.arange(rows.n)
    origin = rows.backend.from_host(np.zeros(rows.n, np.int32))
    chances = rows.backend.to_host(rows.residuals(rows.spread().mean[None], origin))
    weights = 1.0 if rows.weights is None else rows.weights
    total_weight = rows.n if rows.weights is None else rows.weights.sum()
    chances *= weights
    chances *= size / 2 / max(chances.sum(), 1e-300)
    chances += weights * (size / 2 / total_weight)
    draws = rng.random(rows.n)
    numbers = np.flatnonzero(draws < chances)
    if len(numbers) < max(k, size // 2):  # a few rows hold most of the weight or the distance
        waits = np.divide(draws, chances, out=np.full(rows.n, np.inf), where=chances > 0)
        order = np.argpartition(waits, max(size, k) - 1)[: max(size, k)]
        numbers, chances = np.sort(order), chances * min(waits[order].max(), 1e300)
    own = np.broadcast_to(weights, rows.n)[numbers]
    return rows.subset(numbers, own / np.clip(chances[numbers], 1e-300, 1)), numbers
