"""Plans a run over many files: where each output goes, and which files it may replace."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpukm.color import gif, palette_files, png_reader, png_writer
from gpukm.color.decoding import SUFFIXES
from gpukm.color.result import FILE_FORMATS

STREAM = Path("-")  # standard input or output


class Naming(NamedTuple):
    """What the caller said about outputs."""

    output: Path | None
    ending: str | None  # takes the place of each input's suffix
    file_format: str | None
    exports: tuple[str, ...]
    force: bool


class Job(NamedTuple):
    source: Path
    target: Path
    file_format: str
    exports: tuple[str, ...] = ()
    stale: tuple[Path, ...] = ()  # earlier exports that would not match the new output
    refusal: str = ""  # why it must not be written


class Existing(NamedTuple):
    palette: np.ndarray | None = None
    is_ours: bool = False


def export_path(target: Path, kind: str) -> Path:
    return target.with_name(target.stem + palette_files.SUFFIXES[kind])


def existing_output(path: Path) -> Existing:
    """What an earlier run left at `path`, if anything."""
    try:
        data = path.read_bytes() if path.is_file() else b""
        if data.startswith(png_reader.SIGNATURE):
            return Existing(*png_writer.written_palette(data))
        return (
            Existing(*gif.written_palette(data)) if data.startswith(gif.SIGNATURES) else Existing()
        )
    except (OSError, ValueError):
        return Existing()


def find_images(inputs: list[Path], output: Path | None) -> list[Path]:
    """The files named, and the images under the folders named, less those under `output`."""

    def raise_error(error: OSError) -> None:
        raise error

    found: list[Path] = []
    left_out = output and output.resolve()
    for given in inputs:
        if not given.is_dir():
            found.append(given)
            continue
        for folder, subfolders, names in os.walk(given, onerror=raise_error):
            subfolders[:] = sorted(
                name
                for name in subfolders
                if not name.startswith(".") and Path(folder, name).resolve() != left_out
            )
            visible = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            found += [path for path in visible if path.suffix.lower() in SUFFIXES]
    if not found:
        raise ValueError(f"there are no images in {', '.join(map(str, inputs))}.")
    return list({os.path.abspath(path): path for path in found}.values())


def plan_jobs(inputs: list[Path], naming: Naming, also_read: Iterable[Path]) -> list[Job]:
    """One file may be given its output's name. Otherwise outputs mirror the inputs in a folder, or
    lie beside them.
    """
    output, is_one_file = naming.output, len(inputs) == 1 and not inputs[0].is_dir()
    if STREAM in (*inputs, output):
        if not is_one_file:
            raise ValueError("- stands for one image, so give no other input.")
        output = output or STREAM
    if output == STREAM:
        if naming.exports:
            raise ValueError("--export-palette needs an output file to write beside, not -.")
        return [Job(inputs[0], STREAM, naming.file_format or "png")]
    if output is None and naming.ending is None:
        raise ValueError(
            "say where to write: -o with a file or folder, or --ext beside each input."
        )

    is_file = output is not None and output.suffix.lower() in SUFFIXES and not output.is_dir()
    is_named = is_one_file and is_file
    if inputs == [STREAM] and not is_named:
        raise ValueError("standard input has no name, so -o must be a .png or .gif file, or -.")
    ending = naming.ending or f".{naming.file_format or 'png'}"
    if "/" in ending or os.sep in ending:
        raise ValueError(f"--ext is the end of a file's name, so it cannot be {ending!r}.")
    name = str(output) if is_named else f"NAME{ending}"
    file_format = FILE_FORMATS.get(Path(name).suffix.lower())
    if file_format is None or file_format != (naming.file_format or file_format):
        allowed = f".{naming.file_format}" if naming.file_format else ".png or .gif"
        raise ValueError(f"cannot write {name}: the name must end in {allowed}.")

    if output and is_named:
        sources, targets = inputs, [output]
    else:
        sources = find_images(inputs, output)
        if os.path.abspath(_places(inputs, sources[:1], output)[0]) == os.path.abspath(sources[0]):
            sources = _without_outputs(sources, inputs, ending)
        targets = _named(_places(inputs, sources, output), ending)
    read = {_identity(path) for path in (*sources, *also_read) if path != STREAM} - {None}
    claimed = {str(target).casefold() for target in targets}
    jobs = (Job(*pair, file_format, naming.exports) for pair in zip(sources, targets, strict=True))
    return [_checked(job, read, claimed, is_named, naming.force) for job in jobs]


def _checked(job: Job, read: set, claimed: set[str], is_named: bool, force: bool) -> Job:
    """The job with its stale exports, or with the reason why it must not run."""
    source, target = job.source, job.target
    old, foreign, stale = existing_output(target), [], []
    if _identity(target) in read:
        remedy = "choose another output, since not even --force writes over an input"
        return job._replace(refusal=f"writing {target} would overwrite an original; {remedy}.")
    if os.path.lexists(target) and not (old.is_ours or is_named):
        foreign.append(target)
    for kind in palette_files.SUFFIXES:
        path, is_wanted = export_path(target, kind), kind in job.exports
        is_busy = str(path).casefold() in claimed
        if is_wanted and is_busy:
            return job._replace(refusal=f"{path} would be written twice; rename {source}.")
        if is_busy or not os.path.lexists(path):
            continue
        if _identity(path) in read:
            if is_wanted:
                refusal = f"writing {path} would overwrite an original; choose another output."
                return job._replace(refusal=refusal)
        elif not _is_export(path, kind, old.palette):
            foreign += [path] * is_wanted
        elif not is_wanted:
            stale.append(path)
    if foreign and not force:
        return job._replace(
            refusal=f"writing {foreign[0]} would overwrite an original, or a file changed since "
            "gpukm wrote it; choose another output, or add --force."
        )
    return job._replace(stale=tuple(stale))


def _is_export(path: Path, kind: str, palette: np.ndarray | None) -> bool:
    """Whether the file is exactly what exporting the old output's palette gave."""
    if palette is None or not path.is_file():
        return False
    return path.read_bytes() == palette_files.encode_palette(palette, kind)


def unfinished(jobs: list[Job]) -> list[Job]:
    """Jobs with no output yet, and their namesakes, whose outputs' names they may have changed."""

    def stem(job: Job) -> str:
        return str(job.source.with_suffix("")).casefold()

    waiting = {stem(job) for job in jobs if not job.target.exists()}
    return [job for job in jobs if stem(job) in waiting]


def earlier_palette(jobs: list[Job]) -> np.ndarray | None:
    """The palette that the existing outputs share, which new ones must get too."""
    first: tuple[Path, np.ndarray] | None = None
    for target in (job.target for job in jobs if job.target.exists()):
        palette = existing_output(target).palette
        if palette is None or (first and not np.array_equal(palette, first[1])):
            other = f"the palette of {first[0]}" if first else "a palette"
            raise ValueError(
                f"{target} does not have {other}, so there is none for new images to share; "
                "run without --skip-existing."
            )
        first = first or (target, palette)
    return first[1] if first else None


def _without_outputs(found: list[Path], inputs: list[Path], ending: str) -> list[Path]:
    """What an earlier run wrote beside its sources is not an input, unless it is named."""
    made = {path.with_name(path.stem + ending) for path in found if not path.name.endswith(ending)}
    made |= {path.with_name(path.name + ending) for path in found}
    made -= set(inputs)
    is_telling = Path(f"NAME{ending}").stem != "NAME"  # such as -small.png, and unlike .png
    outputs = {path for path in made if is_telling or existing_output(path).is_ours}
    outputs |= {export_path(path, "swatch") for path in outputs}
    return [path for path in found if path not in outputs]


def _places(inputs: list[Path], sources: list[Path], output: Path | None) -> list[Path]:
    if output is None:
        return sources
    is_one_folder = len(inputs) == 1 and inputs[0].is_dir()
    folders = [os.path.abspath(path if is_one_folder else path / "..") for path in inputs]
    root = os.path.commonpath(folders)
    return [output / os.path.relpath(source, root) for source in sources]


def _named(places: list[Path], ending: str) -> list[Path]:
    """a.jpg becomes a.png, or a.jpg.png where another input would get that name, in any case."""
    plain = [str(path.with_name(path.stem + ending)) for path in places]
    wanted = Counter(name.casefold() for name in plain)
    taken, targets = set(wanted), []
    for path, name in zip(places, plain, strict=True):
        key = name.casefold()
        if wanted[key] > 1 and name.endswith(path.suffix):
            wanted[key] = 0  # this one keeps the plain name, and the others do not
        elif wanted[key] != 1:
            name = f"{path}{ending}"
            while name.casefold() in taken:
                name += ending
            taken.add(name.casefold())
        targets.append(Path(name))
    return targets


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None
