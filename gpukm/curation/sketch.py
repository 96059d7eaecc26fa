"""A short stand-in for each row. Rows that match have sketches within a known Euclidean reach."""

import math
import tempfile
from functools import partial

import numpy as np

from gpukm.backends.numpy.threads import map_tiles
from gpukm.curation.axes import Axes, choose_axes, sample_rows
from gpukm.curation.corpus import Budget, Corpus
from gpukm.curation.criterion import Criterion, in_safe_range
from gpukm.curation.progress import Progress

# Rounding may widen the search by this share of its radius before a finer sketch is made.
TOLERANCE = 1 / 16
SAFE_SQUARES = 2.0**-60, 2.0**60  # squared lengths that float32 handles with no loss
TILE_VALUES = 2**18


class Sketch:
    """Rows as the metric sees them, on a few axes if that pays. Making it checks every value."""

    def __init__(
        self,
        corpus: Corpus,
        criterion: Criterion,
        budget: Budget,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.corpus, self.is_unit = corpus, criterion.metric.is_unit
        self.can_match = np.ones(corpus.total, bool)  # false for rows of norm zero
        self._axes: Axes | None = None
        self._origin: np.ndarray | None = None
        radius, longest = criterion.radius(corpus.d), 1.0
        if count := min(sample_rows(corpus.total, corpus.d), 2 * budget.piece_values // corpus.d):
            sample = self._as_seen(corpus.sample(count, rng))
            self._axes = choose_axes(sample, radius)
            if self._axes is not None and not self.is_unit:
                self._origin = sample.mean(axis=0).astype(corpus.dtype)
                longest = 4 * float(np.linalg.norm(sample - self._origin, axis=1).max())
        is_narrow = self._error(np.float32, longest) <= TOLERANCE * radius and longest < 2.0**28
        self._fill(np.dtype(np.float32 if is_narrow else np.float64), budget, progress)
        if not self.is_unit and not self.error <= 2 * TOLERANCE * radius:
            self.close()  # a radius of 0, or a far outlier: only the rows themselves will do
            self._axes = self._origin = None
            self._fill(corpus.dtype, budget, progress)

    def reach(self, criterion: Criterion) -> float:
        """The sketches of rows that match are within this squared distance."""
        return (criterion.radius(self.corpus.d) * (1 + 2.0**-16) + 2 * self.error) ** 2

    def take(self, numbers: np.ndarray, width: int) -> np.ndarray:
        """The first columns of these rows' sketches. The numbers must ascend."""
        return self._store.take(numbers, width)

    def close(self) -> None:
        self._store.close()

    def _as_seen(self, rows: np.ndarray) -> np.ndarray:
        if not self.is_unit:
            return rows.astype(np.float64, copy=False)
        rows = in_safe_range(rows)
        rows /= np.sqrt(np.vecdot(rows, rows)).clip(1e-300)[:, None]
        return rows

    def _error(self, dtype: type | np.dtype, longest: float) -> float:
        """The farthest that rounding can move the sketch of a row of this length."""
        if self._axes is None and not self.is_unit:
            return 0.0
        columns = 0 if self._axes is None else self._axes.columns.shape[1]
        limits = np.finfo(dtype)
        roundings = (math.sqrt(columns) + 2) * (self.corpus.d + 8)
        return roundings * (0.6 * float(limits.eps) * longest + math.sqrt(limits.tiny))

    def _fill(self, dtype: np.dtype, budget: Budget, progress: Progress) -> None:
        corpus, longest = self.corpus, 0.0
        self.dtype = corpus.dtype if self._axes is None and not self.is_unit else dtype
        self.width = corpus.d if self._axes is None else self._axes.columns.shape[1]
        self.compared_width = corpus.d if self._axes is None else self._axes.compared
        self._store = _Store(corpus.total, self.width, self.dtype, budget)
        axes = None if self._axes is None else self._axes.columns.astype(self.dtype)
        progress.begin("reading")
        for first, rows in corpus.pieces(budget.piece_values):
            out = np.empty((len(rows), self.width), self.dtype)
            work = partial(self._sketch_tile, first, rows, axes, out)
            longest = max(longest, *map_tiles(work, len(rows), max(64, TILE_VALUES // corpus.d)))
            self._store.write(first, out)
            progress.reach((first + len(rows)) / corpus.total)
        self.error = self._error(self.dtype, longest)

    def _sketch_tile(
        self, first: int, rows: np.ndarray, axes: np.ndarray | None, out: np.ndarray, tile: slice
    ) -> float:
        """Returns the length of the longest vector that was projected."""
        rows, numbers = rows[tile], range(first + tile.start, first + tile.stop)
        values = rows
        if self._origin is not None:
            values = np.subtract(rows, self._origin, dtype=np.result_type(self._origin, self.dtype))
        values = values.astype(self.dtype, order="C", copy=False)
        squares = np.vecdot(values, values)
        if not SAFE_SQUARES[0] < squares.min() <= squares.max() < SAFE_SQUARES[1]:
            self.corpus.check(rows, numbers)
            if self.is_unit:
                values = in_safe_range(rows.astype(np.float64)).astype(self.dtype)
                squares = np.vecdot(values, values)
                self.can_match[numbers.start : numbers.stop] = squares > 0
                squares[squares == 0] = 1
        if axes is not None:
            values = values @ axes
        if self.is_unit:
            np.divide(values, np.sqrt(squares)[:, None], out=out[tile])
            return 1.0
        out[tile] = values
        return math.sqrt(squares.max())


class _Store:
    """Rows in memory or, if they are too many, in a temporary file that vanishes when closed."""

    def __init__(self, n: int, width: int, dtype: np.dtype, budget: Budget) -> None:
        self.n, self.width, self.dtype = n, width, dtype
        self.row_bytes = width * dtype.itemsize
        is_small = n * self.row_bytes <= budget.sketch_bytes
        self.values = np.empty((n if is_small else 0, width), dtype)
        self.file = None if is_small else tempfile.TemporaryFile()  # noqa: SIM115
        self.window = max(1, budget.piece_values // width)

    def write(self, first: int, rows: np.ndarray) -> None:
        """Rows must come in order."""
        if self.file is None:
            self.values[first : first + len(rows)] = rows
            return
        try:
            self.file.write(rows.data)
            self.file.flush()
        except OSError as error:
            raise OSError(
                f"cannot write {self.n * self.row_bytes / 1e6:,.0f} MB of temporary data in "
                f"{tempfile.gettempdir()} ({error.strerror}); set TMPDIR to a folder with room."
            ) from error

    def take(self, numbers: np.ndarray, width: int) -> np.ndarray:
        if self.file is None:
            return _taken(self.values, numbers, width)
        out, place = np.empty((len(numbers), width), self.dtype), 0
        while place < len(numbers):  # a window at a time, since mapped pages count as memory
            first = int(numbers[place])
            stop = int(numbers.searchsorted(first + self.window))
            shape = int(numbers[stop - 1]) + 1 - first, self.width
            window = np.memmap(self.file, self.dtype, "r", first * self.row_bytes, shape)
            out[place:stop] = _taken(window, numbers[place:stop] - first, width)
            place = stop
        return out

    def close(self) -> None:
        if self.file is not None:
            self.file.close()


def _taken(rows: np.ndarray, numbers: np.ndarray, width: int) -> np.ndarray:
    first, last = numbers[0], numbers[-1]
    is_run = last - first == len(numbers) - 1
    return np.ascontiguousarray(rows[slice(first, last + 1) if is_run else numbers, :width])
