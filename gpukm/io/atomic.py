"""Writes files so that a reader, or a crash, sees the old ones or the new ones, never a part."""

import os
import platform
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

# A draft's name says which process on which machine writes it.
MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
DRAFT = re.compile(r"\.gpukm-(?:([0-9a-f]{8})-(\d+)-)?.*\.part")


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, outputs that would replace an input or cannot be written."""
    on_disk = filter(os.path.exists, inputs)  # others are URLs
    sources = {(status.st_dev, status.st_ino) for status in map(os.stat, on_disk)}
    for output in outputs:
        if output.is_dir():
            raise ValueError(f"cannot write {output}: it is a folder.")
        if output.exists() and (output.stat().st_dev, output.stat().st_ino) in sources:
            raise ValueError(f"writing {output} would overwrite an input; choose another output.")
        folder = next(parent for parent in output.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise ValueError(f"cannot write {output}: {folder} is not a folder.")
        if not os.access(folder, os.W_OK):
            raise ValueError(f"cannot write {output}: no permission to write in {folder}.")


def draft_in(folder: Path, suffix: str) -> Path:
    return folder / f".gpukm-{MACHINE}-{os.getpid()}-{uuid.uuid4().hex[:12]}{suffix}.part"


def clear_drafts(folder: Path) -> None:
    """Remove the drafts of killed processes. Another machine's may be in use, so they stay."""
    for path in folder.glob(".gpukm-*.part"):
        import psutil

        machine, process = DRAFT.fullmatch(path.name).groups()  # type: ignore[union-attr]
        if machine is None or (machine == MACHINE and not psutil.pid_exists(int(process))):
            with suppress(OSError):
                path.unlink()


_clear_drafts_once = lru_cache(256)(clear_drafts)  # thousands of images may go to one folder


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Makes a failed write name `path`, and not its draft or nothing at all."""
    try:
        yield
    except OSError as error:
        if error.filename and not DRAFT.fullmatch(Path(error.filename).name):
            raise
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise OSError(error.errno, f"cannot write it: {cause}", str(path)) from error


def flush(draft: Path) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yields a draft to write for each path. None takes its path's place until all are whole."""
    drafts = [draft_in(path.parent, path.suffix) for path in paths]
    try:
        with naming(paths[0]):
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
                _clear_drafts_once(path.parent.absolute())
            yield drafts
            for draft in drafts:
                flush(draft)
            for draft, path in zip(drafts, paths, strict=True):
                draft.replace(path)
    finally:
        for draft in drafts:
            with suppress(OSError):
                draft.unlink()


def write_npy(draft: Path, array: np.ndarray) -> None:
    with draft.open("wb") as file:  # given a name, NumPy would add a suffix
        np.save(file, array)
