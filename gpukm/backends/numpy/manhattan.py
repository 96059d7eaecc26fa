"""Manhattan distances, which no matrix product gives, behind the interface of squared ones."""

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.lowest import FEW_CENTERS, Found, two_lowest
from gpukm.backends.numpy.scoring import Packed, Scorer


class ManhattanScorer(Scorer):
    """SciPy adds the columns in order, in float64, so a score is the exact distance."""

    def __init__(self, centers: np.ndarray) -> None:
        self.dtype, self.scale, self.unit, self.by_center = np.float64, 1.0, 1.0, False
        self.matrix, self.bias, self.bound = self.pack(centers)

    def pack(self, rows: np.ndarray) -> Packed:
        none = np.zeros(len(rows))
        return Packed(np.ascontiguousarray(rows, np.float64), none, none)

    def scores(self, rows: Packed, centers: slice = slice(None)) -> np.ndarray:
        from scipy.spatial.distance import cdist  # slow to import

        matrix = self.matrix[centers]
        if self.by_center or len(matrix) <= FEW_CENTERS:
            return cdist(matrix, rows.values, "cityblock").T
        return cdist(rows.values, matrix, "cityblock")

    def two_lowest(self, rows: Packed, centers: slice) -> Found:
        return two_lowest(self.scores(rows, centers))


class ManhattanTiles(DenseTiles):
    power = 1

    def scorer(self, centers: np.ndarray, dtype: type = np.float32) -> Scorer:
        return ManhattanScorer(centers)
