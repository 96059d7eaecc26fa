"""Points of up to three columns, sorted into a grid whose cells hold only mutual neighbours.

A strip is a line of cells along the last axis. Points are sorted by strip and then along it, so
those that may be near a given point make one range in each nearby strip.
"""

import itertools
from collections.abc import Iterator
from copy import copy
from typing import Self

import numpy as np

Pairs = tuple[np.ndarray, np.ndarray]

MOST_COLUMNS = 3
STEPS_PER_CELL = 16  # how finely a strip is sorted
# An axis with more cells than this has its gaps closed, so that keys fit in 64 bits.
MOST_CELLS = 2**27
MARGIN = 1e-6  # in cells, for the rounding of positions
CACHED_PAIRS = 2**16
TABLE_STRIPS = 2**20
# The most by which rounding can change the chord between two points on the unit sphere.
CHORD_ERROR = 2e-15


class Space:
    """Points as lines of coordinates, and which of them are neighbours."""

    error = 0.0  # how far the test in `within` may be from the distance between the coordinates

    def __init__(self, lines: np.ndarray, reach: float, power: int) -> None:
        """`reach` is the largest distance between neighbours, to the `power`."""
        self.lines, self.reach, self.power = lines, reach, power
        self.radius = min(max(reach ** (1 / power), 1e-300), 1e150)

    def taken(self, index: np.ndarray) -> Self:
        other = copy(self)
        other.lines = self.lines.take(index, axis=1)
        return other

    def raised(self, gaps: np.ndarray) -> np.ndarray:
        return np.square(gaps, out=gaps) if self.power == 2 else np.abs(gaps, out=gaps)

    def distances(self, first: np.ndarray, other: Self, second: np.ndarray) -> np.ndarray:
        total = None
        for own, theirs in zip(self.lines, other.lines, strict=True):
            gaps = own.take(first)
            gaps -= theirs.take(second)
            self.raised(gaps)
            total = gaps if total is None else np.add(total, gaps, out=total)
        assert total is not None
        return total

    def within(self, first: np.ndarray, other: Self, second: np.ndarray) -> np.ndarray:
        return self.distances(first, other, second) <= self.reach


class Sphere(Space):
    """Latitudes and longitudes in radians, as unit vectors. The haversine decides close calls."""

    error = CHORD_ERROR

    def __init__(self, angles: np.ndarray, eps: float) -> None:
        latitudes, longitudes = self.angles = angles
        radii = np.cos(latitudes)
        lines = np.array(
            [radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)]
        )
        super().__init__(lines, 4 * np.sin(eps / 2) ** 2 if eps < np.pi else 16.0, 2)

    def taken(self, index: np.ndarray) -> Self:
        other = super().taken(index)
        other.angles = self.angles.take(index, axis=1)
        return other

    def within(self, first: np.ndarray, other: Self, second: np.ndarray) -> np.ndarray:
        squares = self.distances(first, other, second)
        found = squares <= (self.radius + self.error) ** 2
        close = np.flatnonzero(found & (squares >= (self.radius - self.error) ** 2))
        own, theirs = self.angles[:, first[close]], other.angles[:, second[close]]
        north, east = np.sin(0.5 * (own - theirs))
        haversines = north * north + np.cos(own[0]) * np.cos(theirs[0]) * east * east
        found[close] = haversines <= self.reach / 4
        return found


def _positions(line: np.ndarray, side: float, widest_gap: int) -> np.ndarray:
    """In cells, starting `widest_gap` from zero."""
    low = line.min()
    if line.max() - low <= MOST_CELLS * side:
        return (line - low) / side + widest_gap
    order = line.argsort()
    ordered = line[order]
    firsts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > widest_gap * side)
    sizes = np.diff(firsts, append=len(line))
    offsets = (ordered - ordered[firsts].repeat(sizes)) / side
    extents = offsets[firsts + sizes - 1] + widest_gap
    positions = np.empty(len(line))
    positions[order] = offsets + (np.cumsum(extents) - extents + widest_gap).repeat(sizes)
    return positions


def run_starts(keys: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))


def expanded(lows: np.ndarray, highs: np.ndarray) -> Iterator[Pairs]:
    """Each range's number beside each index in it, in pieces that stay in cache."""
    sizes = highs - lows
    ends = np.cumsum(sizes)
    if not len(ends) or not ends[-1]:
        return
    shifts = highs - ends
    edges = np.unique(ends.searchsorted(np.arange(0, ends[-1], CACHED_PAIRS), "right")).tolist()
    for start, stop in itertools.pairwise([*edges, len(ends)]):
        owners = np.arange(start, stop).repeat(sizes[start:stop])
        yield owners, np.arange(ends[stop - 1] - len(owners), ends[stop - 1]) + shifts.take(owners)


class Grid:
    """`order` gives each sorted point's original index. All other indices are of sorted points."""

    def __init__(self, space: Space) -> None:
        d, power = len(space.lines), space.power
        side = (space.radius - space.error) * (1 - 4 * MARGIN) / d ** (1 / power)
        # In cells: no neighbour is farther than `outer`, and any point within `inner` is one.
        self.outer = (space.radius + space.error) / side + 4 * MARGIN
        self.inner = (space.radius - space.error) / side - 4 * MARGIN
        span = int(self.outer) + 1
        *across, along = (_positions(line, side, span + 1) for line in space.lines)
        strips, strides = np.zeros(len(along), np.int64), np.zeros(0, np.int64)
        for line in across:
            width = int(line.max()) + span + 1
            strips, strides = strips * width + line.astype(np.int64), np.append(strides * width, 1)
        steps = (along * STEPS_PER_CELL).astype(np.int64)
        self.length = (int(along.max()) + span + 2) * STEPS_PER_CELL
        if (int(strips.max()) + 1) * self.length < 2**63:
            self.order = (strips * self.length + steps).argsort()
        else:
            self.order = np.lexsort((steps, strips))

        strips = strips.take(self.order)
        firsts = run_starts(strips)
        self.ranks = np.arange(len(firsts)).repeat(np.diff(firsts, append=len(strips)))
        self.keys = self.ranks * self.length + steps.take(self.order)
        self.along, self.space = along.take(self.order), space.taken(self.order)
        self.fractions = [(line - np.floor(line)).take(self.order) for line in across]
        self._strips, self._strides = strips[firsts], strides
        self._bases = None
        if strips[-1] < TABLE_STRIPS:  # a table is quicker than a search
            self._bases = np.full(strips[-1] + 2, -1)
            self._bases[self._strips] = np.arange(len(firsts)) * self.length
        offsets = itertools.product(range(-span, span + 1), repeat=d - 1)
        self.offsets = sorted(  # to the strips that may hold neighbours, nearest first
            (own for own in offsets if self.cells_along(own) >= 0),
            key=lambda own: sum(step * step for step in own),
        )

    def _rest(self, radius: float, used: np.ndarray | float) -> np.ndarray:
        """How far along a strip `radius` goes, once `used` of its power went across."""
        rest = radius**self.space.power - used
        return np.sqrt(rest) if self.space.power == 2 else np.asarray(rest)

    def cells_along(self, offset: tuple[int, ...]) -> int:
        """How many cells along that strip a neighbour may be, or -1 if it has none."""
        used = sum(max(abs(step) - 1, 0) ** self.space.power for step in offset)
        return int(self._rest(self.outer, used)) + 1 if used < self.outer**self.space.power else -1

    def bases(self, ranks: np.ndarray, offset: tuple[int, ...]) -> np.ndarray:
        """The first key of the strip at `offset` from each of these, which rise, or -1."""
        shift = self._strides @ np.array(offset, np.int64)
        if self._bases is not None:
            return self._bases.take(self._strips.take(ranks) + shift, mode="clip")
        wanted = self._strips[ranks[0] : ranks[-1] + 1] + shift
        found = self._strips.searchsorted(wanted)
        table = np.where(self._strips.take(found, mode="clip") == wanted, found * self.length, -1)
        return table.take(ranks - ranks[0])

    def ranges(
        self, points: np.ndarray, offset: tuple[int, ...], keys: np.ndarray, is_sure: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ranges of `keys`, in the strip at `offset`, that hold all the neighbours of `points`.

        With `is_sure`, they hold only neighbours. First come the indices into `points`, which
        must rise, of those that have a range.
        """
        bases, used = self.bases(self.ranks.take(points), offset), np.zeros(len(points))
        for step, line in zip(offset, self.fractions, strict=True):
            if step or is_sure:
                gaps = np.abs(line.take(points) - (step + 0.5))
                gaps += 0.5 if is_sure else -0.5
                used += self.space.raised(gaps)
        radius = self.inner if is_sure else self.outer
        kept = np.flatnonzero((used < radius**self.space.power) & (bases >= 0))
        bases, along = bases.take(kept), self.along.take(points.take(kept))
        rest = self._rest(radius, used.take(kept))
        lows = keys.searchsorted(((along - rest) * STEPS_PER_CELL).astype(int) + bases + is_sure)
        lasts = ((along + rest) * STEPS_PER_CELL).astype(int) + bases - is_sure
        filled = np.flatnonzero(keys.take(lows, mode="clip") <= lasts)
        return kept.take(filled), lows.take(filled), keys.searchsorted(lasts.take(filled), "right")
