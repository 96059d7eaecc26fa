"""An output folder, which holds the files of one run. summary.json lists them."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, Self

from gpukm.io.atomic import check_outputs, clear_drafts, draft_in, flush, naming
from gpukm.io.optional import require
from gpukm.io.sources import Source
from gpukm.version import __version__

SUMMARY, LOCK = "summary.json", ".gpukm-lock"
LABELS_TABLES = ["labels.csv", "labels.tsv", "labels.parquet", "labels.pq"]
# Up to gpukm 0.2.0 only a fit wrote a summary, and it had no list of outputs.
UNLISTED_OUTPUTS = ["centers.npy", "labels.npy", "model.npz", SUMMARY, *LABELS_TABLES]


def listed_outputs(summary: dict[str, Any]) -> list[str]:
    """The files of the run that wrote `summary`; none if gpukm did not write it."""
    if not {"version", "files"} <= summary.keys() or not {"command", "inertia"} & summary.keys():
        return []
    names = [PurePosixPath(str(name)) for name in summary.get("outputs", UNLISTED_OUTPUTS)]
    return [str(name) for name in names if not name.is_absolute() and ".." not in name.parts]


def is_labels_table(source: Source) -> bool:
    """Whether gpukm wrote this table, which may have been copied away from its summary."""
    if source.pure_path.name not in LABELS_TABLES:
        return False
    if source.filesystem is None and not Path(source.path).is_file():
        return False
    try:
        if source.suffix in (".csv", ".tsv"):
            with source.stream() as file:
                return bool(re.match(rb".*\Wcluster\Wdistance\r?\n", file.read(4096)))
        with source.seekable() as where:
            return require("pyarrow.parquet").read_schema(where).names[-2:] == [
                "cluster",
                "distance",
            ]
    except (OSError, ValueError):
        return False


class Run:
    """Collects a command's outputs as drafts, and then swaps them for the folder's earlier run.

    Make it before the work starts: it refuses at once a folder that it could not write to. Then,
    within `with run:`, write each file through `writing`, and end with `finish`.
    """

    def __init__(self, folder: Path, command: str, names: Iterable[str], inputs: Iterable[Path]):
        self.folder, self.command = folder, command
        self.names, self.inputs = [*names, SUMMARY], list(inputs)
        self.drafts: dict[str, Path] = {}
        self.data_files: list[str] = []
        self._made: list[Path] = []
        try:
            self._earlier_outputs()
        except (ValueError, FileNotFoundError):
            if not os.access(folder / LOCK, os.W_OK):
                raise
            with self._lock():  # another run may have been halfway through its swap
                self._earlier_outputs()

    def _lock(self) -> AbstractContextManager[Any]:
        from filelock import FileLock

        return FileLock(self.folder / LOCK)

    def _earlier_outputs(self) -> list[Path]:
        """The files that this run replaces. Raises an error if it must not."""
        folder, summary = self.folder, {}
        check_outputs([folder / name for name in self.names], self.inputs)
        with suppress(OSError, ValueError, TypeError):
            summary = dict(json.loads((folder / SUMMARY).read_bytes()))
        earlier = listed_outputs(summary)
        if earlier and (command := summary.get("command", "fit")) not in (self.command, "predict"):
            raise ValueError(
                f"{folder} holds the results of gpukm {command}, which {self.command} will not "
                "replace; choose another output folder."
            )
        if "outputs" not in summary:  # then only a table's own header shows that it is ours
            earlier = [name for name in earlier if name not in LABELS_TABLES]
            earlier += [n for n in LABELS_TABLES if is_labels_table(Source.on_disk(folder / n))]
        for name in set(self.names) - set(earlier):
            if (folder / name).exists() and not name.endswith((".npy", ".npz")):
                raise ValueError(
                    f"{folder / name} is not from an earlier run, so it will not be replaced; "
                    "move it, or choose another output."
                )
        paths = [folder / name for name in earlier if (folder / name).is_file()]
        check_outputs(paths, self.inputs)
        return paths

    def __enter__(self) -> Self:
        folder = self.folder.absolute()
        self._made = [own for own in [folder, *folder.parents] if not own.exists()]
        self.folder.mkdir(parents=True, exist_ok=True)
        clear_drafts(self.folder)
        return self

    def __exit__(self, *_: object) -> None:
        for draft in self.drafts.values():
            draft.unlink(missing_ok=True)
        for folder in self._made:
            with suppress(OSError):  # it goes only if it is empty
                folder.rmdir()

    def naming(self, name: str) -> AbstractContextManager[None]:
        """Makes a failed write name this output, where several are open at once."""
        return naming(self.folder / name)

    @contextmanager
    def writing(self, name: str, is_data: bool = False) -> Iterator[Path]:
        """Yields the draft for this output. `is_data` marks rows that a later run may read."""
        self.drafts[name] = draft = draft_in(self.folder, PurePosixPath(name).suffix)
        self.data_files += [name] * is_data
        with self.naming(name):
            yield draft
            flush(draft)

    def finish(self, summary: dict[str, Any]) -> None:
        """`summary` must have "files", the inputs."""
        self.names = [*self.drafts, SUMMARY]
        facts = {"version": __version__, "command": self.command, **summary, "outputs": self.names}
        facts |= {"data_files": self.data_files} if self.data_files else {}
        with self.writing(SUMMARY) as draft:
            draft.write_text(json.dumps(facts, indent=1) + "\n", encoding="utf-8")
        # In this order, whenever a kill comes, the summary lists all the outputs that are there.
        with self._lock(), naming(self.folder):
            for path in self._earlier_outputs():
                if path.name != SUMMARY:
                    path.unlink()
                    self._made += [
                        self.folder / own for own in path.relative_to(self.folder).parents
                    ][:-1]
            for name in reversed(self.names):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                self.drafts[name].replace(self.folder / name)
