"""CSV and TSV files. pyarrow reads them as text, so that a bad cell can be named."""

import itertools
import re
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.datasets.dataset import Piece
from gpukm.io import csv_layout
from gpukm.io.optional import require
from gpukm.io.tables import TableOptions, TableShard

SAMPLED_LINES, LONGEST_LINE = 500, 2**22
TOTAL = re.compile(r"\s*(grand )?(totals?|sum)\W*", re.I)


class DelimitedShard(TableShard):
    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path, self.name, self.id_column = path, str(path), None
        with path.open(encoding="utf-8-sig", newline="") as file:
            bounded_lines = iter(lambda: file.readline(LONGEST_LINE), "")
            lines = list(itertools.islice(bounded_lines, SAMPLED_LINES))
        self.delimiter, (first, *rest) = csv_layout.split_table(lines, options.decimal)
        top, self.width, self.skipped_lines = first.cells, len(first.cells), first.line
        body = [record.cells for record in rest if len(record.cells) == self.width]
        by_column = [[cells[place] for cells in body] for place in range(self.width)]
        is_numeric = list(map(csv_layout.holds_numbers, by_column))
        has_header = options.header
        self.has_header = (
            csv_layout.is_header(top, body, is_numeric) if has_header is None else has_header
        )

        self.names = top if self.has_header else [str(place + 1) for place in range(self.width)]
        filled = [place for place in range(self.width) if top[place] or any(by_column[place])]
        numeric = [self.names[place] for place in filled if is_numeric[place]]
        self.choose_columns([self.names[place] for place in filled], numeric, options)
        self.places = [self.names.index(name) for name in self.used]
        self.d, self.dtype = len(self.used), np.dtype(np.float64)
        self.columns = self.used if self.has_header else None
        self.n = 0 if self.has_header and not rest and len(lines) < SAMPLED_LINES else None

        rows = body if self.has_header else [top, *body]
        places = [place for i, place in enumerate(self.places) if i not in self.vocabularies]
        cells = [row[place] for row in rows for place in places]
        self.decimal = options.decimal or csv_layout.decimal_mark(cells, self.delimiter)

    def pieces(self, size: int) -> Iterator[Piece]:
        pyarrow, reading, first = require("pyarrow"), require("pyarrow.csv"), 0
        names = [str(place) for place in range(self.width)]
        totals = np.zeros(self.d)

        def odd_row(row: Any) -> str:
            return "error" if row.text.strip(f'{self.delimiter} \t"') else "skip"

        try:
            with reading.open_csv(
                self.path,
                reading.ReadOptions(
                    column_names=names,
                    skip_rows=self.skipped_lines,
                    block_size=LONGEST_LINE,
                    use_threads=False,
                ),
                reading.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=odd_row
                ),
                reading.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
            ) as batches:
                for number, batch in enumerate(batches):
                    piece = self._parsed(batch.slice(self.has_header and number == 0), first)
                    first += len(piece.values)
                    totals = totals + piece.values.sum(axis=0)
                    self._refuse_totals(batch, piece, totals, first)
                    yield piece
        except pyarrow.ArrowException as error:
            raise ValueError(f"cannot read {self.name}: {error}") from error

    def _refuse_totals(self, batch: Any, piece: Piece, totals: np.ndarray, count: int) -> None:
        """A spreadsheet's closing row of totals would become a cluster of its own."""
        if len(piece.values) and count > 2:
            is_sum = np.isclose(2 * piece.values[-1], totals) & (totals != 0)
            last_cells = (cell for row in batch[-8:].to_pylist() for cell in row.values())
            if is_sum.any() and any(map(TOTAL.fullmatch, last_cells)):
                raise ValueError(
                    f"{self.name} ends with totals, in row {count - 1}; remove that row."
                )

    def _parsed(self, batch: Any, first: int) -> Piece:
        compute = require("pyarrow.compute")

        def is_empty(column: Any) -> np.ndarray:
            return compute.equal(compute.utf8_trim_whitespace(column), "").to_numpy(
                zero_copy_only=False
            )

        if is_empty(batch[self.places[0]]).any():
            is_blank = np.logical_and.reduce([is_empty(column) for column in batch.columns])
            if between := np.trim_zeros(~is_blank, "b").size - np.count_nonzero(~is_blank):
                warnings.warn(
                    f"{self.name}: skipped {between:,} row(s) with every cell empty.", stacklevel=1
                )
            batch = batch.filter(~is_blank)
        values = np.empty((len(batch), self.d))
        for column, place in enumerate(self.places):
            text = compute.utf8_trim_whitespace(batch[place])
            if column in self.vocabularies:
                values[:, column] = self.vocabularies[column].codes(text.to_pylist())
            else:
                values[:, column] = self._numbers(text, self.used[column], first)
        return Piece(
            values, None if self.id_column is None else batch[self.names.index(self.id_column)]
        )

    def _numbers(self, text: Any, name: str, first: int) -> np.ndarray:
        compute = require("pyarrow.compute")

        def convert(cells: Any) -> np.ndarray | None:
            if self.decimal == ",":  # a point could then only be a thousands mark, which is refused
                cells = compute.replace_substring(
                    compute.replace_substring(cells, ".", "_"), ",", "."
                )
            try:
                numbers = cells.cast("float64").to_numpy()
            except require("pyarrow").ArrowInvalid:
                return None
            return numbers if np.isfinite(numbers).all() else None

        if (numbers := convert(text)) is not None:
            return numbers
        row = bisect_left(
            range(len(text)), True, key=lambda last: convert(text[: last + 1]) is None
        )
        cell = text[row].as_py()
        what = (
            "a missing value"
            if cell.lower() in csv_layout.MISSING
            else f"{cell[:40]!r}, which is not a plain number,"
        )
        raise self.refuse(first + row, name, what)
