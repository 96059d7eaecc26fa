"""One pass that labels a study's rows. It keeps totals and a few rows; the labels go to disk."""

import tempfile
from collections.abc import Iterator

import numpy as np

from gpukm.analysis.study import Study
from gpukm.datasets.passes import sums_by_label
from gpukm.datasets.shards import PIECE_ROWS
from gpukm.io.labelling import on_device, read_ahead
from gpukm.kmeans.sampling import lowest_by_label

LABEL_BYTES_IN_MEMORY = 2**22


class LowestByCluster:
    """Each cluster's `count` rows with the lowest keys so far."""

    def __init__(self, clusters: int, count: int) -> None:
        self.counts, self.bars = np.full(clusters, count), np.full(clusters, np.inf)
        self.rows, self.labels, self.keys = (
            np.empty(0, np.int64),
            np.empty(0, np.int32),
            np.empty(0),
        )

    def add(self, first: int, labels: np.ndarray, keys: np.ndarray) -> None:
        if not len(new := np.flatnonzero(keys < self.bars[labels])):
            return
        rows = np.append(self.rows, first + new)
        labels, keys = np.append(self.labels, labels[new]), np.append(self.keys, keys[new])
        kept = lowest_by_label(labels, keys, self.counts)
        self.rows, self.labels, self.keys = rows[kept], labels[kept], keys[kept]
        held = np.bincount(self.labels, minlength=len(self.counts))
        is_full = held == self.counts
        self.bars[is_full] = self.keys[held.cumsum()[is_full] - 1]

    def by_cluster(self) -> list[np.ndarray]:
        """Lowest first."""
        return np.split(self.rows, np.bincount(self.labels, minlength=len(self.counts)).cumsum())


class Tally:
    """Labels here are indices of centres, with k for an outlier."""

    def __init__(self, study: Study, n_rows: int, rng: np.random.Generator) -> None:
        k, predictor = study.k, study.model.predictor()
        self.sizes, self.distance_totals = np.zeros(k + 1, np.int64), np.zeros(k + 1)
        self.sums: np.ndarray | None = None  # of each cluster's rows, and last their count
        typical, drawn = LowestByCluster(k + 1, n_rows), LowestByCluster(k + 1, n_rows)
        self._labels = tempfile.SpooledTemporaryFile(LABEL_BYTES_IN_MEMORY)  # noqa: SIM115
        self.n = 0
        for values in read_ahead(study.blocks()):
            with on_device(
                values, study.model, study.device, lambda row: study.locate(self.n + row)
            ) as rows:
                labels, distances = predictor.nearest(rows)
                labels[predictor.is_outlier(labels, distances)] = k
                if study.table is None:
                    sums = sums_by_label(rows, labels, k + 1)
                    self.sums = (
                        sums if self.sums is None else np.add(self.sums, sums, out=self.sums)
                    )
            self.sizes += np.bincount(labels, minlength=k + 1)
            self.distance_totals += np.bincount(labels, distances, k + 1)
            typical.add(self.n, labels, distances)
            drawn.add(self.n, labels, rng.random(len(labels)))
            self._labels.write(labels.astype(np.int32, copy=False).tobytes())
            self.n += len(labels)
        self.typical, self.drawn = typical.by_cluster(), drawn.by_cluster()

    def labels(self, first: int, count: int) -> np.ndarray:
        self._labels.seek(4 * first)
        return np.frombuffer(self._labels.read(4 * count), np.int32)

    def label_blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((first, self.labels(first, PIECE_ROWS)) for first in range(0, self.n, PIECE_ROWS))

    def sample(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Up to `size` rows that are not outliers, all equally likely, and their labels."""
        count, k = int(self.sizes[:-1].sum()), len(self.sizes) - 1
        ranks = np.sort(rng.choice(count, min(size, count), replace=False))
        rows, own, passed = [], [], 0
        for first, labels in self.label_blocks():
            inliers = np.flatnonzero(labels < k)
            here = inliers[
                ranks[slice(*ranks.searchsorted([passed, passed + len(inliers)]))] - passed
            ]
            rows.append(first + here)
            own.append(labels[here])
            passed += len(inliers)
        return np.concatenate(rows), np.concatenate(own)

    def close(self) -> None:
        self._labels.close()
