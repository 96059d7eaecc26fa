"""Counts an image's colours on the device, and maps its pixels to a palette there."""

from typing import Any

import numpy as np

from gpukm.backends.cuda.plan import WARP, round_up
from gpukm.backends.cuda.runtime import Runtime
from gpukm.backends.pixels import Diffusion, Mix, bayer_matrix


class CudaPixels:
    def __init__(self, runtime: Runtime, pixels: Any) -> None:
        self._runtime, self._shape = runtime, pixels.shape[:3]
        frames, height, width, channels = pixels.shape
        count = frames * height * width
        bits = (2 * min(count, 256**channels) - 1).bit_length()
        keys, values = runtime.empty(2**bits, np.uint32), runtime.empty(2**bits, np.uint32)
        table = {"keys": keys, "values": values, "bits": bits}
        image = {"pixels": pixels, "channels": channels, **table}
        self._image = {**image, "frames": frames, "height": height, "width": width}

        found = runtime.upload([0, 0], np.int64)
        runtime.spread_over("clear_colors", {}, 2**bits, 256, **table)()
        runtime.spread_over(
            "count_colors", {}, count, 256, **image, count=count, distinct=found[:1]
        )()
        listed = runtime.empty((int(found.get()[0]), 3), np.uint32)
        runtime.spread_over(
            "list_colors", {}, 2**bits, 256, **table, listed_count=found[1:], listed=listed
        )()
        lines = listed.get()
        self.codes, counts, slots = np.ascontiguousarray(lines[lines[:, 0].argsort()].T)
        self.counts = counts.astype(np.int64)
        runtime.spread_over(
            "number_colors", {}, len(slots), 256,
            slots=runtime.upload(slots), count=len(slots), values=values,
        )()  # fmt: skip

    def paint(self, mix: Mix, dtype: np.dtype) -> Any:
        upload, indices = self._runtime.upload, self._runtime.empty(self._shape, dtype)
        self._runtime.spread_over(
            "paint_pixels", {"ENTRY": dtype.name}, indices.size, 256,
            **self._image, first=upload(mix.first, np.int32), second=upload(mix.second, np.int32),
            level=upload(mix.level, np.uint8), thresholds=upload(bayer_matrix()), indices=indices,
        )()  # fmt: skip
        return indices

    def diffuse(self, diffusion: Diffusion, dtype: np.dtype) -> Any:
        runtime, (frames, height, width) = self._runtime, self._shape
        indices = runtime.empty(self._shape, dtype)
        tables = {name: runtime.upload(part) for name, part in diffusion._asdict().items()}
        threads = min(1024, round_up(min(height, width // 2 + 3), WARP))
        runtime.bind(
            "diffuse_errors", {"ENTRY": dtype.name}, frames, threads,
            **self._image, **tables,
            k=len(diffusion.entries), errors=runtime.empty((frames, 4, height + 1, 4), np.int16),
            indices=indices,
        )()  # fmt: skip
        return indices
