"""Text tables. Arrow parses each block; one that it refuses is read again, cell by cell."""

import csv
import itertools
import re
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpukm.datasets.vectors import OddRow
from gpukm.io.options import ReadOptions
from gpukm.io.sources import Source
from gpukm.io.tables import cells, text
from gpukm.io.tables.layout import Layout, Record, find_layout, records
from gpukm.io.tables.reader import Batch, made_unique

HEAD_BYTES = 2**16
MOST_THREADS = 4  # each holds a few blocks, and one thread reads for them all
VALUE_OR_GAP = re.compile(rb"[^a-z]*(e[-+]?\d+|true|false|n/?a|nan|null|none)?\W*", re.I)


class TextFile:
    """A text table's rows, as batches of text or of numbers. Every line is accounted for."""

    def __init__(self, source: Source, options: ReadOptions, delimiter: str | None = None) -> None:
        self.source, self.options = source, options
        with self.open() as file:
            self.encoding = options.encoding or text.wide_encoding(file.read(HEAD_BYTES))
        head = b""
        with closing(self._lines()) as runs:  # type: ignore[type-var]
            for run in runs:
                if (head := head + run).count(b"\n") >= 8 or len(head) > text.LONGEST_RECORD:
                    break
        found = find_layout(head, options, delimiter)
        self.layout = found or Layout(",", 0, 0, [], [], False)
        numbers = [str(position + 1) for position in range(self.layout.width)]
        self.names, self.repeated = made_unique(self.layout.names or numbers)
        self.positions = {name: position for position, name in enumerate(self.names)}
        self.last_block, self._has_warned = b"", False

    def open(self) -> AbstractContextManager[Any]:
        return self.source.stream()

    def _lines(self) -> Iterator[bytes]:
        with self.open() as file:
            yield from text.lines_of(file, self.encoding, HEAD_BYTES)

    def _below_header(self) -> Iterator[bytes]:
        left = self.layout.skipped
        for run in self._lines():
            if left:
                *above, run = run.split(b"\n", left)
                left -= len(above)
            if run:
                yield run

    def _is_row(self, line: bytes) -> bool:
        own = line.split(self.layout.delimiter.encode())
        return len(own) == self.layout.width and all(
            VALUE_OR_GAP.fullmatch(own[position]) for position in self.layout.numeric
        )

    def _blocks(self) -> Iterator[bytes]:
        quotes = self.options.quotes
        if quotes is False:
            yield from self._below_header()
            return
        is_checked = quotes is None and self.layout.width > 1
        quoting = text.Quoting(self.layout.delimiter, self._is_row if is_checked else None)
        count = 0
        try:
            for block in quoting.blocks(self._below_header()):
                yield block
                count += 1
        except text.SwallowedRows as found:
            raise ValueError(
                f"a quote in line {self._line(count, found.lines):,} runs over {found.count:,} "
                "lines that look like rows; say whether quotes enclose cells with quotes "
                "(--quotes or --no-quotes)"
            ) from None

    def _line(self, block: int, lines: int) -> int:
        """A line's number as an editor shows it. Only errors need one, so it reads again."""
        before = itertools.islice(self._blocks(), block)
        return self.layout.skipped + sum(own.count(b"\n") for own in before) + lines + 1

    def _where(self, number: int, block: bytes, row: int) -> str:
        return f"line {self._line(number, self._rows(number, block)[0][row].line):,}"

    def batches(self, types: dict[str, Any], decimal: str = ".") -> Iterator[Batch]:
        """The named columns with these Arrow types or, from a block that has others, as text."""
        threads, skipped, trailing = min(pa.cpu_count(), MOST_THREADS), 0, 0
        waiting: deque[tuple[int, bytes, Future[Any]]] = deque()
        needed = [self.positions[name] for name in types]
        with ThreadPoolExecutor(threads, "gpukm-parser") as pool:
            blocks = enumerate(self._blocks())
            while True:
                wanted = threads + 1 if self.last_block else 1  # often only the first is wanted
                for number, block in itertools.islice(blocks, wanted - len(waiting)):
                    waiting.append(
                        (number, block, pool.submit(self._parsed, block, types, decimal))
                    )
                if not waiting:
                    break
                number, block, parsed = waiting.popleft()
                columns, after = parsed.result(), 0
                if columns is None:
                    rows, between, after = self._rows(number, block)
                    own = [pa.array([row.cells[p] for row in rows], pa.string()) for p in needed]
                    columns, skipped = pa.record_batch(own, list(types)), skipped + between
                if len(columns):
                    skipped, trailing, self.last_block = skipped + trailing, 0, block
                    yield Batch(columns, partial(self._where, number, block))
                trailing += after
        if skipped and not self._has_warned:
            self._has_warned = True
            what = "with every cell empty, or with a comment or the names again"
            warnings.warn(f"{self.source.name}: skipped {skipped:,} row(s) {what}.", stacklevel=1)

    def _parsed(self, block: bytes, types: dict[str, Any], decimal: str) -> Any:
        """None where Arrow cannot parse the block, or would miscount its rows."""
        delimiter, width = self.layout.delimiter, self.layout.width
        if self.layout.has_spaced_quotes:
            return None
        if delimiter == " " and b'"' not in block and re.search(rb"  |\t|^ |\n | \r?\n", block):
            block = b"".join(b" ".join(line.split()) + b"\n" for line in block.splitlines())
        keys = [str(position) for position in range(width)]
        own_types = {keys[self.positions[name]]: kind for name, kind in types.items()}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    column_names=keys, use_threads=False, block_size=len(block) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=self.options.quotes is not False and '"',
                    ignore_empty_lines=width > 1,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=own_types,
                    include_columns=list(own_types),
                    null_values=cells.GAP_SPELLINGS,
                    decimal_point=decimal,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if not len(table):
            return None
        batch = table.rename_columns(list(types)).combine_chunks().to_batches()[0]
        return None if self._may_have_no_rows(batch, block) else batch

    def _may_have_no_rows(self, batch: Any, block: bytes) -> bool:
        """Whether some row may be blank, or may repeat the names."""
        first = batch.column(0)
        if pa.types.is_string(first.type):
            return bool(cells.matches(first, rf"^\s*$|^\s*\Q{batch.schema.names[0]}\E\s*$").any())
        if not all(column.null_count or pa.types.is_string(column.type) for column in batch):
            return False
        blank = rf'(?m)^[\s"\x{ord(self.layout.delimiter):02x}]*\n'
        return bool(cells.matches(pa.array([block]), blank)[0])

    def _rows(self, number: int, block: bytes) -> tuple[list[Record], int, int]:
        """The block's rows; and how many lines it skipped before the last of them, and after."""
        width, rows, between, after = self.layout.width, [], 0, 0
        least = max(self.layout.numeric, default=0) + 1  # a row may lack its last texts
        try:
            found = list(records(block, self.layout.delimiter, self.options.quotes is not False))
        except csv.Error as error:
            raise ValueError(
                f"it has mixed line ends after line {self._line(number, 0)}"
            ) from error
        for record in found:
            own = record.cells
            if len(own) == width and own[0] and own != self.layout.names and own[0][0] not in "# ":
                pass
            elif not any(cell.strip() for cell in own):
                after += len(own) > 1 or width == 1
                continue
            elif own == self.layout.names or (own[0][:1] == "#" and len(own) != width):
                between += 1
                continue
            elif len(own) < min(least, width) or any(cell.strip() for cell in own[width:]):
                cause = "look for a delimiter in an unquoted cell, or a note that is not a row"
                raise ValueError(
                    f"line {self._line(number, record.line):,} has {len(own):,} cell(s), not "
                    f"{width:,}; {cause}"
                )
            else:
                own += [""] * (width - len(own))
            rows.append(record)
            between, after = between + after, 0
        return rows, between, after

    def last_rows(self, count: int) -> list[list[str]]:
        end = self.last_block[-HEAD_BYTES:].decode(errors="ignore").splitlines()[-4 * count - 20 :]
        found = records("\n".join([*end, ""]).encode(), self.layout.delimiter, False)
        filled = ([cell.strip(' "') for cell in own.cells] for own in found)
        return [own for own in filled if any(own)][-count:]

    def numbers(self, batch: Batch, name: str, decimal: str, unit: str) -> np.ndarray:
        try:
            return cells.to_numbers(batch.columns[name], decimal, unit)
        except OddRow as odd:
            raise ValueError(
                f"it has {odd.what} in {batch.where(odd.row)}, column {name!r}; mend that cell, or "
                "leave the column out with exclude (--exclude)"
            ) from None


def as_text(names: Sequence[str]) -> dict[str, Any]:
    return dict.fromkeys(names, pa.string())
