"""Takes a saved model over a dataset's files, a block at a time, keeping each row's origin."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpukm.datasets.categories import Coded
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.passes import distances_from
from gpukm.datasets.placement import NO_LIMIT, placed_rows
from gpukm.datasets.shards import PIECE_ROWS, CompleteRows, Piece, has_gaps
from gpukm.io.model import Model
from gpukm.io.opening import file_shards

T = TypeVar("T")

NO_CLUSTER = -1
BLOCK_VALUES = 2**23
# A block, the next one, their widened copies, and the arrays with an entry for each row.
BYTES_PER_VALUE = 48
BYTES_PER_ROW = 512


class FileBlock(NamedTuple):
    """Adjacent rows of one file."""

    file: int  # its index among the dataset's shards
    rows: np.ndarray  # their numbers in that file
    ids: Any  # an Arrow array, or None
    is_kept: np.ndarray | None  # None if the dataset drops no rows
    values: np.ndarray  # of the kept rows, in the dataset's type and scale
    first: int  # the dataset's number for the first kept row

    def spread(self, kept: np.ndarray, blank: Any) -> np.ndarray:
        """An entry for every row, given those of the kept rows."""
        if self.is_kept is None:
            return kept
        whole = np.full(len(self.rows), blank, kept.dtype)
        whole[self.is_kept] = kept
        return whole


def block_rows(d: int, memory: int | None = None) -> int:
    """How many rows to work on at a time, within this many bytes."""
    affordable = PIECE_ROWS if memory is None else memory // (BYTES_PER_VALUE * d + BYTES_PER_ROW)
    return max(1, min(BLOCK_VALUES // d, PIECE_ROWS, affordable))


def _joined(pieces: Iterator[Piece], size: int) -> Iterator[Piece]:
    """Text comes in short pieces, and each search for nearest centres has a cost of its own."""

    def join(own: list[Piece]) -> Piece:
        if len(own) == 1:
            return own[0]
        values, ids = zip(*own, strict=True)
        if ids[0] is None:
            return Piece(np.concatenate(values))
        import pyarrow

        return Piece(np.concatenate(values), pyarrow.concat_arrays(ids))

    waiting: list[Piece] = []
    count = 0
    for piece in pieces:
        if waiting and count + len(piece.values) > size:
            yield join(waiting)
            waiting, count = [], 0
        waiting.append(piece)
        count += len(piece.values)
    if waiting:
        yield join(waiting)


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Another thread gets the next item while this one is worked on."""
    with ThreadPoolExecutor(1, "gpukm-reader") as pool:
        upcoming = pool.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, items, None)
            yield item


def file_blocks(dataset: Dataset, size: int) -> Iterator[FileBlock]:
    """Every row of every file, in order, with those that the dataset drops."""
    first, drops = 0, isinstance(dataset.shards[0], CompleteRows)
    for file, shard in enumerate(file_shards(dataset)):
        start = 0
        for values, ids in _joined(shard.pieces(size, with_ids=True), size):
            rows, is_kept = np.arange(start, start + len(values)), None
            if drops:
                is_kept = ~has_gaps(values)
                values = values[is_kept]
            yield FileBlock(file, rows, ids, is_kept, dataset.finish(values), first)
            start, first = start + len(rows), first + len(values)


def as_modelled(values: np.ndarray, dataset: Dataset, model: Model) -> Any:
    """A dataset's rows as `model` compares them: with coordinates in place of categories."""
    if model.mixed is None:
        return values
    texts = {column: list(own.texts) for column, own in dataset.vocabularies.items()}
    return model.mixed.embedded(Coded(values, texts).recoded(model.mixed.categories))


def on_device(
    values: Any, model: Model, device: str, locate: Callable[[int], tuple[str, int]] | None = None
) -> AbstractContextManager[Any]:
    """One block of rows, checked and resident. `locate` names a bad row's file."""
    return placed_rows(values, None, device, model.metric, NO_LIMIT, locate=locate)


class Labelled(NamedTuple):
    block: FileBlock
    labels: np.ndarray  # of all the block's rows; NO_CLUSTER for outliers and dropped rows
    distances: np.ndarray | None  # NaN for dropped rows


def labelled_blocks(
    dataset: Dataset,
    model: Model,
    device: str,
    size: int,
    with_distances: bool,
    known: np.ndarray | None = None,
) -> Iterator[Labelled]:
    """Rows are given their nearest centres, unless a fit's labels are `known`."""
    predictor = model.predictor()
    for block in read_ahead(file_blocks(dataset, size)):

        def locate(row: int, block: FileBlock = block) -> tuple[str, int]:
            kept = block.rows if block.is_kept is None else block.rows[block.is_kept]
            return dataset.shards[block.file].name, int(kept[row])

        labels, distances = np.empty(0, np.int32), np.empty(0)
        if len(block.values):
            with on_device(
                as_modelled(block.values, dataset, model), model, device, locate
            ) as rows:
                if known is not None:
                    labels = known[block.first : block.first + len(block.values)]
                    # An outlier here has no direction, so any centre will do.
                    squared = distances_from(rows, predictor.centers, labels.clip(0))
                    distances = model.metric.distances(squared)
                elif with_distances:
                    labels, distances = predictor.labelled(rows)
                else:
                    labels = rows.backend.to_host(predictor.labels(rows))
        whole = block.spread(distances, np.nan) if with_distances else None
        yield Labelled(block, block.spread(labels, NO_CLUSTER), whole)


def known_blocks(dataset: Dataset, labels: np.ndarray) -> Iterator[Labelled]:
    """A fit's labels as blocks with no values, which saves reading arrays again."""
    first = 0
    for file, (shard, size) in enumerate(zip(dataset.shards, dataset.sizes, strict=True)):
        dropped = shard.dropped if isinstance(shard, CompleteRows) else np.empty(0, np.int64)
        for start in range(0, total := size + len(dropped), PIECE_ROWS):
            rows = np.arange(start, min(start + PIECE_ROWS, total))
            own = dropped[slice(*dropped.searchsorted([start, start + len(rows)]))]
            is_kept = ~np.isin(rows, own) if len(own) else None
            block = FileBlock(file, rows, None, is_kept, np.empty((0, dataset.d)), first)
            kept = labels[first : first + len(rows) - len(own)]
            yield Labelled(block, block.spread(kept, NO_CLUSTER), None)
            first += len(kept)
