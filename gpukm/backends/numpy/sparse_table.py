"""Training centres for sparse rows. They lie column by column, as a CSR product reads them."""

from typing import Any

import numpy as np

from gpukm.backends.numpy.dense import STREAMED_VALUES, DenseTiles
from gpukm.backends.numpy.lowest import Found, joined, two_lowest
from gpukm.backends.numpy.sparse import squared_lengths, with_values
from gpukm.backends.numpy.table import HostTable
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.protocol import Rows
from gpukm.backends.state import Start


class SparseTable(HostTable):
    def __init__(self, rows: Rows, start: Start) -> None:
        super().__init__(rows, start, start.scatters + np.vecdot(start.origins, start.origins))
        self.scale, self.norms = self.scales[0], np.empty(self.k)
        self.values: np.ndarray = np.empty((rows.d, self.k), self.dtype)
        self._centers: np.ndarray | None = np.empty((self.k, rows.d))  # until the rows move them
        self.place(np.arange(self.k), start.centers)

    @property
    def centers(self) -> np.ndarray:
        if self._centers is None:
            self._centers = np.divide(self.values.T, self.scale, dtype=np.float64, order="C")
        return self._centers

    def place(self, clusters: np.ndarray, centers: np.ndarray) -> None:
        self.centers[clusters], values = centers, centers * self.scale
        self.values[:, clusters], self.norms[clusters] = values.T, np.vecdot(values, values)

    def search(self, tiles: DenseTiles, index: np.ndarray, earlier: np.ndarray) -> Found:
        rows, factors = tiles.read(index), self.factors()
        self.batch = with_values(rows, (rows.data * self.scale).astype(self.dtype))

        def score(tile: slice) -> Found:
            part = self.batch[tile]
            scores = -2 * (part @ self.values) + self.norms
            scores += squared_lengths(part)[:, None]
            return two_lowest(scores * factors)

        return joined(map_tiles(score, len(index), 2**17 // self.k))

    def absorb(
        self, clusters: np.ndarray, kept: np.ndarray, places: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        counts, self._centers = np.diff(self.batch.indptr), None
        scales: np.ndarray = np.ones(self.k, self.dtype)
        scales[clusters] = kept
        self._rescale(scales)
        cells = self.batch.indices * np.int64(self.k) + np.repeat(clusters[places], counts)
        shares = np.repeat(shares, counts).astype(self.dtype)
        np.add.at(self.values.reshape(-1), cells, np.where(shares, self.batch.data * shares, 0))
        self.norms[:] = np.sum(self._bands(lambda band: np.einsum("ij,ij->j", band, band)), axis=0)
        if not self.metric.is_unit:
            return np.ones(len(clusters))
        lengths = np.sqrt(self.norms)
        self._rescale((1 / np.maximum(lengths, 1e-30)).astype(self.dtype))
        self.norms[:] = 1
        return lengths[clusters]

    def _rescale(self, scales: np.ndarray) -> None:
        self._bands(lambda band: np.multiply(band, scales, out=band))

    def _bands(self, work: Any) -> list[Any]:
        size = 4 * STREAMED_VALUES // self.k
        return map_tiles(lambda band: work(self.values[band]), len(self.values), size)
