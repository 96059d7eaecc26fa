"""D² for every row, draws from its prefix sum, and the choice of seeds among proposals."""

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.distances import distance_tile
from gpukm.backends.numpy.lowest import FEW_CENTERS
from gpukm.backends.numpy.search import Search, copies, score_tile, tile_rows
from gpukm.backends.numpy.threads import map_tiles

# The worst-case relative error allowed in a D²; the usual error is a thousandth of that.
TOLERANCE = 2.0**-7


def lower(tiles: DenseTiles, nearest: np.ndarray, seeds: np.ndarray) -> None:
    """Takes a D² from the matrix product where that is precise enough."""
    search, scorer = Search(tiles, seeds), tiles.scorer(seeds)

    def lower_tile(tile: slice) -> np.ndarray:
        found = score_tile(scorer, scorer.pack(tiles.read(tile)))
        low, high = found.lower * np.float64(scorer.unit), found.upper * np.float64(scorer.unit)
        precise = high - low < 2 * TOLERANCE * low
        np.minimum(nearest[tile], (low + high) / 2, out=nearest[tile], where=precise)
        return np.flatnonzero(~(precise | (low >= nearest[tile]))) + tile.start

    rough = np.concatenate(map_tiles(lower_tile, tiles.n, search.tile_rows))
    labels = np.empty(tiles.n, np.int32)
    search.label(rough, labels)
    nearest[rough] = np.minimum(nearest[rough], tiles.pair_distances(rough, seeds, labels[rough]))


def draw(
    values: np.ndarray, weights: np.ndarray | None, fractions: np.ndarray, mix: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """`Block.draw`, with a row of `values` for each problem."""
    count, n = values.shape
    masses = values if mix is None else values + mix[:, :1]
    if weights is not None:
        masses = masses * weights.reshape(count, n)
        if mix is not None:
            masses += mix[:, 1:] * (masses > 0)
    prefixes = masses.cumsum(axis=1)
    totals = prefixes[:, -1:]
    targets = np.minimum(fractions * totals, np.nextafter(totals, -1))
    drawn = [own.searchsorted(at, "right") for own, at in zip(prefixes, targets, strict=True)]
    rows = drawn + np.arange(0, masses.size, n)[:, None]
    stands_for = totals / fractions.shape[1] / np.maximum(masses.take(rows), 1e-300)
    return rows.ravel(), stands_for.ravel() * (1 if weights is None else weights.take(rows.ravel()))


def distance_table(
    tiles: DenseTiles, centers: np.ndarray, targets: np.ndarray, nearest: np.ndarray
) -> tuple[np.ndarray, float]:
    """Squared distances of shape (centres, targets), and their unit. `nearest` is the targets'."""
    # Each pair of equal rows is measured directly, so copies are worth looking for.
    if len(centers) > FEW_CENTERS and 2 * len((found := copies(centers))[0]) < len(centers):
        distinct, unit = distance_table(tiles, centers[found[0]], targets, nearest)
        return distinct[found[1]], unit
    scorer = tiles.scorer(centers)
    if (
        nearest.max() > 1e30 * scorer.unit
        or nearest.min(where=nearest > 0, initial=np.inf) < 1e-30 * scorer.unit
    ):
        scorer = tiles.scorer(centers, np.float64)
    scorer.by_center = True
    table: np.ndarray = np.empty((len(centers), len(targets)), scorer.dtype)

    def fill(tile: slice) -> None:
        table[:, tile] = distance_tile(tiles, targets[tile], centers, scorer, TOLERANCE).T

    map_tiles(fill, len(targets), tile_rows(len(centers), tiles.width) // 2)
    return table, scorer.unit


def choose(
    table: np.ndarray,
    nearest: np.ndarray,
    uniforms: np.ndarray,
    weights: np.ndarray,
    wanted: int,
    trials: int,
) -> np.ndarray:
    """`Block.choose_seeds`, as indices of proposals, for all problems in step.

    Each problem's targets are its proposals, then its evaluation sample. `table` has a row for each
    proposal. A proposal's entry in `weights` is what its own row lacks in that sample.
    """
    problems, count = uniforms.shape
    firsts, table = np.arange(0, uniforms.size, count), table.reshape(uniforms.size, -1)
    pending, judged = nearest[:, :count], nearest[:, None, count:]
    # Rounding to the table's type must not reject a proposal that nothing has come near.
    limits = np.minimum(pending * uniforms, np.nextafter(pending, 0)).astype(table.dtype)
    limits[uniforms > 1] = np.inf
    own, others = weights[:, :count], np.ascontiguousarray(weights[:, count:, None])
    chosen = np.full((problems, wanted), -1)
    for slot in range(wanted):
        is_rejected = pending <= limits  # for good, since D² only falls
        if trials == 1:
            best = last = is_rejected.argmin(axis=1) + firsts
        else:
            accepted = is_rejected.argsort(axis=1, stable=True)[:, :trials] + firsts[:, None]
            after, last = table[accepted, count:], accepted[:, -1]
            potentials = (np.minimum(after, judged, out=after) @ others)[:, :, 0]
            potentials -= (own * pending).take(accepted)
            best = accepted[np.arange(problems), potentials.argmin(axis=1)]
            limits.put(accepted, np.inf)
        has_run_out = is_rejected.take(last)
        if (spent := np.count_nonzero(has_run_out)) == problems:
            break
        chosen[:, slot] = np.where(has_run_out, -1, best) if spent else best
        np.minimum(nearest, table.take(best, axis=0), out=nearest)
    return chosen
