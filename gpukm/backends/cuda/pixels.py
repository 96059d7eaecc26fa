"""Images on the device. Every launch serves them all, however many there are."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukm.backends.arrays import as_numpy
from gpukm.backends.cuda.plan import WARP
from gpukm.backends.cuda.runtime import Runtime
from gpukm.backends.pixels import (
    NEIGHBORS,
    Dither,
    Painted,
    Palette,
    PoolRows,
    Pools,
    Space,
    cell_count,
    index_dtype,
)

THREADS = 256
# As in the kernels: keys in a chunk of the sort, lines in a band, and the layout of the tallies.
CHUNK = 4096
BAND = 16
RANKS = 256
TOTALS = 3
POOL_ROWS = 6


class CudaPixels:
    def __init__(
        self,
        runtime: Runtime,
        images: Sequence[Any],
        space: Space | None,
        on_device: Callable[[Any], Any],
    ) -> None:
        shapes = [tuple(image.shape) for image in images]
        if len(images) == 1:
            values = on_device(images[0])
        else:
            values = runtime.upload(np.concatenate([as_numpy(image).ravel() for image in images]))
        self._runtime, self._shapes = runtime, [shape[:3] for shape in shapes]
        frames, heights, widths, channels = np.array(shapes, np.int64).T
        self._pixels, self._areas = frames * heights * widths, heights * widths
        bands = -(-heights // BAND)
        sizes = np.array(
            [
                self._pixels * channels,
                self._pixels,
                -(-self._pixels // CHUNK) + 1,
                frames * bands,
                frames * (bands - 1) * widths,
            ]
        )
        firsts = sizes.cumsum(axis=1) - sizes
        self._firsts = firsts[1].tolist()
        _, self._count, self._chunks, self._bands, self._edges = sizes.sum(axis=1).tolist()
        self._table = runtime.upload(np.vstack([firsts, frames, heights, widths, channels]).T)
        self._images = {"bytes": values, "images": self._table}
        self._space = {"cones": None, "roots": None}
        if space is not None:
            cones = np.append(space.cones, space.matrix)
            self._space = {"cones": runtime.upload(cones), "roots": runtime.upload(space.roots)}

    def _launch(
        self, kernel: str, items: int, per_block: int = THREADS, threads: int = THREADS,
        defines: dict[str, str] | None = None, /, **arguments: Any,
    ) -> None:  # fmt: skip
        """One row of blocks for each image, long enough for the one with the most `items`."""
        grid = (-(-int(items) // per_block), len(self._shapes))
        self._runtime.bind(kernel, defines or {}, grid, threads, **arguments)()

    def _zeros(self, count: int) -> Any:
        words = self._runtime.empty(count, np.int64)
        self._runtime.spread_over(
            "clear_words", {}, count // 8, THREADS, words=words, count=count
        )()
        return words

    def _sorted_keys(self) -> Any:
        empty, images, longest = self._runtime.empty, self._table, self._pixels.max()
        keys, moved = empty(self._count, np.uint32), empty(self._count, np.uint32)
        counts = empty((self._chunks, 256), np.uint32)
        self._launch("color_keys", longest, **self._images, keys=keys)
        for shift in range(0, 32, 8):
            digit = {"keys": keys, "images": images, "shift": shift, "counts": counts}
            self._launch("count_digits", longest, CHUNK, **digit)
            self._launch("scan_digits", 1, images=images, counts=counts)
            self._launch("scatter_digits", longest, CHUNK, WARP, **digit, moved=moved)
            keys, moved = moved, keys
        return keys

    def pool(self, most: int) -> list[Pools]:
        count, longest = len(self._shapes), self._pixels.max()
        most = min(most, int(longest))
        keys = {"keys": self._sorted_keys(), "images": self._table}
        tallies = self._zeros(count * (RANKS + TOTALS + POOL_ROWS * most))
        listed, cuts = (self._runtime.empty((count, most), np.uint32) for _ in range(2))
        sums = {"most": most, "tallies": tallies}
        self._launch("count_forks", longest, **keys, **sums)
        self._launch("list_cuts", longest, **keys, **sums, listed=listed)
        self._launch("order_cuts", most, **sums, listed=listed, cuts=cuts)
        self._launch("sum_pools", longest, **keys, **self._space, **sums, cuts=cuts)
        found = []
        for own in self._runtime.download(tallies).reshape(count, -1):
            cut_count, clear, opaque = own[RANKS : RANKS + TOTALS].tolist()
            rows = own[RANKS + TOTALS :].reshape(POOL_ROWS, most)[:, : cut_count + 1]
            codes, distinct = rows[0].astype(np.uint32), int(own[:RANKS].sum()) + 1
            found.append(Pools(codes, rows[1], rows[2:], distinct, clear, opaque))
        return found

    def seeds(self, rows: PoolRows, k: int) -> Any:
        runtime, empty = self._runtime, self._runtime.empty
        images, length, d = rows.points.shape
        seeds, cells = empty((images * k, d), np.float32), cell_count(k)
        runtime.bind(
            "seed_palettes", {}, images, THREADS,
            **{name: runtime.upload(part) for name, part in rows._asdict().items()},
            length=length, d=d, k=k, most_cells=cells, seeds=seeds,
            prefix=empty((images, length + 1, 5), np.int64),
            costs=empty((images, length), np.int32),
            table=empty((images, cells, 8), np.int32),
        )()  # fmt: skip
        return seeds

    def paint(
        self, palettes: Sequence[Palette], dither: Dither | None, on_host: bool
    ) -> list[Painted]:
        runtime, dtype, count = self._runtime, index_dtype(palettes), len(palettes)
        defines = {"ENTRY": dtype.name}
        sizes = np.array([len(palette.codes) for palette in palettes])
        errors = [palette.usual_error for palette in palettes]
        rows = runtime.upload(np.column_stack([sizes.cumsum() - sizes, sizes, errors]), np.int64)
        codes = runtime.upload(np.concatenate([palette.codes for palette in palettes]))
        table, neighbors = runtime.empty((len(codes), 4), np.int32), None
        runtime.spread_over(
            "describe_entries", defines, len(codes), THREADS,
            codes=codes, count=len(codes), **self._space, table=table,
        )()  # fmt: skip
        entries = {"palettes": rows, "table": table}
        if dither:
            neighbors = runtime.empty((len(codes), NEIGHBORS), np.int32)
            self._launch(
                "find_neighbors", sizes.max(), THREADS, THREADS, defines,
                **entries, neighbors=neighbors,
            )  # fmt: skip

        indices = runtime.empty(self._count, dtype)
        common = {**self._images, **self._space, **entries, "indices": indices}
        if dither and dither.method != "ordered":
            runtime.bind(
                "diffuse_errors", defines, self._bands, THREADS,
                **common, count=count, strength=dither.strength, edges=self._zeros(1 + self._edges),
            )()  # fmt: skip
        else:
            self._launch(
                "paint_pixels", self._pixels.max(), THREADS, THREADS, defines,
                **common, neighbors=neighbors, strength=dither.strength if dither else 0,
            )  # fmt: skip
        totals = self._zeros(count)
        self._launch(
            "measure_errors", self._areas.max(), THREADS, THREADS, defines,
            **self._images, palettes=rows, codes=codes, indices=indices, totals=totals,
        )  # fmt: skip

        indices = runtime.download(indices) if on_host else indices
        return [
            Painted(indices[first : first + size].reshape(shape), total)
            for first, size, shape, total in zip(
                self._firsts,
                self._pixels.tolist(),
                self._shapes,
                runtime.download(totals).view(np.uint64).tolist(),
                strict=True,
            )
        ]
