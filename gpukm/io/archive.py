"""Versioned .npz files that need no pickle: the container for models and checkpoints."""

import io
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from gpukm.io.atomic import replacing


def write_archive(draft: Path, kind: str, version: int, fields: dict[str, Any]) -> None:
    with draft.open("wb") as file:  # given a name, NumPy would add a suffix
        np.savez(file, gpukm_kind=kind, gpukm_format=version, **fields)


def save_archive(path: Path, kind: str, version: int, fields: dict[str, Any]) -> None:
    with replacing(path) as (draft,):
        write_archive(draft, kind, version, fields)


def read_archive(path: Path, kind: str, version: int) -> dict[str, Any]:
    """The fields, with 0-D arrays as Python values."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                fields = {}
                for member in archive.infolist():
                    if member.compress_type != zipfile.ZIP_STORED:
                        raise ValueError("it is compressed")
                    # Reading a member whole checks its CRC, and bounds memory by the file's size.
                    fields[member.filename.removesuffix(".npy")] = _as_array(archive.read(member))
        except (
            zipfile.BadZipFile,
            zlib.error,
            ValueError,
            SyntaxError,
            TokenError,
            EOFError,
            OSError,
            RuntimeError,
        ) as error:
            raise ValueError(f"{path} is damaged, or is not a gpukm {kind} ({error}).") from error
    found_kind, found_version = fields.pop("gpukm_kind", None), fields.pop("gpukm_format", None)
    if not (isinstance(found_kind, str) and found_kind == kind and isinstance(found_version, int)):
        raise ValueError(f"{path} is not a gpukm {kind}.")
    if found_version > version:
        raise ValueError(
            f"{path} is in format {found_version}, but gpukm reads up to {version}; upgrade it."
        )
    return fields


def _as_array(data: bytes) -> Any:
    array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    return array.item() if array.ndim == 0 else array
