"""Cuts a text file into blocks of whole records, in UTF-8, so that threads can parse them apart."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukm.io.optional import require

BLOCK_BYTES = 2**21
LONGEST_RECORD = 2**24
WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
QUOTED = re.compile(rb'"(?:[^"]++|"")*+"')


class SwallowedRows(ValueError):
    """A quoted cell runs over lines that look like rows. `lines` come before it in its block."""

    def __init__(self, lines: int, count: int) -> None:
        super().__init__()
        self.lines, self.count = lines, count


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, if the file is in one. Others agree with ASCII on digits and delimiters."""
    if 8 * head.count(0) < len(head) and not head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return None
    whole = head[: len(head) // 4 * 4] if len(head) > 4096 else head
    detect = require("charset_normalizer").from_bytes
    if (best := detect(whole, cp_isolation=WIDE_ENCODINGS, threshold=1).best()) is None:
        raise ValueError(
            "it is not text in UTF-8, UTF-16 or Windows-1252; for a raw array, give "
            "dtype (--dtype) and width (--width)"
        )
    return best.encoding


def _as_utf8(data: bytes) -> bytes:
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError:
            return data.decode("cp1252", "replace").encode()
    return data


def lines_of(file: Any, encoding: str | None, first_size: int) -> Iterator[bytes]:
    """Runs of whole lines, each of which ends in a line feed."""
    reader: Any = codecs.getreader(encoding)(file, "replace") if encoding else file
    rest, size, is_first, ends_in_cr = b"", first_size, True, False
    while data := reader.read(size):
        data = data.encode() if encoding else data
        if is_first:
            data, ends_in_cr = data.removeprefix(codecs.BOM_UTF8), b"\n" not in data
            ends_in_cr &= b"\r" in data[:-1]
        data = data.replace(b"\r", b"\n") if ends_in_cr else data
        size, is_first = BLOCK_BYTES, False
        if cut := data.rfind(b"\n") + 1:
            yield _as_utf8(b"".join([rest, memoryview(data)[:cut]]))
            rest = data[cut:]
        elif len(rest := rest + data) > LONGEST_RECORD:
            raise ValueError(f"it has a line of over {LONGEST_RECORD:,} bytes, which is the limit")
    if rest:
        yield _as_utf8(rest + b"\n")


class Quoting:
    """Finds where records end, and makes a quote that no other one closes into plain text."""

    def __init__(self, delimiter: str, is_row: Callable[[bytes], bool] | None = None) -> None:
        self.delimiter, self.is_row = delimiter.encode(), is_row
        mark = re.escape(self.delimiter)
        # Matches up to the first quote that may open a cell and is not closed on its line.
        self.harmless = re.compile(rb'(?:[^"]++|(?<=[^%s\n ])"|"(?:[^"\n]++|"")*+"(?!"))*+' % mark)
        self.cell_end = re.compile(rb" *(?:%s|\r?\n)" % mark)

    def blocks(self, runs: Iterator[bytes]) -> Iterator[bytes]:
        rest = b""
        for run in runs:
            block, rest = self.whole_records(rest + run if rest else run, is_last=False)
            if block:
                yield block
        if rest:
            yield self.whole_records(rest, is_last=True)[0]

    def whole_records(self, data: bytes, is_last: bool) -> tuple[bytes, bytes]:
        """The mended records, and the start of one that goes on beyond `data`."""
        if b'"' not in data or self._pair_up_in_each_line(data):
            return data, b""
        strays: list[tuple[int, int]] = []
        position = record = 0
        while (start := self.harmless.match(data, position).end()) < len(data):  # type: ignore[union-attr]
            record = max(record, data.rfind(b"\n", position, start) + 1)
            cell = max(record, data.rfind(self.delimiter, record, start) + 1)
            closed = QUOTED.match(data, start)
            if data[cell:start].strip():  # after a space within a cell, so it opens nothing
                position = start + 1
            elif closed and self.cell_end.match(data, closed.end()):
                position = closed.end()
                self._check(data, record, position)
            elif not closed and not is_last and len(data) - start < LONGEST_RECORD:
                strays = [stray for stray in strays if stray[0] < record]
                return _requoted(data[:record], strays), data[record:]
            else:
                position = self.cell_end.search(data, start).start()  # type: ignore[union-attr]
                strays.append((start, position))
        return _requoted(data, strays), b""

    def _pair_up_in_each_line(self, data: bytes) -> bool:
        """The usual case, told 64 bytes at a time by a prefix XOR (Langdale and Lemire, 2019)."""
        text = np.frombuffer(data, np.uint8)
        quotes, ends, delimiters = (_bits(text == ord(own)) for own in ('"', "\n", self.delimiter))
        inside = quotes.copy()  # becomes the bytes from each opening quote up to its closing one
        for shift in (1, 2, 4, 8, 16, 32):
            inside ^= inside << shift
        inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
        edges = quotes | ends | delimiters
        may_open = edges << 1 | np.append(np.uint64(1), edges[:-1] >> 63)
        return not (inside & (ends | quotes & ~may_open)).any()

    def _check(self, data: bytes, start: int, stop: int) -> None:
        lines = data[start : data.index(b"\n", stop)].split(b"\n")
        if self.is_row:
            # The last line of a true cell goes on with the rest of its row, so one proves nothing.
            count = sum(map(self.is_row, lines))
            if count > 1 and 2 * count >= len(lines):
                raise SwallowedRows(data.count(b"\n", 0, start), len(lines))


def _bits(flags: np.ndarray) -> np.ndarray:
    packed = np.packbits(flags, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<u8")


def _requoted(data: bytes, cells: list[tuple[int, int]]) -> bytes:
    parts, position = [], 0
    for start, stop in cells:
        parts += [data[position:start], b'"', data[start:stop].replace(b'"', b'""'), b'"']
        position = stop
    return b"".join([*parts, data[position:]]) if parts else data
