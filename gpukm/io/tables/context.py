"""The columns that were not clustered, for a report to compare between clusters.

They were never checked, so a cell that does not suit its column counts as a gap.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpukm.datasets import vectors
from gpukm.datasets.categories import Coded, Vocabulary
from gpukm.datasets.shards import piece_rows
from gpukm.io.tables import cells
from gpukm.io.tables.columns import find_column, folded, why_not_measured
from gpukm.io.tables.reader import Column, Kind
from gpukm.io.tables.shard import TableShard

MOST_COLUMNS = 40  # unless they are asked for by name
FEW_CATEGORIES = 30  # in a column's first rows; with more, it holds names or prose
MOST_CATEGORIES = 1000
OTHER = "(other)"
NUMERIC = (Kind.NUMBERS, Kind.BOOLEANS)


def context_columns(table: TableShard, wanted: Sequence[str] | None) -> list[str]:
    """Those `wanted` or, by default, the measurements and categories that were left out."""
    described = table.described
    if wanted is not None:
        try:
            names = [find_column(name, described) for name in wanted]
        except ValueError as error:
            raise ValueError(f"cannot profile {table.name}: {error}.") from None
        if odd := [name for name in names if not _is_plain(described[name])]:
            raise ValueError(f"cannot profile {odd[0]!r}: it holds neither numbers nor categories.")
        return [name for name in dict.fromkeys(names) if name not in table.used]
    return [
        name
        for name in table.left_out
        if name not in {*table.reader.repeated, *table.excluded}
        and not why_not_measured(name, described[name], table.reader.stored_index, False)
        and (described[name].kind in (*NUMERIC, Kind.PARTITION) or _is_categorical(described[name]))
    ][:MOST_COLUMNS]


def _is_plain(column: Column) -> bool:
    is_nested = column.cells is not None and pa.types.is_nested(column.cells.type)
    return not is_nested and column.kind not in (Kind.VECTORS, Kind.PACKED_VECTORS)


def _is_categorical(column: Column) -> bool:
    if column.kind is not Kind.TEXT or column.cells is None:
        return False
    kind = column.cells.type
    if not (pa.types.is_dictionary(kind) or cells.is_text(kind)):
        return False
    return 1 < len(column.cells.unique()) <= min(FEW_CATEGORIES, len(column.cells) / 2)


def context_blocks(tables: Sequence[TableShard], names: list[str]) -> Iterator[Coded]:
    """Every row of every file. A file that lacks one of the columns has gaps there."""
    kinds = tables[0].kinds
    vocabularies = {i: Vocabulary() for i, name in enumerate(names) if kinds[name] not in NUMERIC}
    categories = {index: vocabulary.texts for index, vocabulary in vocabularies.items()}
    for table in tables:
        present = {folded(name): name for name in table.kinds}
        own = [name if name in table.kinds else present.get(folded(name)) for name in names]
        read = [name for name in own if name is not None] or table.used[:1]
        for batch in table.batches(read, piece_rows(len(names))):
            values = np.empty((len(batch.columns), len(names)), order="F")
            for index, name in enumerate(own):
                column = pa.nulls(len(values)) if name is None else batch.columns[name]
                if index in vocabularies:
                    values[:, index] = _codes(column, vocabularies[index])
                else:
                    values[:, index] = _numbers(column, table.reader.usual_mark())
            yield Coded(values, categories)


def _numbers(column: Any, decimal: str) -> Any:
    if vectors.number_type(column.type) is not None:
        return vectors.as_numbers(column)
    if not cells.is_text(column.type):
        return np.nan
    return cells.to_numbers(
        column, decimal, cells.unit_of(cells.trimmed(column[:64])), strict=False
    )


def _codes(column: Any, vocabulary: Vocabulary) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    coded = (
        column.cast(pa.string()) if pa.types.is_null(column.type) else column
    ).dictionary_encode("encode")
    codes = [
        vocabulary[text if text in vocabulary or len(vocabulary.texts) < MOST_CATEGORIES else OTHER]
        for text in coded.dictionary.to_pylist()
    ]
    return np.array(codes)[coded.indices.to_numpy()]
