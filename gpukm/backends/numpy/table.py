"""What the CPU's tables of training centres share: the tallies, the record, and moves."""

from abc import abstractmethod
from typing import Any

import numpy as np

from gpukm.backends.numpy.dense import DenseTiles
from gpukm.backends.numpy.lowest import Found
from gpukm.backends.numpy.splits import best_cuts, sample_members
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.protocol import Block, CenterTable, Rows
from gpukm.backends.state import Batches, Prospects, Record, Start, unit_scale

# Clusters tighter than this, relative to the rows' distance from the origin, blur in float32.
FLOAT32_TIGHTNESS = 1e-4


class HostTable(CenterTable):
    """Scores include each centre's factor, and are in units of its problem's scale squared."""

    def __init__(self, rows: Rows, start: Start, squares: np.ndarray) -> None:
        """`squares` is each problem's mean squared distance from the origin of its scores."""
        self.metric, self.hartigan, self.problems = rows.metric, start.hartigan, rows.problems
        self.tallies, self.count = start.tallies.copy(), len(start.centers)
        self.k = self.count // rows.problems
        self.scales = unit_scale(squares)
        self.scales[(self.scales > 2.0**-16) & (self.scales < 2.0**16)] = 1
        self.dtype = (
            np.float32 if (start.errors > FLOAT32_TIGHTNESS * squares).all() else np.float64
        )

    @abstractmethod
    def search(self, tiles: DenseTiles, index: np.ndarray, earlier: np.ndarray) -> Found:
        """Score the rows in `index`, and keep them for `absorb`."""

    @abstractmethod
    def absorb(
        self, clusters: np.ndarray, kept: np.ndarray, places: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        """Each cluster becomes `kept` of itself, plus `shares` of the rows that have its place.

        Returns the lengths that a unit metric divided out.
        """

    @abstractmethod
    def place(self, clusters: np.ndarray, centers: np.ndarray) -> None: ...

    def factors(self, clusters: Any = slice(None)) -> np.ndarray:
        once, twice = self.tallies[:, 1][clusters], self.tallies[:, 2][clusters]
        squares = once * once
        return squares / (squares + self.hartigan * twice)

    def step(
        self, block: Block, batch: tuple[Batches, int] | None, into: Record, decay: float | None
    ) -> None:
        n, padding = block.length, 0
        if not batch:
            index = np.arange(block.n)
        else:
            index = batch[0].rows(batch[1])
            if padding := len(index) - int(index.searchsorted(n)):
                index[-padding:] = n - 1
            if self.problems > 1:
                index = (np.arange(0, block.n, n)[:, None] + index).ravel()
            into.rows[:] = index
        labels, best, second = self.search(block.tiles, index, into.labels)  # type: ignore[attr-defined]
        weights = np.ones(len(index)) if block.weights is None else block.weights.take(index)
        if padding:
            weights.reshape(self.problems, -1)[:, -padding:] = 0
        units = (weights.reshape(self.problems, -1) * self.scales[:, None] ** -2).ravel()
        errors = np.fmin(np.maximum(best, 0), 1e30)
        if self.hartigan:
            errors /= np.maximum(self.factors(), 1e-6).astype(best.dtype).take(labels)
        np.multiply(errors, units, out=into.scores[:, 0])
        np.multiply(np.fmin(second - best, 1e30), units, out=into.scores[:, 1])
        into.scores[:, 2] = weights
        if padding or block.weights is not None:
            labels[weights == 0] = self.count
        into.labels[:] = labels
        if decay is None:
            return
        added = np.bincount(labels, weights, self.count + 1)[:-1]
        counts = added if block.weights is None else np.bincount(labels, None, self.count + 1)[:-1]
        kept = self._tally(decay, added, counts)
        if len(clusters := added.nonzero()[0]):
            places = np.zeros(self.count + 1, np.intp)
            places[clusters] = np.arange(len(clusters))
            places = places.take(labels)
            weights /= self.tallies[clusters, 0].take(places)
            self.tallies[clusters, 0] *= self.absorb(clusters, kept[clusters], places, weights)

    def _tally(self, decay: float, weights: np.ndarray, counts: Any) -> np.ndarray:
        """Take in a batch, and return the share of each new mass that is left from the old."""
        tallies = self.tallies
        kept = tallies[:, 0] * decay
        tallies[:, 0] = kept + weights
        tallies[:, 1] = np.maximum(tallies[:, 1] * decay + counts, 1e-100)
        tallies[:, 2] = np.maximum(tallies[:, 2] * (decay * decay) + counts, 1e-200)
        return np.divide(kept, tallies[:, 0], out=kept, where=weights > 0)

    def blend(self, sums: np.ndarray, counts: np.ndarray | None, decay: float) -> None:
        kept = self._tally(decay, sums[:, -1], 1 if counts is None else counts)
        clusters = sums[:, -1].nonzero()[0]
        centers = sums[clusters, :-1] / self.tallies[clusters, :1]
        if decay:
            centers += kept[clusters, None] * self.centers[clusters]
        self.tallies[clusters, 0] *= self.normalized(centers)
        self.place(clusters, centers)

    def normalized(self, centers: np.ndarray) -> np.ndarray | float:
        """Scale `centers` to length 1 if the metric asks for it, and return their lengths."""
        if not self.metric.is_unit:
            return 1.0
        lengths = np.sqrt(np.vecdot(centers, centers))
        centers /= np.maximum(lengths, 1e-30)[:, None]
        return lengths

    def weigh_moves(
        self,
        rows: Rows,
        record: Record,
        donors: np.ndarray,
        victims: np.ndarray,
        reaches: np.ndarray,
        rng: np.random.Generator,
    ) -> Prospects:
        members, weights = sample_members(record, donors, self.count, rng.random())
        guess, scales = rng.standard_normal((members.shape[1],)), self.scales[donors // self.k]
        gains, halves = np.empty(len(donors)), np.empty((len(donors), 2, rows.d + 2))
        for block, own, sets in rows.gathered(members):
            tiles = block.tiles  # type: ignore[attr-defined]
            best_cuts(tiles, own, weights[sets], scales[sets], guess, gains[sets], halves[sets])
        counts = halves[:, :, -1].sum(axis=1)
        return Prospects(gains, counts, self._redundant(victims, reaches), halves)

    def _redundant(self, victims: np.ndarray, reaches: np.ndarray) -> np.ndarray:
        if victims.shape[1] == 1:
            return np.zeros(victims.shape, bool)
        centers = self.centers[victims]
        centers -= centers[:, :1].copy()
        lengths, reaches = np.vecdot(centers, centers), reaches.astype(centers.dtype)

        def is_near_an_earlier(own: slice) -> np.ndarray:
            earlier = slice(own.stop)
            distances = (-2 * centers[:, own]) @ centers[:, earlier].mT
            distances += lengths[:, own, None] + lengths[:, None, earlier]
            is_close = distances < np.maximum(reaches[:, own, None], reaches[:, None, earlier])
            return np.tril(is_close, own.start - 1).any(axis=2)

        return np.hstack(map_tiles(is_near_an_earlier, victims.shape[1], 128))

    def restart(self, halves: np.ndarray, moves: np.ndarray, record: Record) -> None:
        chosen, clusters = halves[moves[:, 0]], moves[:, 1:].ravel()
        self.tallies[clusters, 0] = (self.tallies[moves[:, 1], :1] * chosen[:, :, -2]).ravel()
        self.tallies[clusters, 1:] = chosen[:, :, -1].reshape(-1, 1)
        centers = chosen[:, :, :-2].reshape(len(clusters), -1)
        self.normalized(centers)
        self.place(clusters, centers)
        labels = np.arange(self.count + 1, dtype=np.int32)
        labels[clusters] = self.count
        record.labels[:] = labels.take(record.labels)
