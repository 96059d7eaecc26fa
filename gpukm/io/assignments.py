"""Writes each row's ID, cluster and distance, in the format of the table that it came from."""

import csv
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.datasets.categories import Coded
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.passes import distances_from
from gpukm.datasets.placement import NO_LIMIT, placed_rows
from gpukm.io.delimited import DelimitedShard
from gpukm.io.model import Model
from gpukm.io.optional import require
from gpukm.io.tables import TableShard

# What a spreadsheet would run, not show.
FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.,]+$)")
Columns = tuple[Any, np.ndarray, np.ndarray]


def labels_name(dataset: Dataset) -> str:
    first = dataset.shards[0]
    return f"labels{first.path.suffix.lower() if isinstance(first, TableShard) else '.npy'}"


def _assigned(
    dataset: Dataset, model: Model, device: str, labels: np.ndarray | None
) -> Iterator[Columns]:
    predictor, metric, mixed = model.predictor(), model.metric, model.mixed
    first, shard_first, current = 0, 0, None
    for shard, (values, ids) in dataset.pieces():
        shard_first, current = shard_first if shard is current else first, shard
        own = slice(first, first + len(values))

        def locate(
            row: int, name: str = shard.name, start: int = first - shard_first
        ) -> tuple[str, int]:
            return name, start + row

        if mixed:
            texts = {place: vocabulary.texts for place, vocabulary in dataset.vocabularies.items()}
            values = mixed.embedded(Coded(values, texts).recoded(mixed.categories))
        with placed_rows(values, None, device, metric, NO_LIMIT, locate=locate) as rows:
            if labels is None:
                found, distances = predictor.labelled(rows)
            else:
                found = labels[own]  # an outlier here has no direction, so any centre will do
                distances = metric.distances(distances_from(rows, predictor.centers, found.clip(0)))
        yield np.arange(own.start, own.stop) if ids is None else ids, found, distances
        first = own.stop


def write_assignments(
    draft: Path, dataset: Dataset, model: Model, device: str, labels: np.ndarray | None = None
) -> int:
    """Rows are labelled unless `labels` is given. Returns how many there were."""
    first = dataset.shards[0]
    assert isinstance(first, TableShard)
    id_name = first.id_column or "row"
    names = [
        f"{id_name}_id" if id_name in ("cluster", "distance") else id_name,
        "cluster",
        "distance",
    ]
    pieces = _assigned(dataset, model, device, labels)
    if isinstance(first, DelimitedShard):
        return _write_delimited(draft, names, pieces, first)
    pyarrow, writer, count = require("pyarrow"), None, 0
    with ExitStack() as stack:
        for columns in pieces:
            table = pyarrow.table(list(columns), names)
            writer = writer or stack.enter_context(
                require("pyarrow.parquet").ParquetWriter(draft, table.schema)
            )
            writer.write_table(table.cast(writer.schema))
            count += len(table)
    return count


def _write_delimited(
    draft: Path, names: list[str], pieces: Iterator[Columns], like: DelimitedShard
) -> int:
    count = escaped = 0

    def as_text(value: Any) -> Any:
        nonlocal escaped
        is_formula = isinstance(value, str) and bool(FORMULA.match(value))
        escaped += is_formula
        return f"'{value}" if is_formula else value

    with draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=like.delimiter)
        writer.writerow(map(as_text, names))
        for ids, labels, distances in pieces:
            shown = (
                f"{distance:.9g}".replace(".", like.decimal) for distance in distances.tolist()
            )
            writer.writerows(zip(map(as_text, ids.tolist()), labels.tolist(), shown, strict=True))
            count += len(labels)
    if escaped:
        warnings.warn(
            f"{escaped:,} ID(s) got a leading ' so that a spreadsheet shows them as text.",
            stacklevel=2,
        )
    return count
