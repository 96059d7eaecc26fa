"""Writes files so that a reader, or a crash, sees the old ones or the new ones, never a part."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, outputs that would replace an input or cannot be written."""
    sources = {(status.st_dev, status.st_ino) for status in map(os.stat, inputs)}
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


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yields a draft to write for each path. None takes its path's place until all are whole."""
    drafts = [path.with_name(f".gpukm-{uuid.uuid4().hex[:12]}{path.suffix}.part") for path in paths]
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield drafts
        for draft in drafts:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        for draft, path in zip(drafts, paths, strict=True):
            draft.replace(path)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def write_npy(draft: Path, array: np.ndarray) -> None:
    with draft.open("wb") as file:  # given a name, NumPy would add a suffix
        np.save(file, array)
