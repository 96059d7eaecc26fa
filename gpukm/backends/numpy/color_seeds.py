"""Starting centres for a palette: split the pools' tree too finely, then merge by Ward's rule."""

import numpy as np

from gpukm.backends.numpy.color_pools import fork_ranges, keys_of
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.pixels import PoolRows, cell_count, merge_count


def seed_palettes(rows: PoolRows, k: int) -> np.ndarray:
    def seed(tile: slice) -> list[np.ndarray]:
        return [_merged(*_cells(rows, i, k), k) for i in range(tile.start, tile.stop)]

    parts = map_tiles(seed, len(rows.codes), 1)
    return np.concatenate([seeds for part in parts for seeds in part])


def _cells(rows: PoolRows, image: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The means and weights between the forks whose halves would cost the most to merge."""
    codes, points, weights, sizes = (part[image] for part in rows)
    pools, count = sizes.tolist()
    prefix = np.zeros((1 + points.shape[1], count + 1))
    prefix[0, 1:], prefix[1:, 1:] = weights[:count], points[:count].T * weights[:count]
    np.cumsum(prefix, axis=1, out=prefix)
    first, last, _ = fork_ranges(keys_of(codes[:pools]))
    low, high = (
        prefix[:, 1:pools] - prefix.take(first, 1),
        prefix.take(last, 1) - prefix[:, 1:pools],
    )
    gaps = np.square(low[1:] / low[0] - high[1:] / high[0]).sum(axis=0)
    costs = np.full(count - 1, np.inf, np.float32)  # fixed colours are cells of their own
    costs[: pools - 1] = gaps * low[0] * high[0] / (low[0] + high[0])
    cuts = np.arange(count - 1)
    if (wanted := cell_count(k) - 1) < len(cuts):
        limit = np.partition(costs, -wanted)[-wanted]
        dearer = np.flatnonzero(costs > limit)
        cuts = np.sort(np.append(dearer, np.flatnonzero(costs == limit)[: wanted - len(dearer)]))
    sums = np.diff(prefix[:, np.concatenate([[0], cuts + 1, [count]])], axis=1)
    return (sums[1:] / sums[0]).T.astype(np.float32, order="C"), sums[0].astype(np.float32)


def _merged(means: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """Each round merges the cheapest pairs of a cell and its best partner that share no cell."""
    while (count := len(means)) > k:
        lengths, ones = np.square(means).sum(axis=1), np.ones(count, np.float32)
        left, right = np.vstack([means.T, lengths, ones]), np.vstack([-2 * means.T, ones, lengths])
        lightness = np.vstack([1 / weights, ones])
        costs = left.T @ right
        costs /= lightness.T @ lightness[::-1].copy()
        np.fill_diagonal(costs, np.inf)
        partners = costs.argmin(axis=1)
        quota = merge_count(count, k)
        # A pair appears once for each of its cells.
        cheapest = np.argsort(costs[np.arange(count), partners], kind="stable")[: 2 * quota]
        pairs: list[tuple[int, int]] = []
        taken: set[int] = set()
        for pair in zip(cheapest.tolist(), partners[cheapest].tolist(), strict=True):
            if len(pairs) < quota and taken.isdisjoint(pair):
                pairs.append(pair)
                taken.update(pair)
        kept, gone = np.array(pairs).T
        weights[kept] += weights[gone]
        means[kept] += (means[gone] - means[kept]) * (weights[gone] / weights[kept])[:, None]
        weights[gone] = 0
        means, weights = means[weights > 0], weights[weights > 0]
    return means
