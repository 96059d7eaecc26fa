"""Writes some of a dataset's rows as new shards, with all their columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukm.backends.arrays import widen_bfloat16
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.shards import piece_rows
from gpukm.io.labels import mirrored_names
from gpukm.io.opening import file_shards, first_table
from gpukm.io.runs import Run
from gpukm.io.writers import array_writer, dialect_like, table_writer


def subset_names(dataset: Dataset, folder: str) -> list[str]:
    """The outputs of `write_subset`: one for each file, in its own format, or .npy for arrays."""
    shards, is_table = file_shards(dataset), first_table(dataset) is not None
    suffixes = [dialect_like(shard).suffix if is_table else ".npy" for shard in shards]
    return mirrored_names(dataset, folder, suffixes)


def write_subset(run: Run, dataset: Dataset, rows: np.ndarray, folder: str) -> None:
    """`rows` are ascending row numbers of the dataset. A file with none of them gets no output."""
    edges = np.cumsum([0, *dataset.sizes])
    cuts, names = rows.searchsorted(edges), subset_names(dataset, folder)
    for index, whole in enumerate(file_shards(dataset)):
        wanted = dataset.shards[index].rows_in_file(
            rows[cuts[index] : cuts[index + 1]] - edges[index]
        )
        if not len(wanted):
            continue
        size = piece_rows(whole.d)
        with run.writing(names[index], is_data=True) as draft:
            if hasattr(whole, "reader"):
                batches = (batch.columns for batch in whole.batches(whole.reader.names, size))
                writer = table_writer(draft, dialect_like(whole))
            else:
                batches = (widen_bfloat16(piece.values) for piece in whole.pieces(size))
                dtype = widen_bfloat16(np.empty(0, whole.dtype)).dtype
                writer = array_writer(draft, dtype, (whole.d,))
            with writer as append:
                for batch, own in _chosen(batches, wanted):
                    append(batch[own] if isinstance(batch, np.ndarray) else batch.take(own))


def _chosen(batches: Iterator[Any], wanted: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    start = 0
    for batch in batches:
        own = wanted[slice(*wanted.searchsorted([start, start + len(batch)]))] - start
        if len(own):
            yield batch, own
        start += len(batch)
