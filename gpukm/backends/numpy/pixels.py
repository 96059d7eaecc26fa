"""Counts an image's colours, and maps its pixels to a palette."""

from collections.abc import Callable

import numpy as np

from gpukm.backends.numpy.threads import map_tiles
from gpukm.backends.pixels import (
    OPAQUE,
    Diffusion,
    Mix,
    bayer_matrix,
    merge_counts,
    run_starts,
    to_codes,
)

SORTED_PIXELS, PAINTED_PIXELS = 2**21, 2**17
# Up to this many pixels, a binary search is quicker than paging in a table of every colour.
SEARCHED_PIXELS = 2**14


class NumpyPixels:
    def __init__(self, frames: np.ndarray) -> None:
        self._shape = frames.shape[:3]
        self._lines = frames.reshape(-1, *frames.shape[2:])
        lines, width = self._lines.shape[:2]

        def count(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            def count_tile(tile: slice) -> tuple[np.ndarray, np.ndarray]:
                codes = self._codes_of(slice(start + tile.start, start + tile.stop))
                codes.sort()
                starts = run_starts(codes)
                return codes[starts], np.diff(starts, append=len(codes))

            return merge_counts(map_tiles(count_tile, stop - start, SORTED_PIXELS // width))

        step = max(1, 16 * SORTED_PIXELS // width)  # bounds the counts that wait to be merged
        self.codes, self.counts = count(0, min(step, lines))
        for start in range(step, lines, step):
            more = count(start, min(start + step, lines))
            self.codes, self.counts = merge_counts([(self.codes, self.counts), more])

    def _codes_of(self, lines: slice) -> np.ndarray:
        return to_codes(self._lines[lines].reshape(-1, self._lines.shape[2]))

    def _lookup(self, values: np.ndarray) -> Callable[[slice], np.ndarray]:
        """A function from lines of the image to each pixel's entry in `values`."""
        width = self._shape[2]
        if np.prod(self._shape) <= SEARCHED_PIXELS:
            return lambda lines: values[self.codes.searchsorted(self._codes_of(lines))].reshape(
                -1, width
            )
        translucent = int(self.codes.searchsorted(np.uint32(OPAQUE)))
        table = np.empty(2**24, values.dtype)
        table[self.codes[translucent:] & 0xFFFFFF] = values[translucent:]

        def look_up(lines: slice) -> np.ndarray:
            codes = self._codes_of(lines)
            found = table.take(codes & 0xFFFFFF)
            if translucent:
                others = np.flatnonzero(codes < OPAQUE)
                found[others] = values[self.codes[:translucent].searchsorted(codes[others])]
            return found.reshape(-1, width)

        return look_up

    def paint(self, mix: Mix, dtype: np.dtype) -> np.ndarray:
        _, height, width = self._shape
        result = np.empty(self._lines.shape[:2], dtype)
        is_mixed = mix.level.any()
        look_up = self._lookup(
            np.arange(len(self.codes), dtype=np.int32) if is_mixed else mix.first.astype(dtype)
        )
        thresholds = bayer_matrix()[:, np.arange(width) % 8]

        def paint_lines(lines: slice) -> None:
            found = look_up(lines)
            if is_mixed:
                is_second = (
                    thresholds[np.arange(lines.start, lines.stop) % height % 8] < mix.level[found]
                )
                found = np.where(is_second, mix.second[found], mix.first[found])
            result[lines] = found

        map_tiles(paint_lines, len(result), PAINTED_PIXELS // width)
        return result.reshape(self._shape)

    def diffuse(self, diffusion: Diffusion, dtype: np.dtype) -> np.ndarray:
        frames, height, width = self._shape
        look_up = self._lookup(np.arange(len(self.codes), dtype=np.int32))
        colors = np.empty((frames * height, width), np.int32)
        map_tiles(
            lambda lines: np.copyto(colors[lines], look_up(lines)),
            len(colors),
            PAINTED_PIXELS // width,
        )
        by_pixel = np.ascontiguousarray(colors.reshape(frames, -1).T)
        _diffuse_in_place(by_pixel, height, width, self.codes >= OPAQUE, diffusion)
        return by_pixel.T.astype(dtype, order="C").reshape(self._shape)


def _diffuse_in_place(
    colors: np.ndarray, height: int, width: int, is_opaque: np.ndarray, diffusion: Diffusion
) -> None:
    """Turn colour numbers of shape (pixels, frames) into entries.

    Pixel (y, x) needs only pixels with a smaller x + 2y, so each such diagonal is one array step.
    float32 holds every sum here exactly.
    """
    frames = colors.shape[1]
    entries, reach = (
        diffusion.entries.astype(np.float32),
        diffusion.reach.astype(np.float32)[:, None],
    )
    barred = np.where(diffusion.is_opaque, 0, 2.0**26 * diffusion.is_opaque.any())
    matrix = np.vstack([-2 * entries.T, np.square(entries).sum(axis=1), barred]).astype(np.float32)
    points = np.column_stack([diffusion.points, np.ones(len(is_opaque)), is_opaque]).astype(
        np.float32
    )
    errors = np.zeros(
        (4, height + 1, frames, 4), np.float32
    )  # the last four diagonals, by line + 1
    stride = max(width - 2, 1)
    for step in range(width + 2 * (height - 1)):
        top, bottom = max(0, (step - width + 2) // 2), min(height - 1, step // 2) + 1
        now, last, earlier, earliest = (errors[(step - back) % 4] for back in range(4))
        now[max(top - 1, 0) : bottom + 2] = 0
        if top >= bottom:
            continue
        first = top * (width - 2) + step
        diagonal = colors[first : first + (bottom - top) * stride : stride][: bottom - top]
        numbers = diagonal.ravel()
        above = slice(top, bottom)
        carried = (
            7 * last[top + 1 : bottom + 1] + 3 * last[above] + 5 * earlier[above] + earliest[above]
        )
        values = points.take(numbers, axis=0)
        values[:, :4] += np.rint(carried.reshape(-1, 4) / 16)
        chosen = (values @ matrix).argmin(axis=1)
        limit, exact = reach.take(chosen, axis=0), diffusion.exact.take(numbers)
        limit[exact >= 0] = 0
        error = np.maximum(np.minimum(values[:, :4] - entries.take(chosen, axis=0), limit), -limit)
        now[top + 1 : bottom + 1] = error.reshape(-1, frames, 4)
        diagonal[:] = np.where(exact >= 0, exact, chosen).reshape(-1, frames)
