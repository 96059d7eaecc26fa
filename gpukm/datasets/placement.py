"""Decides where the rows are worked on: resident, streamed, or on Dask workers."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from gpukm.backends import arrays
from gpukm.backends.metric import EUCLIDEAN, Metric, metric_named
from gpukm.backends.protocol import Backend, Block, Rows
from gpukm.backends.select import choose_backend
from gpukm.datasets.blocks import BlockRows
from gpukm.datasets.checks import as_weights, bad_row_error
from gpukm.datasets.dataset import ArrayShard, Dataset
from gpukm.datasets.streamed import Stream
from gpukm.errors import BadRow

# What a resident fit takes beyond the rows themselves.
WORKING_BYTES, BYTES_PER_ROW = 256 * 10**6, 64
ALWAYS_FITS = 10**6  # asking what is free would cost more than such a call
# A stream's sizes allow for the CPU's widened copies, which a card does not make.
CARD_HEADROOM = 2
UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
LEAST_LIMIT, NO_LIMIT = 10**5, 2**62


def as_bytes(memory_limit: Any) -> int | None:
    """A number of bytes, or a size such as "2GB" or "512 MiB"."""
    if memory_limit is None:
        return None
    size = float(memory_limit) if isinstance(memory_limit, Real) else 0.0
    if match := re.fullmatch(
        r"(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?", str(memory_limit).strip().lower()
    ):
        size = float(match[1]) * (1024 if match[3] else 1000) ** UNITS[match[2]]
    if not LEAST_LIMIT <= size < 2**63:
        raise ValueError(
            f"memory_limit must be a size such as '2GB', of 100 kB or more, not {memory_limit!r}."
        )
    return int(size)


def _stream_limit(
    matrix: Any, backend: Backend, limit: int | None, must_stream: bool
) -> int | None:
    """The memory to stream in, or None if the rows can be resident."""
    if arrays.is_sparse(matrix):
        if must_stream:
            raise ValueError("checkpoint does not work with sparse input.")
        return None
    n, d = matrix.shape
    is_dataset, home = isinstance(matrix, Dataset), arrays.gpu_of(matrix)
    is_in_place = not is_dataset and backend.name == ("cpu" if home is None else f"cuda:{home}")
    needed = n * (BYTES_PER_ROW + (0 if is_in_place else d * matrix.dtype.itemsize))
    if limit is None and not must_stream and needed < ALWAYS_FITS:
        return None
    if limit is None:
        limit = backend.usable_bytes()
        if is_dataset:  # it is loaded on the host first
            limit = min(limit, choose_backend("cpu").backend.usable_bytes())
        limit = max(limit, LEAST_LIMIT)
    return limit if must_stream or needed + min(WORKING_BYTES, limit // 2) > limit else None


@contextmanager
def placed_rows(
    matrix: Any,
    sample_weight: Any,
    device: str,
    metric: str | Metric = EUCLIDEAN,
    memory_limit: Any = None,
    *,
    must_stream: bool = False,
    is_one_pass: bool = False,
    locate: Callable[[int], tuple[str, int]] | None = None,
) -> Iterator[Rows]:
    """A result of `as_matrix` as checked rows, with their device active.

    `must_stream` keeps all state on the host, as checkpoints need. `locate` names a row's file.
    """
    metric = metric_named(metric)
    if not metric.takes_sparse and arrays.is_sparse(matrix):
        raise ValueError(f"metric={metric.name!r} needs dense rows; use 'cosine' on sparse ones.")
    weights, limit = as_weights(sample_weight, matrix.shape[0]), as_bytes(memory_limit)
    backend = choose_backend("cpu" if arrays.is_dask(matrix) else device, matrix).backend
    try:
        with backend.active():
            if arrays.is_dask(matrix):
                from gpukm.datasets.distributed import Workers

                yield BlockRows(Workers(matrix, is_one_pass), backend, device, weights, metric)
            elif room := _stream_limit(matrix, backend, limit, must_stream):
                # On the host a stream's usual blocks are always within reach, so by default its
                # result does not depend on what happens to be free.
                room = limit if backend.name == "cpu" else limit or CARD_HEADROOM * room
                stream = Stream(as_dataset(matrix), backend, room, is_one_pass)
                yield BlockRows(stream, backend, backend.name, weights, metric)
            else:
                values = matrix.load() if isinstance(matrix, Dataset) else matrix
                block = backend.load(values, weights, metric, check=True)
                del values
                yield block
                block.close()
    except BadRow as bad:
        locate = matrix.locate if isinstance(matrix, Dataset) else locate
        raise bad_row_error(*(locate(bad.row) if locate else ("X", bad.row)), bad.values) from None


@contextmanager
def resident_rows(
    matrix: Any, sample_weight: Any, device: str, metric: str | Metric, user: str
) -> Iterator[Block]:
    """As `placed_rows`, for a `user` that needs all the rows in the device's memory at once."""
    if arrays.is_dask(matrix):
        raise TypeError(f"{user} needs its rows in one place; call compute() on the Dask array.")
    with placed_rows(matrix, sample_weight, device, metric, NO_LIMIT) as rows:
        yield rows.whole()


def as_dataset(matrix: Any) -> Dataset:
    if isinstance(matrix, Dataset):
        return matrix
    return Dataset([ArrayShard(arrays.as_numpy(matrix), "X")])
