"""Finds the pairs of rows whose sketches are within reach, a block of cells at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukm.backends.metric import EUCLIDEAN
from gpukm.backends.protocol import Backend, Block
from gpukm.backends.ranges import GroupReaches, PairTiles
from gpukm.curation import cells
from gpukm.curation.corpus import Budget
from gpukm.curation.progress import Progress
from gpukm.curation.sketch import Sketch
from gpukm.datasets.passes import distances_to

Pairs = tuple[np.ndarray, np.ndarray]

FEW_PAIRS = 2**20  # are quicker to compare than to rule out
SEARCH_WORK = 2**25  # the multiply-adds that take as long as setting up a search


class _Side(NamedTuple):
    """Rows in ascending order, each with its cell and its squared distance to that centre."""

    numbers: np.ndarray
    labels: np.ndarray
    offsets: np.ndarray


class OverAllowance(Exception):
    """A search would take more work than it was allowed."""


class Join:
    def __init__(
        self, sketch: Sketch, backend: Backend, budget: Budget, rng: np.random.Generator
    ) -> None:
        self.sketch, self.backend, self.budget, self.rng = sketch, backend, budget, rng
        self.work = 0  # so far, in multiply-adds
        self.allowance = math.inf

    def charge(self, work: int) -> None:
        self.work += work
        if self.work > self.allowance:
            raise OverAllowance

    def pairs(
        self, left: np.ndarray, right: np.ndarray | None, reach: float, most: int, bar: Progress
    ) -> Pairs | None:
        """The pairs between two sets of rows, or within `left`; None if there are over `most`.

        Each pair comes once, with its lower row number first. None may be given for somewhat fewer.
        """
        sets = [np.sort(left)] if right is None else [np.sort(left), np.sort(right)]
        area = len(sets[0]) * len(sets[-1])
        self.charge(SEARCH_WORK)
        if area > 8 * most and self._seems_crowded(sets, reach, most):
            return None
        k = cells.cell_count(len(sets[0]), len(sets[-1]), self.budget.block_bytes // 2)
        grid = self._cells(sets, k, reach) if area > FEW_PAIRS and k > 1 else None
        if grid is not None and grid.visits > 0.4 * k > cells.FEW_CELLS:
            grid = self._cells(sets, cells.FEW_CELLS, reach)  # no pruning, so larger tiles instead
        sides = [self._side(numbers, grid) for numbers in sets]
        if right is None:
            rounds = [(sides[0], sides[0], grid)]
        elif grid is None:
            small, large = sorted(sides, key=lambda side: len(side.numbers))
            rounds = [(large, small, grid)]
        else:  # the first round covers the pairs that share a cell
            margins = np.where(np.eye(len(grid.centers), dtype=bool), -np.inf, grid.margins)
            back = grid._replace(margins=margins)
            rounds = [(sides[0], sides[1], grid), (sides[1], sides[0], back)]
        keys, count, total = [np.empty(0, np.int64)], 0, self.sketch.corpus.total
        for number, (guests, hosts, own) in enumerate(rounds):
            part = bar.part(number / len(rounds), (number + 1) / len(rounds))
            for found in self._visit(guests, hosts, own, reach, 2 * most, part):
                if found is None:
                    return None
                low, high = np.minimum(*found), np.maximum(*found)
                keys.append((low * total + high)[low < high])
                if (count := count + len(keys[-1])) > 2 * most:  # both rows may find the pair
                    return None
        merged = np.concatenate(keys)
        merged.sort()
        return np.divmod(merged[np.diff(merged, prepend=-1) > 0], total)

    def _load(self, numbers: np.ndarray, width: int) -> Block:
        return self.backend.load(self.sketch.take(numbers, width), None, EUCLIDEAN)

    def _drawn(self, numbers: np.ndarray, count: int) -> np.ndarray:
        count = min(count, len(numbers), self._block_rows(self.sketch.width))
        return np.sort(self.rng.choice(numbers, count, replace=False))

    def _block_rows(self, width: int) -> int:
        return max(64, self.budget.block_bytes // (width * self.sketch.dtype.itemsize + 32))

    def _seems_crowded(self, sets: list[np.ndarray], reach: float, most: int) -> bool:
        """Judged on samples, to save a search that would only be given up."""
        samples = [self._drawn(numbers, 4 * math.isqrt(len(numbers))) for numbers in sets]
        share = len(samples[0]) * len(samples[-1]) / (len(sets[0]) * len(sets[-1]))
        allowed = int(most * share) + 16
        if len(sets) == 1:  # each pair is seen twice, and each row finds itself
            allowed = 2 * allowed + len(samples[0])
        width = self.sketch.compared_width
        rows, centers = self._load(samples[0], width), self.sketch.take(samples[-1], width)
        return rows.range_search(centers, reach, allowed, _one_tile(rows.n, len(centers))) is None

    def _cells(self, sets: list[np.ndarray], k: int, reach: float) -> cells.Cells:
        count = cells.sample_rows(min(map(len, sets)), k) // len(sets)
        drawn = (self._drawn(numbers, count) for numbers in sets)
        sample = np.concatenate([self.sketch.take(own, self.sketch.width) for own in drawn])
        return cells.make_cells(self.backend, sample, min(k, len(sample)), reach, self.rng)

    def _side(self, numbers: np.ndarray, grid: cells.Cells | None) -> _Side:
        labels, offsets = np.zeros(len(numbers), np.int32), np.zeros(len(numbers))
        if grid is not None:
            for part in _slices(len(numbers), self._block_rows(self.sketch.width)):
                rows = self._load(numbers[part], self.sketch.width)
                labels[part], offsets[part] = distances_to(rows, grid.centers)
        offsets *= cells.ROUNDING
        return _Side(numbers, labels, offsets)

    def _visit(
        self,
        guests: _Side,
        hosts: _Side,
        grid: cells.Cells | None,
        reach: float,
        most: int,
        bar: Progress,
    ) -> Iterator[Pairs | None]:
        """Gathers the hosts a block of cells at a time, and streams all the guests past each."""
        by_cell = hosts.labels.astype(np.uint16).argsort(stable=True)
        width = self.sketch.compared_width
        blocks = _slices(len(by_cell), self._block_rows(width))
        per_row = 1 if grid is None else math.ceil(2 * grid.visits / len(blocks))
        part_rows = min(self._block_rows(self.sketch.width), self.budget.visits // per_row)
        parts = _slices(len(guests.numbers), max(1, part_rows))
        for number, block in enumerate(blocks):
            members, labels = hosts.numbers[by_cell[block]], hosts.labels[by_cell[block]]
            ascending = np.sort(members)
            centers = self._load(ascending, width).as_centers(ascending.searchsorted(members))
            first, last = int(labels[0]), int(labels[-1])
            edges = labels.searchsorted(np.arange(first, last + 2))
            waiting = parts[::-1]
            while waiting:
                part = waiting.pop()
                tiles = self._tiles(guests, part, grid, first, edges)
                if tiles is None:  # these rows visit far more cells than most do
                    middle = (part.start + part.stop) // 2
                    waiting += [slice(middle, part.stop), slice(part.start, middle)]
                    continue
                self.charge(tiles.area * width)
                rows = self._load(guests.numbers[part], width)
                found = rows.range_search(centers, reach, most + rows.n, tiles)
                yield found and (guests.numbers[part][found[0]], members[found[1]])
                bar.reach((number + part.stop / len(guests.numbers)) / len(blocks))

    def _tiles(
        self,
        guests: _Side,
        part: slice,
        grid: cells.Cells | None,
        first: int,
        edges: np.ndarray,
    ) -> PairTiles | None:
        """For each cell from `first`: the rows that visit it, by its hosts, which `edges` bound."""
        if grid is None:
            return _one_tile(part.stop - part.start, int(edges[-1]))
        own = slice(first, first + len(edges) - 1)
        reaches = GroupReaches(grid.margins[:, own], guests.labels[part], guests.offsets[part])
        rows = self._load(guests.numbers[part], self.sketch.width)
        visits = rows.range_search(grid.centers[own], reaches, self.budget.visits)
        if visits is None:
            return None
        visitors, visited = visits
        starts = np.append(0, np.bincount(visited, minlength=len(edges) - 1).cumsum())
        listed = visitors[visited.astype(np.uint16).argsort(stable=True)]  # a radix sort
        return PairTiles(listed, np.column_stack([starts[:-1], starts[1:], edges[:-1], edges[1:]]))


def _one_tile(rows: int, centers: int) -> PairTiles:
    return PairTiles(np.arange(rows), np.array([[0, rows, 0, centers]]))


def _slices(n: int, largest: int) -> list[slice]:
    count = -(-n // largest)
    return [slice(n * place // count, n * (place + 1) // count) for place in range(count)]
