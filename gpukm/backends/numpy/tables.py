"""Centres kept ready for scoring while they train, so that a step touches only those that move.

Scores here are approximate. They are in units of `unit`, and include each centre's factor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.numpy.dense import STREAMED_VALUES, DenseTiles
from gpukm.backends.numpy.scoring import FEW_CENTERS, FEW_COLUMNS, shift_and_scale, two_lowest
from gpukm.backends.numpy.search import CENTERS_PER_TILE, best_two, tile_rows
from gpukm.backends.numpy.sparse import squared_lengths, with_values
from gpukm.backends.numpy.sums import sums_by_label
from gpukm.backends.numpy.threads import map_tiles

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # label, best score, second score

PROBES = 8


class DenseTable:
    """A row is (x, 1, |x|²) and a centre is factor x (-2c, |c|², 1), after centring and scaling."""

    def __init__(
        self, tiles: DenseTiles, k: int, origin: np.ndarray, scale: float, dtype: type
    ) -> None:
        self.tiles, self.origin, self.scale, self.dtype = tiles, origin, scale, dtype
        self.unit = scale**-2
        self.values: np.ndarray = np.empty((k, tiles.d), dtype)
        self.matrix: np.ndarray = np.empty((k, tiles.d + 2), dtype)
        self.lines = np.arange(k)  # where each centre is in `matrix`
        self.leaders: np.ndarray | None = None
        self.batch: np.ndarray = np.empty((0, 0))

    def centers(self) -> np.ndarray:
        return (
            self.values if self.scale == 1 else self.values / np.float64(self.scale)
        ) + self.origin

    def place(self, clusters: np.ndarray, centers: np.ndarray, factors: np.ndarray) -> None:
        self._store(clusters, ((centers - self.origin) * self.scale).astype(self.dtype), factors)

    def _store(self, clusters: np.ndarray, values: np.ndarray, factors: np.ndarray) -> None:
        self.values[clusters] = values
        self.matrix[self.lines[clusters]] = _as_matrix(values, factors)

    def use_groups(self, leaders: np.ndarray, groups: np.ndarray) -> None:
        self.groups = groups
        values = ((leaders - self.origin) * self.scale).astype(self.dtype)
        self.leaders = _as_matrix(values, np.ones(len(values)))
        self.order = np.argsort(self.groups, kind="stable")
        self.starts = np.searchsorted(self.groups[self.order], np.arange(len(leaders) + 1))
        self.matrix = self.matrix[self.lines[self.order]]
        self.lines[self.order] = np.arange(len(groups))

    def search(self, index: np.ndarray, earlier: np.ndarray) -> Found:
        """Score the rows in `index`, which stay in `batch`. `earlier` are their last labels."""
        (k, d), count = self.values.shape, len(index)
        if len(self.batch) != count:
            by_column = d <= FEW_COLUMNS and k <= FEW_CENTERS
            self.batch = np.ones((count, d + 2), self.dtype, "F" if by_column else "C")

        def pack(tile: slice) -> np.ndarray:
            rows = self.batch[tile]
            source = self.tiles.read(index[tile])
            rows[:, -1] = shift_and_scale(source, self.origin[None], self.scale, rows[:, :d])
            return rows

        def score(tile: slice) -> Found:
            rows = pack(tile)
            return best_two(lambda part: _product(rows, self.matrix[part]), k)

        if self.leaders is None:
            largest = min(tile_rows(k, d), max(count // 2 + 1, 2**24 // (k * (d + 32))))
            return _joined(map_tiles(score, count, largest))
        probes = map_tiles(lambda t: self._probes(pack(t), earlier[t]), count, 2**18 // (d + 64))
        return self._search_groups(np.concatenate(probes))

    def _probes(self, rows: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """The groups with the nearest leaders, and always the one that the row was last in."""
        assert self.leaders is not None
        scores = rows @ self.leaders.T
        labelled = np.flatnonzero(earlier < len(self.groups))
        scores[labelled, self.groups[earlier[labelled]]] = -np.inf
        count = min(PROBES, len(self.leaders))
        return np.argpartition(scores, count - 1, axis=1)[:, :count]

    def _search_groups(self, probes: np.ndarray) -> Found:
        pairs = np.argsort(probes.ravel().astype(np.uint16), kind="stable")
        ends = np.cumsum(np.bincount(probes.ravel(), minlength=len(self.starts) - 1)).tolist()
        starts, sources = self.starts.tolist(), pairs // probes.shape[1]
        jobs = [
            (slice(first, min(first + CENTERS_PER_TILE // 2, end)), *starts[group : group + 2])
            for group, (begin, end) in enumerate(zip([0, *ends], ends, strict=False))
            for first in range(begin, end, CENTERS_PER_TILE // 2)
        ]

        def score(tile: slice) -> Found:
            part, start, stop = jobs[tile.start]
            rows = self.batch.take(sources[part], axis=0)
            lines, best, second = two_lowest(_product(rows, self.matrix[start:stop]))
            return lines + start, best, second

        place = np.empty_like(pairs)
        place[pairs] = np.arange(len(pairs))
        by_probe = place.reshape(probes.shape).T
        lines, best, second = (part[by_probe] for part in _joined(map_tiles(score, len(jobs), 1)))
        probe, lowest, runner_up = two_lowest(np.ascontiguousarray(best).T)
        labels = self.order[lines[probe, np.arange(len(probe))]]
        return labels, lowest, np.minimum(runner_up, second.min(axis=0))

    def blend(
        self,
        clusters: np.ndarray,
        kept: np.ndarray,
        places: np.ndarray,
        shares: np.ndarray,
        factors: np.ndarray,
        to_unit: bool,
    ) -> np.ndarray:
        """Each cluster becomes `kept` of itself plus `shares` of the batch's rows with its place.

        Returns the lengths that `to_unit` divided out.
        """
        added, lengths = self._batch_sums(places, shares, len(clusters)), np.ones(len(clusters))

        def move(tile: slice) -> None:
            values = self.values.take(clusters[tile], axis=0)
            values *= kept[tile, None].astype(self.dtype)
            values += added(tile)[:, : self.tiles.d]
            if to_unit:
                lengths[tile] = np.sqrt(np.einsum("ij,ij->i", values, values))
                values /= np.maximum(lengths[tile, None], 1e-30).astype(self.dtype)
            self._store(clusters[tile], values, factors[tile])

        map_tiles(move, len(clusters), 2 * STREAMED_VALUES // self.tiles.d)
        return lengths

    def _batch_sums(
        self, places: np.ndarray, shares: np.ndarray, count: int
    ) -> Callable[[slice], np.ndarray]:
        """A function that gives the batch's weighted sums for a range of places."""
        if count * self.tiles.d <= STREAMED_VALUES // 2:
            batch = DenseTiles(self.batch[:, : self.tiles.d], EUCLIDEAN)
            return sums_by_label(batch, None, places, shares, count, self.dtype).__getitem__
        from scipy.sparse import csr_array

        order = np.argsort(places.astype(np.min_scalar_type(count)), kind="stable")
        starts, shares = (
            np.searchsorted(places[order], np.arange(count + 1)),
            shares[order].astype(self.dtype),
        )

        def sums(tile: slice) -> np.ndarray:
            bounds = starts[tile.start : tile.stop + 1]
            own = slice(bounds[0], bounds[-1])
            shape = len(bounds) - 1, len(order)
            return (
                csr_array((shares[own], order[own], bounds - bounds[0]), shape=shape) @ self.batch
            )

        return sums


class SparseTable:
    """Centres lie column by column, which is how a CSR product reads them."""

    def __init__(self, tiles: DenseTiles, k: int, scale: float, dtype: type) -> None:
        self.tiles, self.scale, self.dtype, self.unit = tiles, scale, dtype, scale**-2
        self.values: np.ndarray = np.empty((tiles.d, k), dtype)
        self.norms, self.factors = np.empty(k), np.empty(k)

    def centers(self) -> np.ndarray:
        return np.divide(self.values.T, self.scale, dtype=np.float64, order="C")

    def place(self, clusters: np.ndarray, centers: np.ndarray, factors: np.ndarray) -> None:
        values = centers * np.float64(self.scale)
        self.values[:, clusters], self.factors[clusters] = values.T, factors
        self.norms[clusters] = np.einsum("ij,ij->i", values, values)

    def search(self, index: np.ndarray, earlier: np.ndarray) -> Found:
        rows = self.tiles.read(index)
        self.batch = with_values(rows, (rows.data * np.float64(self.scale)).astype(self.dtype))

        def score(tile: slice) -> Found:
            part = self.batch[tile]
            scores = -2 * (part @ self.values) + self.norms
            scores += squared_lengths(part)[:, None]
            return two_lowest(scores * self.factors)

        return _joined(map_tiles(score, len(index), 2**17 // len(self.norms)))

    def blend(
        self,
        clusters: np.ndarray,
        kept: np.ndarray,
        places: np.ndarray,
        shares: np.ndarray,
        factors: np.ndarray,
        to_unit: bool,
    ) -> np.ndarray:
        """As `DenseTable.blend`."""
        k, counts = len(self.norms), np.diff(self.batch.indptr)
        scales: np.ndarray = np.ones(k, self.dtype)
        scales[clusters], self.factors[clusters] = kept, factors
        self._rescale(scales)
        cells = self.batch.indices * np.int64(k) + np.repeat(clusters[places], counts)
        added = self.batch.data * np.repeat(shares, counts).astype(self.dtype)
        np.add.at(self.values.reshape(-1), cells, added)
        self.norms[:] = np.sum(self._bands(lambda band: np.einsum("ij,ij->j", band, band)), axis=0)
        if not to_unit:
            return np.ones(len(clusters))
        lengths = np.sqrt(self.norms)
        self._rescale((1 / np.maximum(lengths, 1e-30)).astype(self.dtype))
        self.norms[:] = 1
        return lengths[clusters]

    def _rescale(self, scales: np.ndarray) -> None:
        self._bands(lambda band: np.multiply(band, scales, out=band))

    def _bands(self, work: Any) -> list[Any]:
        size = 4 * STREAMED_VALUES // len(self.norms)
        return map_tiles(lambda band: work(self.values[band]), len(self.values), size)


def _as_matrix(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    matrix = np.empty((len(values), values.shape[1] + 2), values.dtype)
    np.multiply(values, (-2 * factors).astype(values.dtype)[:, None], out=matrix[:, :-2])
    matrix[:, -2], matrix[:, -1] = factors * np.einsum("ij,ij->i", values, values), factors
    return matrix


def _product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (matrix @ rows.T).T if len(matrix) <= FEW_CENTERS else rows @ matrix.T


def _joined(parts: list[Found]) -> Found:
    labels, best, second = (np.concatenate(part) for part in zip(*parts, strict=True))
    return labels, best, second
