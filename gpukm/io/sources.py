"""Where a file's bytes come from: a disk or a URL, plain or compressed."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from gpukm.io.optional import require

CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class Source:
    """One file. `path` is its absolute path, on the fsspec `filesystem` if it has one."""

    name: str  # as users see it
    path: str
    filesystem: Any = None
    is_named: bool = True  # False if it was found in a folder
    _copy: Path | None = field(default=None, repr=False, compare=False)

    @classmethod
    def on_disk(cls, path: Path, is_named: bool = True) -> "Source":
        return cls(str(path.absolute()), str(path.absolute()), None, is_named)

    @property
    def pure_path(self) -> PurePosixPath:
        """The path, without a URL's query."""
        is_web = self.path.startswith(("http://", "https://"))
        return PurePosixPath(urlsplit(self.path).path if is_web else Path(self.path).as_posix())

    @property
    def codec(self) -> str | None:
        return CODECS.get(self.pure_path.suffix.lower())

    @property
    def plain_path(self) -> PurePosixPath:
        """The path, without an ending that stands for compression."""
        return self.pure_path.with_suffix("") if self.codec else self.pure_path

    @property
    def suffix(self) -> str:
        return self.plain_path.suffix.lower()

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive's layout keeps in folder names, such as year=2024."""
        pairs = (part.split("=", 1) for part in self.pure_path.parts[:-1] if "=" in part[1:])
        return {
            unquote(key): None if text == NO_PARTITION else unquote(text) for key, text in pairs
        }

    def size(self) -> int:
        if self.filesystem is None:
            return Path(self.path).stat().st_size
        return self.filesystem.size(self.path)

    @contextmanager
    def stream(self) -> Iterator[Any]:
        """The plain bytes, from the start."""
        with ExitStack() as stack:
            opener = open if self.filesystem is None else self.filesystem.open
            file = stack.enter_context(opener(self.path, "rb"))
            if self.codec:
                file = stack.enter_context(require("pyarrow").input_stream(file, self.codec))
            yield file

    def local(self) -> Path:
        """A plain file on disk with these bytes: the file itself, or a temporary copy."""
        if self.filesystem is None and not self.codec:
            return Path(self.path)
        if self._copy is None:
            folder = Path(tempfile.mkdtemp(prefix="gpukm-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            with self.stream() as file, (folder / f"copy{self.suffix}").open("wb") as copy:
                shutil.copyfileobj(file, copy, 2**22)
            self._copy = Path(copy.name)
        return self._copy

    @contextmanager
    def seekable(self) -> Iterator[Any]:
        """A path or an open file, for Arrow to read at random."""
        if self.filesystem is None or self.codec:
            yield str(self.local())
        else:
            with self.filesystem.open(self.path, "rb") as file:
                yield file
