"""Writes indexed PNG and APNG, compressed by libdeflate."""

import struct
import zlib
from collections.abc import Iterator
from fractions import Fraction

import deflate
import numpy as np

from gpukm.color.picture import KEEP, Appearance, bounding_box
from gpukm.color.png_reader import INDEXED, SIGNATURE, chunk, chunks_of, palette_in

# A private chunk that says who wrote the file. Its name tells editors to drop it.
MARK = b"gpKM"
# The first level with near-optimal parsing: 6% smaller than zlib's best, in about the same time.
LEVEL = 10
# Noisy lines gain least from it, and would spend most of their time in it. They are those that
# take this many bytes a pixel, unless the image is so small that the time does not matter.
NOISY_LEVEL = 7
NOISY_BYTES = 0.3
SMALL_PIXELS = 2**14
# Layouts are compared at a quick level, on about this many pixels from a few bands of lines.
TRIAL_LEVEL = 5
TRIAL_PIXELS = 2**13
TRIAL_BANDS = 4
# A sample flatters a filter, since long matches come mostly without one.
FILTER_HANDICAP = 1.04
NO_FILTER, PAETH = 0, 4
# The entry added so that an animation can leave pixels as they are. No learned palette has it.
UNCHANGED = (1, 2, 3, 0)


def encode_png(frames: np.ndarray, palette: np.ndarray, look: Appearance, is_marked: bool) -> bytes:
    """`frames` holds indices into the RGBA `palette`; `look` has a duration for each."""
    count, height, width = frames.shape
    if count > 1 and palette[:, 3].all() and len(palette) < 256:
        palette = np.vstack([palette, np.array(UNCHANGED, np.uint8)])
    depth = next(bits for bits in (1, 2, 4, 8) if len(palette) <= 2**bits)
    if count == 1 and depth == 4:  # whole bytes can match where packed ones are out of step
        sample = _sample(frames[0])
        depth = min((4, 8), key=lambda bits: _trial_size(_lines(sample, bits, NO_FILTER)))
    chunks = [(b"IHDR", struct.pack(">II5B", width, height, depth, INDEXED, 0, 0, 0))]
    chunks += [(MARK, b"")] * is_marked
    chunks += _appearance(look)
    chunks.append((b"PLTE", palette[:, :3].tobytes()))
    if alphas := palette[:, 3].tobytes().rstrip(b"\xff"):
        chunks.append((b"tRNS", alphas))
    if count == 1:
        chunks.append((b"IDAT", _compressed([frames[0]], depth)[1]))
    else:
        chunks.append((b"acTL", struct.pack(">II", count, look.plays)))
        chunks += _animation(frames, palette[:, 3], depth, look.durations)
    return b"".join([SIGNATURE, *(chunk(*each) for each in chunks), chunk(b"IEND", b"")])


def written_palette(data: bytes) -> tuple[np.ndarray | None, bool]:
    """The palette that `encode_png` was given, and whether the file bears the mark."""
    chunks = dict(chunks_of(data))
    if b"PLTE" not in chunks or chunks.get(b"IHDR", b"")[9:10] != bytes([INDEXED]):
        return None, False
    palette = palette_in(chunks)
    return palette[: len(palette) - (tuple(palette[-1]) == UNCHANGED)], MARK in chunks


def _appearance(look: Appearance) -> Iterator[tuple[bytes, bytes]]:
    if look.cicp:
        yield b"cICP", look.cicp
        yield from look.light_levels
    if look.icc_profile:
        yield b"iCCP", b"ICC\0\0" + zlib.compress(look.icc_profile, 9)
    for kind, values in ((b"gAMA", look.gamma and [look.gamma]), (b"cHRM", look.chromaticity)):
        if values:
            yield kind, struct.pack(f">{len(values)}I", *(round(1e5 * value) for value in values))
    if look.dpi:
        yield b"pHYs", struct.pack(">IIB", *(round(dots / 0.0254) for dots in look.dpi), 1)


def _animation(
    frames: np.ndarray, alphas: np.ndarray, depth: int, durations: tuple[float, ...]
) -> Iterator[tuple[bytes, bytes]]:
    """A frame holds only the rectangle that changed, with unchanged pixels clear if that pays."""
    for number, (frame, duration) in enumerate(zip(frames, durations, strict=True)):
        changed = frame != frames[number - 1] if number else np.ones(frame.shape, bool)
        rows, columns = box = bounding_box(changed)
        choices = [frame[box]]
        if number and not alphas.all() and (alphas[frame[changed]] == 255).all():
            choices.append(np.where(changed[box], frame[box], np.uint8(alphas.argmin())))
        is_blended, stream = _compressed(choices, depth)
        seconds = min(duration / 1000, 65535)
        delay = Fraction(seconds).limit_denominator(int(65535 / max(seconds, 1)))
        place = *choices[0].shape[::-1], columns.start, rows.start
        timing = delay.numerator, delay.denominator, KEEP, is_blended
        yield b"fcTL", struct.pack(">5I2H2B", max(2 * number - 1, 0), *place, *timing)
        yield (b"fdAT", struct.pack(">I", 2 * number) + stream) if number else (b"IDAT", stream)


def _compressed(choices: list[np.ndarray], depth: int) -> tuple[int, bytes]:
    """Which of these images is likely to compress best, and its stream."""
    samples = [_sample(indices) for indices in choices]
    trials = {
        (number, kind): handicap * _trial_size(_lines(sample, depth, kind))
        for number, sample in enumerate(samples)
        for kind, handicap in ((NO_FILTER, 1), (PAETH, FILTER_HANDICAP))
    }
    number, kind = min(trials, key=trials.__getitem__)
    is_noisy = trials[number, kind] >= NOISY_BYTES * samples[0].size
    level = NOISY_LEVEL if is_noisy and choices[0].size > SMALL_PIXELS else LEVEL
    return number, bytes(deflate.zlib_compress(_lines(choices[number], depth, kind).data, level))


def _trial_size(lines: np.ndarray) -> int:
    return len(deflate.zlib_compress(lines.data, TRIAL_LEVEL))


def _sample(indices: np.ndarray) -> np.ndarray:
    height, width = indices.shape
    lines = max(6, TRIAL_PIXELS // (TRIAL_BANDS * width))
    if TRIAL_BANDS * lines >= height:
        return indices
    tops = (2 * np.arange(TRIAL_BANDS) + 1) * (height - lines) // (2 * TRIAL_BANDS)
    return indices[(tops[:, None] + np.arange(lines)).ravel()]


def _lines(indices: np.ndarray, depth: int, kind: int) -> np.ndarray:
    """Packed and filtered lines, each after its filter's number."""
    per_byte = 8 // depth
    lines = np.zeros((len(indices) + 1, 1 - indices.shape[1] // -per_byte), np.uint8)
    for place in range(per_byte):
        part = indices[:, place::per_byte]
        lines[1:, 1 : 1 + part.shape[1]] |= part << (8 - depth * (place + 1))
    if kind == PAETH:
        step = max(1, 2**16 // lines.shape[1])
        for bottom in range(len(lines), 1, -step):  # upward, so the line above is still unfiltered
            band = lines[max(bottom - step - 1, 0) : bottom]
            left, up, corner = band[1:, :-1], band[:-1, 1:], band[:-1, :-1]
            across, down = (np.subtract(side, corner, dtype=np.int16) for side in (up, left))
            to_left, to_up, to_corner = np.abs(across), np.abs(down), np.abs(across + down)
            other = np.where(to_up <= to_corner, up, corner)
            band[1:, 1:] -= np.where(to_left <= np.minimum(to_up, to_corner), left, other)
    lines[:, 0] = kind
    return lines[1:].ravel()
