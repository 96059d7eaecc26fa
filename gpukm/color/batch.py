"""Quantizes many files. Workers keep every core busy, and small images share their launches."""

import io
import signal
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gpukm.backends.numpy.threads import CORES
from gpukm.backends.pixels import mean_squared_error, squared_error, to_codes
from gpukm.backends.select import choose_backend
from gpukm.color import result as results
from gpukm.color.decoding import read_picture
from gpukm.color.jobs import STREAM, Job, export_path
from gpukm.color.palette_files import encode_palette
from gpukm.color.picture import Picture
from gpukm.color.png_reader import SIGNATURE
from gpukm.color.quality import QualityError
from gpukm.color.quantization import Recipe, check_quality, quantize_pictures, shared_palette
from gpukm.errors import describe
from gpukm.io.atomic import check_outputs, replacing

# Exit statuses. The last two are pngquant's.
FAILED = 1
TOO_LARGE = 98
TOO_POOR = 99
# A worker takes up to this many files at a time, and quantizes up to this many pixels together.
TASK_FILES = 64
BATCH_PIXELS = 2**22
# Less work than this is done before a new process would have started.
PROCESS_FILES = 24
PROCESS_BYTES = 2**22
WRITERS = 8  # most wait for the disk, which commits their files together
_ERRORS = (OSError, ValueError, MemoryError)


class Settings(NamedTuple):
    recipe: Recipe
    device: str
    strip: bool = False
    skip_if_larger: bool = False


class Outcome(NamedTuple):
    job: Job
    status: int = 0
    message: str = ""  # why nothing was written
    source_bytes: int = 0
    target_bytes: int = 0
    colors: int = 0
    psnr: float = 0.0
    quality: int | None = None
    changes: tuple[str, ...] = ()


class _Loaded(NamedTuple):
    job: Job
    picture: Picture  # as the output's format can hold it
    frames: np.ndarray  # what the output is measured against
    size: int
    original: bytes  # only if it goes to standard output


def _load(job: Job, in_srgb: bool, strip: bool) -> _Loaded:
    data = sys.stdin.buffer.read() if job.source == STREAM else job.source.read_bytes()
    is_gif = job.file_format == "gif"
    picture = read_picture(io.BytesIO(data), _name(job), in_srgb or strip or is_gif)
    frames = picture.frames
    if strip:
        picture = picture._replace(appearance=picture.appearance._replace(dpi=None))
    if is_gif and results.has_partial_alpha(frames):
        warnings.warn(results.ROUNDED_ALPHA, stacklevel=2)
        picture = picture._replace(frames=results.with_plain_alpha(frames))
    return _Loaded(job, picture, frames, len(data), data if job.target == STREAM else b"")


def _name(job: Job) -> str:
    return "standard input" if job.source == STREAM else str(job.source)


def _failure(job: Job, error: BaseException) -> Outcome:
    message = describe(error)
    return Outcome(job, FAILED, message if _name(job) in message else f"{_name(job)}: {message}")


def convert(jobs: list[Job], settings: Settings) -> list[Outcome]:
    """One bad file must not stop the rest, so its error is returned."""
    outcomes: dict[Job, Outcome] = {}
    waiting: list[_Loaded] = []
    pixels = 0
    for job in jobs:
        try:
            if job.refusal:
                outcomes[job] = Outcome(job, FAILED, job.refusal)
                continue
            waiting.append(_load(job, settings.recipe.needs_srgb, settings.strip))
        except _ERRORS as error:
            outcomes[job] = _failure(job, error)
            continue
        pixels += waiting[-1].frames[..., 0].size
        if pixels >= BATCH_PIXELS:
            outcomes |= {outcome.job: outcome for outcome in _convert_loaded(waiting, settings)}
            waiting, pixels = [], 0
    outcomes |= {outcome.job: outcome for outcome in _convert_loaded(waiting, settings)}
    return [outcomes[job] for job in jobs]


def _convert_loaded(batch: list[_Loaded], settings: Settings) -> Iterator[Outcome]:
    if not batch:
        return
    backend = choose_backend(settings.device).backend
    try:
        found = quantize_pictures(backend, [each.picture for each in batch], settings.recipe)
    except _ERRORS as error:
        if len(batch) == 1:
            yield _failure(batch[0].job, error)
        else:  # alone, only the one at fault fails
            for each in batch:
                yield from _convert_loaded([each], settings)
        return

    def write(each: _Loaded, result: results.Quantized) -> Outcome:
        try:
            return _write(each, result, settings)
        except _ERRORS as error:
            return _failure(each.job, error)

    if len(batch) == 1:
        yield write(batch[0], found[0])
        return
    with ThreadPoolExecutor(WRITERS) as pool:
        yield from pool.map(write, batch, found)


def _write(loaded: _Loaded, result: results.Quantized, settings: Settings) -> Outcome:
    job = loaded.job
    try:
        check_quality(result, settings.recipe)
    except QualityError as error:
        return _skipped(loaded, TOO_POOR, str(error))
    is_marked = not (settings.strip or job.target == STREAM)  # so a later run may replace it
    data = results.encode(result, job.file_format, is_marked)
    if settings.skip_if_larger and len(data) >= loaded.size:
        return _skipped(loaded, TOO_LARGE, f"its {loaded.size:,} bytes would become {len(data):,}.")
    palette = results.file_palette(result.palette, job.file_format)
    if job.target == STREAM:
        sys.stdout.buffer.write(data)
    else:
        # The image comes last, so that its presence means the job is done.
        files = {
            export_path(job.target, kind): encode_palette(palette, kind) for kind in job.exports
        }
        files[job.target] = data
        check_outputs(files, [])
        with replacing(*files) as drafts:
            for draft, content in zip(drafts, files.values(), strict=True):
                draft.write_bytes(content)
        for path in job.stale:
            path.unlink(missing_ok=True)
    mse = result.mse
    if job.file_format == "gif" and (
        loaded.frames is not loaded.picture.frames or results.has_partial_alpha(result.palette)
    ):
        mse = _error_against(loaded.frames, to_codes(palette), result.indices)
    facts = len(palette), results.as_psnr(mse), result.quality, loaded.picture.changes
    return Outcome(job, 0, "", loaded.size, len(data), *facts)


def _skipped(loaded: _Loaded, status: int, reason: str) -> Outcome:
    if loaded.job.target == STREAM:  # whatever reads the pipe still gets an image
        sys.stdout.buffer.write(loaded.original)
    return Outcome(loaded.job, status, f"{_name(loaded.job)} was skipped: {reason}")


def _error_against(frames: np.ndarray, codes: np.ndarray, indices: np.ndarray) -> float:
    pixels, shown = frames.reshape(indices.size, -1), indices.ravel()
    tiles = (slice(start, start + 2**17) for start in range(0, len(shown), 2**17))
    total = sum(int(squared_error(to_codes(pixels[t]), codes[shown[t]]).sum()) for t in tiles)
    return mean_squared_error(total, len(shown))


def learn_shared(jobs: list[Job], settings: Settings) -> np.ndarray:
    """One palette for every source that can be read; `convert` reports those that cannot."""

    def readable() -> Iterator[np.ndarray]:
        for job in jobs:
            with suppress(*_ERRORS):
                yield _load(job, True, False).picture.frames

    return shared_palette(choose_backend(settings.device).backend, readable(), settings.recipe)[0]


def _start_worker() -> None:
    from threadpoolctl import threadpool_limits

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops the queue; files stay whole
    threadpool_limits(1)
    warnings.formatwarning = lambda message, *_, **__: f"gpukm: warning: {message}\n"


def _outline(job: Job) -> tuple[int, int]:
    """A PNG's rough height and its width. Other files keep their order."""
    with suppress(OSError):
        if job.source.is_file():
            with job.source.open("rb") as file:
                head = file.read(24)
            if head.startswith(SIGNATURE):
                return int.from_bytes(head[20:24]) // 32, int.from_bytes(head[16:20])
    return 0, 0


def _tasks(jobs: list[Job], sizes: list[int], workers: int) -> Iterator[list[Job]]:
    """Runs of jobs, shorter toward the end so that the workers finish together."""
    start, left = 0, sum(sizes)
    while start < len(jobs):
        stop, taken = start + 1, sizes[start]
        most = min(PROCESS_BYTES * 2, left / (2 * workers))
        while stop < min(len(jobs), start + TASK_FILES) and taken + sizes[stop] <= most:
            stop, taken = stop + 1, taken + sizes[stop]
        yield jobs[start:stop]
        start, left = stop, left - taken


def convert_all(jobs: list[Job], settings: Settings) -> Iterator[Outcome]:
    """An outcome for each job. Only a batch for each worker is in memory at once."""
    if len(jobs) <= 1:
        yield from convert(jobs, settings)
        return
    with CORES.borrow():
        workers = min(CORES.count, len(jobs))
    is_long = len(jobs) >= PROCESS_FILES
    if is_long and settings.device == "cpu" and settings.recipe.dither:
        jobs = sorted(jobs, key=_outline)  # images of one size are dithered together
    sizes = [job.source.stat().st_size if job.source.is_file() else 0 for job in jobs]
    is_long = is_long or sum(sizes) >= PROCESS_BYTES
    pool: Executor
    if settings.device == "cpu" and workers > 1 and is_long:  # threads would share Python's time
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    else:  # while one thread waits for the card, the others decode and encode
        pool = ThreadPoolExecutor(workers)
    try:
        running: deque[Future[list[Outcome]]] = deque()
        for task in _tasks(jobs, sizes, workers):
            running.append(pool.submit(convert, task, settings))
            if len(running) >= 4 * workers:
                yield from running.popleft().result()
        for future in running:
            yield from future.result()
    finally:
        pool.shutdown(cancel_futures=True)
