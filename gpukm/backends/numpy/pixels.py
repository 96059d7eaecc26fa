"""Images on the CPU. The work is done once for each distinct colour, where it can be."""

from collections.abc import Callable, Sequence

import numpy as np

from gpukm.backends.numpy.color_pools import (
    Counted,
    count_sorted,
    merge_counts,
    pool_colors,
    sort_with_order,
)
from gpukm.backends.numpy.color_seeds import seed_palettes
from gpukm.backends.numpy.diffusion import Diffused, diffuse
from gpukm.backends.numpy.entries import Entries, ordered_mix
from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.pixels import (
    OPAQUE,
    Dither,
    Painted,
    Palette,
    PoolRows,
    Pools,
    Space,
    bayer_matrix,
    index_dtype,
    squared_error,
    to_codes,
    to_points,
)

SORTED_PIXELS = 2**21
TILE_PIXELS = 2**17
# Up to this many pixels, keeping the sort's order is quicker than paging in a table of all colours.
NUMBERED_PIXELS = 2**19


class NumpyPixels:
    def __init__(self, images: Sequence[np.ndarray], space: Space | None) -> None:
        self._images, self._space = [_Image(frames, space) for frames in images], space

    def pool(self, most: int) -> list[Pools]:
        return [pool_colors(image.colors, image.points, most) for image in self._images]

    def seeds(self, rows: PoolRows, k: int) -> np.ndarray:
        return seed_palettes(rows, k)

    def paint(
        self, palettes: Sequence[Palette], dither: Dither | None, on_host: bool
    ) -> list[Painted]:
        dtype = index_dtype(palettes)
        results: dict[int, Painted] = {}
        waiting: dict[int, Diffused] = {}
        for i, (image, palette) in enumerate(zip(self._images, palettes, strict=True)):
            entries, codes = Entries(palette, self._space), image.colors.codes
            fixed = entries.equal_to(codes)
            if codes[0] == 0 and fixed[0] < 0:
                fixed[0] = entries.nearest(codes[:1], image.points[:, :1])[0]
            is_dithered = dither is not None and (fixed < 0).any()
            if dither and is_dithered and dither.method != "ordered":
                numbers = image.spread(np.arange(len(codes), dtype=np.int32))
                waiting[i] = Diffused(numbers, codes, image.points, fixed, entries)
                continue
            labels = np.where(fixed < 0, entries.nearest(codes, image.points), fixed)
            if dither and is_dithered:
                mix = ordered_mix(codes, image.points, labels, entries, dither.strength)
                results[i] = image.measured(image.mixed(labels, *mix, dtype), palette)
            else:
                errors = squared_error(codes, palette.codes[labels]).view(np.uint64)
                total = errors @ image.colors.counts.view(np.uint64)
                results[i] = Painted(image.spread(labels.astype(dtype)), int(total))
        if dither and waiting:
            diffused = diffuse(list(waiting.values()), dither.strength)
            for i, indices in zip(waiting, diffused, strict=True):
                image = self._images[i]
                results[i] = image.measured(image.held_still(indices.astype(dtype)), palettes[i])
        return [results[i] for i in range(len(palettes))]


class _Image:
    def __init__(self, frames: np.ndarray, space: Space | None) -> None:
        self._shape = frames.shape[:3]
        self._lines = frames.reshape(-1, *frames.shape[2:])
        self._numbers = None
        if np.prod(self._shape) <= NUMBERED_PIXELS:
            codes, order = sort_with_order(self._codes_of(slice(None)))
            self.colors = count_sorted(codes)
            self._numbers = np.empty(self._lines.shape[:2], np.intp)
            self._numbers.ravel()[order] = np.arange(len(self.colors.codes)).repeat(self.colors[1])
        else:
            self.colors = self._count_in_pieces()
        codes = self.colors.codes
        parts = map_tiles(lambda tile: to_points(codes[tile], space), len(codes), 2**16)
        self.points = np.hstack(parts)

    def _codes_of(self, lines: slice) -> np.ndarray:
        return to_codes(self._lines[lines].reshape(-1, self._lines.shape[2]))

    def _count_in_pieces(self) -> Counted:
        lines, width = self._lines.shape[:2]
        step = max(1, 16 * SORTED_PIXELS // width)  # bounds the counts that wait to be merged
        parts: list[Counted] = []
        for start in range(0, lines, step):

            def count(tile: slice, start: int = start) -> Counted:
                codes = self._codes_of(slice(start + tile.start, start + tile.stop))
                codes.sort()
                return count_sorted(codes)

            parts += map_tiles(count, min(step, lines - start), SORTED_PIXELS // width)
            parts = [merge_counts(parts)]
        return parts[0]

    def _lookup(self, values: np.ndarray) -> Callable[[slice], np.ndarray]:
        """A function from lines of the image to the value of each pixel's colour."""
        if (numbers := self._numbers) is not None:
            return lambda lines: values.take(numbers[lines])
        known = self.colors.codes
        translucent = int(known.searchsorted(np.uint32(OPAQUE)))
        table = np.empty(2**24, values.dtype)
        table[known[translucent:] & 0xFFFFFF] = values[translucent:]

        def look_up(lines: slice) -> np.ndarray:
            codes = self._codes_of(lines)
            found = table.take(codes & 0xFFFFFF)
            if translucent:
                others = np.flatnonzero(codes < OPAQUE)
                found[others] = values[known[:translucent].searchsorted(codes[others])]
            return found.reshape(-1, self._shape[2])

        return look_up

    def _filled(self, make: Callable[[slice], np.ndarray], dtype: np.dtype) -> np.ndarray:
        result = np.empty(self._lines.shape[:2], dtype)

        def fill(lines: slice) -> None:
            result[lines] = make(lines)

        map_tiles(fill, len(result), TILE_PIXELS // self._shape[2])
        return result.reshape(self._shape)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From a value for each distinct colour to one for each pixel."""
        return self._filled(self._lookup(values), values.dtype)

    def mixed(
        self, first: np.ndarray, second: np.ndarray, level: np.ndarray, dtype: np.dtype
    ) -> np.ndarray:
        _, height, width = self._shape
        look_up = self._lookup(np.arange(len(first), dtype=np.int32))
        thresholds = bayer_matrix()[:, np.arange(width) % 8]

        def mix(lines: slice) -> np.ndarray:
            found, rows = look_up(lines), np.arange(lines.start, lines.stop) % height % 8
            return np.where(thresholds[rows] < level[found], second[found], first[found])

        return self._filled(mix, dtype)

    def held_still(self, indices: np.ndarray) -> np.ndarray:
        frames, height, width = self._shape
        for frame in range(1, frames):
            lines = slice((frame - 1) * height, (frame + 1) * height)
            before, now = self._codes_of(lines).reshape(2, height, width)
            np.copyto(indices[frame], indices[frame - 1], where=now == before)
        return indices

    def measured(self, indices: np.ndarray, palette: Palette) -> Painted:
        by_line = indices.reshape(self._lines.shape[:2])

        def measure(lines: slice) -> int:
            shown = palette.codes.take(by_line[lines].ravel())
            return int(squared_error(self._codes_of(lines), shown).sum())

        totals = map_tiles(measure, len(by_line), TILE_PIXELS // self._shape[2])
        return Painted(indices, sum(totals))
