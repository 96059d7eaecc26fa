"""Quantizes many files: where each output goes, and workers that keep every core busy."""

import multiprocessing
import os
import signal
import warnings
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gpukm.backends.numpy.threads import CORES
from gpukm.color import palette_files
from gpukm.color.decoding import SUFFIXES, as_picture
from gpukm.color.quantization import learn_palette, quantize
from gpukm.errors import describe

OUTPUT_SUFFIXES = (".png", ".apng", ".gif")


class Job(NamedTuple):
    source: Path
    target: Path
    exports: tuple[tuple[str, Path], ...]
    refusal: str = ""  # why it must not be written


class Outcome(NamedTuple):
    job: Job
    failure: str = ""
    source_bytes: int = 0
    target_bytes: int = 0
    colors: int = 0
    psnr: float = 0.0


def find_images(inputs: list[Path], output: Path) -> list[Path]:
    """The files named, and the images under the folders named, less those under `output`."""

    def raise_error(error: OSError) -> None:
        raise error

    found: list[Path] = []
    for given in inputs:
        if not given.is_dir():
            found.append(given)
            continue
        for folder, subfolders, names in os.walk(given, onerror=raise_error):
            subfolders[:] = sorted(
                name
                for name in subfolders
                if not name.startswith(".") and Path(folder, name).resolve() != output.resolve()
            )
            visible = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            found += [path for path in visible if path.suffix.lower() in SUFFIXES]
    if not found:
        raise ValueError(f"there are no images in {', '.join(map(str, inputs))}.")
    return list({os.path.abspath(path): path for path in found}.values())


def plan_jobs(
    inputs: list[Path],
    output: Path,
    suffix: str | None,
    exports: Iterable[str],
    also_read: Iterable[Path],
) -> list[Job]:
    """One file may be given its output's name; otherwise `output` is a folder that mirrors them."""
    sources = find_images(inputs, output)
    is_named = len(inputs) == 1 and not inputs[0].is_dir() and not output.is_dir()
    is_named = is_named and output.suffix.lower() in SUFFIXES
    if is_named and output.suffix.lower() not in ([suffix] if suffix else OUTPUT_SUFFIXES):
        raise ValueError(f"cannot write {output}: the name must end in {suffix or '.png or .gif'}.")
    targets = [output] if is_named else _mirrored(inputs, sources, output, suffix or ".png")
    originals = {_identity(path) for path in (*sources, *also_read)} - {None}
    jobs, claimed = [], {str(target).casefold() for target in targets}
    for source, target in zip(sources, targets, strict=True):
        beside = tuple(
            (kind, target.with_name(target.stem + palette_files.SUFFIXES[kind])) for kind in exports
        )
        written = [target, *(path for _, path in beside)]
        clash = next((path for path in written if _identity(path) in originals), None)
        if (
            not is_named
            and target.exists()
            and _identity(target.parent) == _identity(source.parent)
        ):
            clash = target  # a neighbour of the same name is as likely an original as an old output
        refusal = (
            f"writing {clash} would overwrite an original; choose another output." if clash else ""
        )
        for _, path in beside:
            if str(path).casefold() in claimed:
                refusal = f"{path} would be written twice; rename {source}."
        jobs.append(Job(source, target, beside, refusal))
    return jobs


def unfinished(jobs: list[Job]) -> list[Job]:
    """Jobs with no output yet, and their namesakes, whose outputs' names they may have changed."""

    def stem(job: Job) -> str:
        return str(job.source.with_suffix("")).casefold()

    waiting = {stem(job) for job in jobs if not job.target.exists()}
    return [job for job in jobs if stem(job) in waiting]


def _mirrored(inputs: list[Path], sources: list[Path], output: Path, suffix: str) -> list[Path]:
    """a.jpg becomes a.png, or a.jpg.png where another input would get that name, in any case."""
    is_one_folder = len(inputs) == 1 and inputs[0].is_dir()
    folders = [os.path.abspath(path if is_one_folder else path / "..") for path in inputs]
    root = os.path.commonpath(folders)
    relative = [Path(os.path.relpath(source, root)) for source in sources]
    wanted = Counter(str(path.with_suffix(suffix)).casefold() for path in relative)
    taken, targets = set(wanted), []
    for path in relative:
        name = str(path.with_suffix(suffix))
        key = name.casefold()
        if wanted[key] > 1 and path.suffix == suffix:
            wanted[key] = 0  # this one keeps the plain name, and the others do not
        elif wanted[key] != 1:
            name = f"{path}{suffix}"
            while name.casefold() in taken:
                name += suffix
            taken.add(name.casefold())
        targets.append(output / name)
    return targets


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def convert(job: Job, settings: dict[str, Any]) -> Outcome:
    """One bad file must not stop the rest, so its error is returned."""
    if job.refusal:
        return Outcome(job, job.refusal)
    try:
        result = quantize(job.source, **settings)
        for kind, path in job.exports:  # first, so that an output's presence means the job is done
            palette_files.write_palette(path, result.palette, kind)
        result.save(job.target)
        sizes = job.source.stat().st_size, job.target.stat().st_size
    except (OSError, ValueError, MemoryError) as error:
        message = describe(error)
        return Outcome(job, message if job.source.name in message else f"{job.source}: {message}")
    return Outcome(job, "", *sizes, len(result.palette), result.psnr)


def shared_palette(jobs: list[Job], settings: dict[str, Any]) -> np.ndarray:
    """One palette for every source that can be read; `convert` reports those that cannot."""

    def readable() -> Iterator[np.ndarray]:
        for job in jobs:
            with suppress(OSError, ValueError):
                yield as_picture(job.source, in_srgb=True).frames

    return learn_palette(readable(), **settings)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops the queue; files stay whole
    threadpool_limits(1)
    warnings.formatwarning = lambda message, *_, **__: f"gpukm: warning: {message}\n"


def convert_all(jobs: list[Job], settings: dict[str, Any]) -> Iterator[Outcome]:
    """Outcomes in order. Only a few images are in memory at once."""
    with CORES.borrow():
        workers = min(CORES.count, len(jobs))
    if workers <= 1:
        yield from (convert(job, settings) for job in jobs)
        return
    pool: Executor
    if settings["device"] == "cpu":  # small images are mostly Python's time, which threads share
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    else:
        pool = ThreadPoolExecutor(workers)
    try:
        running: deque[Future[Outcome]] = deque()
        for job in jobs:
            running.append(pool.submit(convert, job, settings))
            if len(running) >= 8 * workers:
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        pool.shutdown(cancel_futures=True)
