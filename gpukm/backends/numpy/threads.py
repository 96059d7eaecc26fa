"""Runs tiles on all cores. Tile edges never depend on the thread count, so results do not."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

THREAD_WORK = 2**24  # multiply-adds that outweigh waking a thread


@cache
def blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Cores:
    """Borrows BLAS's threads: while any call is running, BLAS has one and the tiles have the rest.

    Taking BLAS's count makes OMP_NUM_THREADS and `threadpool_limits` apply to gpukm too.
    """

    def __init__(self) -> None:
        self.borrowers = 0
        self.borrowed: list[int] = []
        self.count = 1
        self.start_pool()

    def start_pool(self) -> None:
        self.lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), "gpukm")

    @contextmanager
    def borrow(self) -> Iterator[None]:
        with self.lock:
            if not self.borrowers:
                self.borrowed = [library.num_threads for library in blas_libraries()]
                self.count = min(self.borrowed or [os.cpu_count() or 1])
                for library in blas_libraries():
                    library.set_num_threads(1)
            self.borrowers += 1
        try:
            yield
        finally:
            with self.lock:
                self.borrowers -= 1
                if not self.borrowers:
                    for library, count in zip(blas_libraries(), self.borrowed, strict=True):
                        library.set_num_threads(count)


CORES = _Cores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=CORES.start_pool)  # threads do not survive a fork

_worker = threading.local()


def shared_out(count: int, cost: int) -> int:
    """A tile size that gives every core some of `count` items, if at `cost` each that pays.

    Only for work whose result does not depend on the tiles, such as exact labels.
    """
    return max(-(-count // CORES.count), THREAD_WORK // cost + 1)


def map_problems(
    work: Callable[[slice, slice], Result], problems: int, n: int, largest: int
) -> list[Result]:
    """As `map_tiles` over stacked problems of n rows: `work` gets some problems, and their rows.

    A tile is whole problems, or a part of one.
    """
    if n <= largest:
        return map_tiles(
            lambda own: work(own, slice(own.start * n, own.stop * n)), problems, largest // n
        )
    parts = -(-n // largest)
    parts += parts * problems % 2

    def on_part(tile: slice) -> Result:
        problem, (start, stop) = (
            tile.start // parts,
            (n * at // parts for at in (tile.start, tile.stop)),
        )
        return work(slice(problem, problem + 1), slice(start, stop))

    return map_tiles(on_part, problems * parts, 1)


def even_tiles(n: int, largest: int) -> list[slice]:
    count = -(-n // max(1, largest))
    count += count > 1 and count % 2  # an odd tile out would idle every other core
    tiles = [slice(n * i // count, n * (i + 1) // count) for i in range(count)]
    return [tile for tile in tiles if tile.stop > tile.start]


def map_tiles(work: Callable[[slice], Result], n: int, largest: int) -> list[Result]:
    """Call `work` on even slices of range(n), none longer than `largest`; results are in order."""
    if 0 < n <= largest:
        return [work(slice(0, n))]
    tiles = even_tiles(n, largest)
    if len(tiles) <= 1 or CORES.count == 1 or getattr(_worker, "busy", False):
        return [work(tile) for tile in tiles]

    results: list[Any] = [None] * len(tiles)
    # Only the queue holds `work`, since a helper that never started stays in the pool for a while.
    waiting = deque((place, work, tile) for place, tile in enumerate(tiles))
    error_state: dict[str, Any] = dict(np.geterr())

    def drain() -> None:
        _worker.busy = True
        try:
            with np.errstate(**error_state):
                while True:
                    try:
                        place, job, tile = waiting.popleft()
                    except IndexError:
                        return
                    results[place] = job(tile)
        finally:
            waiting.clear()  # after an error or Ctrl-C, the others stop at their next tile
            _worker.busy = False

    helpers = [CORES.pool.submit(drain) for _ in range(min(CORES.count, len(tiles)) - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
