"""The table of near-duplicates: each removed row, and the row that it matches."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from gpukm.curation.duplicates import Duplicates
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.shards import PIECE_ROWS
from gpukm.io.opening import file_shards, first_table
from gpukm.io.optional import require
from gpukm.io.runs import Run
from gpukm.io.writers import PARQUET, Dialect, dialect_like, table_writer

BATCH_ROWS = 2**15


def _dialect(dataset: Dataset) -> Dialect:
    table = first_table(dataset)
    return PARQUET if table is None else dialect_like(table)


def table_name(dataset: Dataset) -> str | None:
    """None without pyarrow, which arrays can be read without."""
    return f"removed{_dialect(dataset).suffix}" if find_spec("pyarrow") else None


def write_table(
    run: Run, dataset: Dataset, others: Dataset, found: Duplicates, measure_name: str
) -> None:
    """`others` holds the rows that `found` points to: the dataset, or what it was set against."""
    pa, rows = require("pyarrow"), np.flatnonzero(~found.keep)
    matches = found.duplicate_of[rows]
    own = _Origins(dataset, np.append(rows, matches) if others is dataset else rows)
    theirs = own if others is dataset else _Origins(others, matches)
    with (
        run.writing(table_name(dataset) or "") as draft,
        table_writer(draft, _dialect(dataset)) as append,
    ):
        for start in range(0, max(len(rows), 1), BATCH_ROWS):  # even no rows get a header
            part = slice(start, start + BATCH_ROWS)
            columns = own.columns(rows[part], "") | theirs.columns(matches[part], "match_")
            append(pa.record_batch(columns | {measure_name: found.similarity[rows[part]]}))


class _Origins:
    """The ID, the file and the row in it, for some of a dataset's rows."""

    def __init__(self, dataset: Dataset, numbers: np.ndarray) -> None:
        pa, self.numbers = require("pyarrow"), np.unique(numbers)
        names = (shard.name.encode(errors="backslashreplace").decode() for shard in dataset.shards)
        self.names, edges = pa.array(names), np.cumsum([0, *dataset.sizes])
        self.files = edges.searchsorted(self.numbers, "right") - 1
        by_file = np.split(self.numbers - edges[self.files], self.numbers.searchsorted(edges[1:-1]))
        by_file = [
            shard.rows_in_file(own) for shard, own in zip(dataset.shards, by_file, strict=True)
        ]
        self.rows, self.ids = np.concatenate(by_file), None
        if dataset.id_column is not None:
            tables = file_shards(dataset)
            parts = [ids for both in zip(tables, by_file, strict=True) for ids in _ids(*both)]
            self.ids = pa.chunked_array(parts, tables[0].id_type).combine_chunks()

    def columns(self, numbers: np.ndarray, prefix: str) -> dict[str, Any]:
        places = self.numbers.searchsorted(numbers)
        columns = {} if self.ids is None else {"id": self.ids.take(places)}
        columns |= {"file": self.names.take(self.files[places]), "row": self.rows[places]}
        return {prefix + name: column for name, column in columns.items()}


def _ids(table: Any, rows: np.ndarray) -> list[Any]:
    """Reads only the ID column, and only of a file that has some of the rows."""
    parts, start = [], 0
    for columns, _ in table.batches([table.id_column], PIECE_ROWS) if len(rows) else ():
        own = rows[slice(*rows.searchsorted([start, start + len(columns)]))] - start
        parts.append(columns[table.id_column].take(own).cast(table.id_type))
        start += len(columns)
    return parts
