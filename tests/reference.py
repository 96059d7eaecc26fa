"""Slow, obvious float64 k-means. It imports nothing of gpukm."""

import itertools

import numpy as np


def squared_distances(X, centers):
    X, centers = np.asarray(X, np.float64), np.asarray(centers, np.float64)
    total = np.zeros((len(X), len(centers)))
    for column in range(X.shape[1]):
        total += (X[:, column, None] - centers[:, column]) ** 2
    return total


def manhattan_distances(X, centers):
    X, centers = np.asarray(X, np.float64), np.asarray(centers, np.float64)
    return np.abs(X[:, None] - centers).cumsum(axis=2)[:, :, -1]


def distances(X, centers, metric):
    """As users see them."""
    if metric == "euclidean":
        return np.sqrt(squared_distances(X, centers))
    if metric == "manhattan":
        return manhattan_distances(X, centers)
    return cosine_distances(X, centers, metric)


def labels(X, centers):
    return squared_distances(X, centers).argmin(axis=1)


def inertia(X, centers, weights=1.0):
    return (squared_distances(X, centers).min(axis=1) * weights).sum()


def unit_rows(X, metric):
    X = np.asarray(X, np.float64)
    if metric == "correlation":
        X = X - X.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def cosine_distances(X, centers, metric="cosine"):
    return 1 - unit_rows(X, metric) @ unit_rows(centers, metric).T


def lloyd(X, centers, iterations, weights=None):
    """The centres after each step, for data on which no cluster empties."""
    X = np.asarray(X, np.float64)
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(iterations):
        nearest = labels(X, centers)
        members = [nearest == cluster for cluster in range(len(centers))]
        centers = np.array([np.average(X[rows], axis=0, weights=weights[rows]) for rows in members])
    return centers


def k_medians(X, centers):
    """To a fixed point, for data on which no cluster empties."""
    while True:
        nearest = manhattan_distances(X, centers).argmin(axis=1)
        moved = np.array([np.median(X[nearest == c], axis=0) for c in range(len(centers))])
        if (moved == centers).all():
            return centers
        centers = moved


def silhouettes(X, labels, metric="euclidean"):
    table, values = distances(X, X, metric), np.zeros(len(X))
    for row, label in enumerate(labels):
        mates = (labels == label) & (np.arange(len(X)) != row)
        if mates.any():
            own = table[row, mates].mean()
            other = min(table[row, labels == c].mean() for c in set(labels) - {label})
            values[row] = (other - own) / max(own, other) if max(own, other) else 0
    return values


def seeding_probabilities(X, k, weights, trials=1):
    """The probability of each sequence of k-means++ seeds."""
    distances = squared_distances(X, X)
    found = {(row,): weight / weights.sum() for row, weight in enumerate(weights) if weight}
    for _ in range(k - 1):
        longer = {}
        for seeds, probability in found.items():
            nearest = distances[list(seeds)].min(axis=0)
            chances = weights * nearest / (weights @ nearest)
            for draws in itertools.product(np.flatnonzero(chances).tolist(), repeat=trials):
                best = min(
                    draws, key=lambda row, now=nearest: weights @ np.minimum(now, distances[row])
                )
                key = (*seeds, best)
                longer[key] = longer.get(key, 0) + probability * chances[list(draws)].prod()
        found = longer
    return found


def floyd_steinberg(grey):
    """Black (0) or white (1) for each pixel, scanning in reading order, in eighths of a level."""
    height, width = grey.shape
    sixteenths, result = np.zeros((height + 1, width + 2)), np.zeros(grey.shape, int)
    for y, x in itertools.product(range(height), range(width)):
        value = 8 * int(grey[y, x]) + round(sixteenths[y, x + 1] / 16)
        result[y, x] = value > 1020
        error = value - 2040 * result[y, x]
        sixteenths[y, x + 2] += 7 * error
        sixteenths[y + 1, x : x + 3] += [3 * error, 5 * error, error]
    return result
