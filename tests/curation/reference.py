"""The greedy pass over all pairs, in float64. It imports nothing of gpukm."""

import numpy as np

from tests.reference import squared_distances


def measures(X, Y, radius):
    X, Y = np.asarray(X, np.float64), np.asarray(Y, np.float64)
    if radius is not None:
        return np.sqrt(squared_distances(X, Y))
    lengths = np.sqrt(np.outer(np.square(X).sum(axis=1), np.square(Y).sum(axis=1)))
    return X @ Y.T / np.where(lengths > 0, lengths, 1)


def greedy(X, threshold=0.95, radius=None, order=None, against=None):
    """Each row's first kept match, or -1, and the cosine or distance to it."""
    table = measures(X, X if against is None else against, radius)
    is_match = table >= threshold if radius is None else table <= radius
    if against is not None:
        matches = np.where(is_match.any(axis=1), is_match.argmax(axis=1), -1)
    else:
        matches, is_open = np.full(len(X), -1), np.ones(len(X), bool)
        for row in range(len(X)) if order is None else order:
            if is_open[row]:
                is_open[row] = False
                matches[is_match[row] & is_open] = row
                is_open &= ~is_match[row]
    return matches, np.where(matches >= 0, table[np.arange(len(X)), matches], np.nan)


def corpus(n, d, seed=0, dtype=np.float32):
    """Rows under a falling spectrum. A third are noisy copies of others, often in chains."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) / np.arange(3, d + 3)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    for row in rng.choice(n, n // 3, replace=False):
        X[row] = X[rng.integers(n)] + rng.normal(size=d) * rng.uniform(0, 0.5) / np.sqrt(d)
    return X.astype(dtype)
