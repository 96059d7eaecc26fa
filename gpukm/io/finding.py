"""From paths, globs, folders and URLs to files, in natural order."""

import glob
import json
import os
import re
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from gpukm.io.optional import require
from gpukm.io.runs import SUMMARY, is_labels_table, listed_outputs
from gpukm.io.sources import Source

PathLike = str | os.PathLike[str]

URL = re.compile(r"[a-z][a-z0-9+]+(://|::)", re.I)
# What lies beside data without being data, so passing over it needs no word.
BOOKKEEPING = re.compile(
    r"(readme|licen[cs]e|notice|citation|changelog)\b.*|(state|dataset_\w+)\.json"
    r"|.*\.(md|rst|html|pdf|png|jpe?g|svg|crc|md5|sha256|lock|log|ckpt|py|ipynb|sh|ya?ml|toml|ini)",
    re.I,
)


def natural_key(path: object) -> list[str | int]:
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(parts)]


def find_files(paths: Iterable[PathLike], suffixes: Collection[str]) -> list[Source]:
    """The files that `paths` stand for. In a folder, those are the ones with these `suffixes`."""
    files: list[Source] = []
    for given in (os.fspath(path) for path in paths):
        found = _remote(given, suffixes) if URL.match(given) else _local(given, suffixes)
        if not found:
            raise ValueError(f"there are no data files in {given}.")
        files += found
    if not files:
        raise ValueError("no files were given.")
    return files


def _local(given: str, suffixes: Collection[str]) -> list[Source]:
    path = Path(given).expanduser()
    if path.is_dir():
        return _in_folder(path.absolute().as_posix(), _walk(path), suffixes)
    if path.exists() or not glob.has_magic(str(path)):
        path.stat()
        return [Source.on_disk(path)]
    matches = sorted(sorted(glob.glob(str(path), recursive=True)), key=natural_key)
    found: dict[str, Source] = {}  # a pattern may match a folder and also what is in it
    for match in map(Path, matches):
        if match.is_dir():
            own = _in_folder(match.absolute().as_posix(), _walk(match), suffixes)
        else:
            own = [Source.on_disk(match)]
        found |= {source.path: source for source in own if source.path not in found}
    return _without_outputs(list(found.values()), None)


def _walk(folder: Path) -> list[Source]:
    """Linked folders count too, once each, and a folder that cannot be listed is an error."""

    def fail(error: OSError) -> None:
        raise error

    files, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        files += [Source.on_disk(Path(parent, name), is_named=False) for name in names]
    return files


def _remote(url: str, suffixes: Collection[str]) -> list[Source]:
    try:
        filesystem, path = require("fsspec").url_to_fs(url)
    except ImportError as error:  # fsspec names the package that serves this protocol
        raise ValueError(f"cannot read {_shown(url)}: {error}") from error
    if "local" in filesystem.protocol:
        return _local(path, suffixes)

    def source(own: str, is_named: bool) -> Source:
        return Source(_shown(filesystem.unstrip_protocol(own)), own, filesystem, is_named)

    is_web = url.lower().startswith(("http://", "https://"))
    if glob.has_magic(path) and not is_web:
        matches = filesystem.glob(path, detail=True)
        files = [own for own, facts in matches.items() if facts["type"] != "directory"]
        return _without_outputs([source(own, True) for own in sorted(files, key=natural_key)], None)
    if not is_web and filesystem.isdir(path):
        return _in_folder(path, [source(own, False) for own in filesystem.find(path)], suffixes)
    if not filesystem.exists(path):
        raise FileNotFoundError(2, "No such file, or no access to it", _shown(url))
    return [source(path, True)]


def _shown(url: str) -> str:
    """A URL without its password or signature, since names go into messages and outputs."""
    return re.sub(r"(?<=://)[^/]*:[^/]*@", "", url).split("?")[0]


def _in_folder(folder: str, files: list[Source], suffixes: Collection[str]) -> list[Source]:
    """The data files among those found in `folder`. A warning names any others."""
    root = PurePosixPath(folder)
    files = _without_outputs(sorted(files, key=lambda own: (natural_key(own.path), own.path)), root)
    chosen, passed = [], []
    for source in _as_hugging_face_lists(files):
        parts = source.pure_path.relative_to(root).parts
        # Spark, macOS and Excel start the names of their own files so; as may a partition.
        is_hidden = any(part.startswith((".", "_", "~$")) and "=" not in part for part in parts)
        if BOOKKEEPING.fullmatch(parts[-1]) or any(part.startswith((".", "~$")) for part in parts):
            continue
        if source.suffix in suffixes and not is_hidden:
            chosen.append(source)
        elif source.suffix in suffixes or not is_hidden:
            passed.append("/".join(parts))
    if passed:
        names = ", ".join(passed[:5]) + f" and {len(passed) - 5:,} more" * (len(passed) > 5)
        warnings.warn(
            f"{folder}: did not read {names}. A folder's data files must have a known ending, and "
            "no name that starts with _.",
            stacklevel=5,
        )
    return chosen


def _json(source: Source) -> dict:
    try:
        with source.stream() as file:
            found = json.loads(file.read(2**26))
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _as_hugging_face_lists(files: list[Source]) -> list[Source]:
    """In a saved Hugging Face dataset, state.json tells the data from cached copies of it."""
    listed = {
        source.pure_path.parent: {entry.get("filename") for entry in entries}
        for source in files
        if source.pure_path.name == "state.json" and (entries := _json(source).get("_data_files"))
    }
    return [
        source
        for source in files
        if source.suffix != ".arrow"
        or source.pure_path.name in listed.get(source.pure_path.parent, [source.pure_path.name])
    ]


def _without_outputs(files: list[Source], root: PurePosixPath | None) -> list[Source]:
    """Leaves out what gpukm wrote. Rows that a run wrote count if `root` is in its folder."""
    folders = {
        parent: source.filesystem for source in files for parent in source.pure_path.parents[:4]
    }
    ours: set[PurePosixPath] = set()
    for folder, filesystem in folders.items():
        summary = Source(SUMMARY, str(folder / SUMMARY), filesystem)
        if (filesystem or os.path).isfile(summary.path):
            described = _json(summary)
            is_wanted = root is None or root.is_relative_to(folder)
            rows = set(described.get("data_files", [])) if is_wanted else set()
            ours |= {folder / name for name in listed_outputs(described) if name not in rows}
    return [own for own in files if own.pure_path not in ours and not is_labels_table(own)]
