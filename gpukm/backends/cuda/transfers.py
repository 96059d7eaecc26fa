"""Large uploads, a piece at a time through pinned memory that is used again and again.

Each thread has a buffer and a stream. While one fills its buffer, the others' pieces cross the bus,
and kernels on the caller's stream carry on.
"""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

# Writes rows into an array, from the given one onward. Several threads may call it at once.
Fill = Callable[[np.ndarray, int], Any]

PIECE_BYTES = 2**23  # about a third of a millisecond on the bus, so a copy's overhead is slight
MOST_THREADS = 8  # more would only share the same memory bandwidth


class Uploader:
    def __init__(self, cupy: Any, index: int) -> None:
        self._cuda, self._index = cupy.cuda, index
        self._own = threading.local()
        threads = min(max(os.cpu_count() or 1, 2), MOST_THREADS)
        self._pool = ThreadPoolExecutor(threads, "gpukm-upload")

    def fill(self, array: Any, fill: Fill, after: Any = None) -> None:
        """Returns once `array` is written, which starts no sooner than the event `after`."""
        step = max(1, PIECE_BYTES * len(array) // array.nbytes)
        pieces = [
            self._pool.submit(self._send, array[first : first + step], first, fill, after)
            for first in range(0, len(array), step)
        ]
        try:
            for piece in pieces:
                piece.result()
        finally:  # after an error or an interrupt, nothing may write to the array later
            wait([piece for piece in pieces if not piece.cancel()])

    def _send(self, target: Any, first: int, fill: Fill, after: Any) -> None:
        own = self._own
        if not hasattr(own, "stream"):
            self._cuda.runtime.setDevice(self._index)
            own.stream, own.size = self._cuda.Stream(non_blocking=True), 0
        if own.size < target.nbytes:
            own.pinned = self._cuda.alloc_pinned_memory(target.nbytes)
            own.size = target.nbytes
        host = np.frombuffer(own.pinned, target.dtype, math.prod(target.shape))
        fill(host := host.reshape(target.shape), first)
        if after is not None:
            own.stream.wait_event(after)
        target.set(host, stream=own.stream)
        own.stream.synchronize()
