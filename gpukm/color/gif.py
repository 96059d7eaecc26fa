"""Reads and writes GIF's blocks. Pillow does the LZW coding; frames behave as in a browser."""

import struct
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpukm.color.picture import (
    CLEAR,
    KEEP,
    RESTORE,
    Appearance,
    Patch,
    Picture,
    bounding_box,
    check_size,
    compose,
)

SIGNATURES = (b"GIF87a", b"GIF89a")
MARK = b"\x21\xff\x0bGPUKM   1.0\0"  # an application block that says who wrote the file
MOST_SIDE = MOST_DELAY = 65535
# In hundredths of a second. Browsers stretch any shorter delay to a tenth of a second.
SHORTEST_DELAY = 2
_DISPOSALS = {2: CLEAR, 3: RESTORE, 4: RESTORE}


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    colors: bytes
    stream: bytes  # the code size, then the blocks
    disposal: int
    delay: int
    clear: int | None


def _parse(data: bytes) -> tuple[list[_Frame], int, bytes | None]:
    """The frames, the number of plays, and any ICC profile."""

    def table_end(at: int, flags: int) -> int:
        return at + (3 << 1 + flags % 8 if flags & 0x80 else 0)

    def blocks(at: int) -> tuple[list[bytes], int]:
        found = []
        while size := data[at]:
            found.append(data[at + 1 : at + 1 + size])
            at += 1 + size
        return found, at + 1

    frames: list[_Frame] = []
    plays, profile, control = 1, None, bytes(4)
    try:
        at = table_end(13, data[10])
        shared = data[13:at]
        while at < len(data) and data[at] != 0x3B:
            if data[at] == 0x21:
                label, (parts, at) = data[at + 1], blocks(at + 2)
                if label == 0xF9 and parts and len(parts[0]) >= 4:
                    control = parts[0]
                elif parts[:1] in ([b"NETSCAPE2.0"], [b"ANIMEXTS1.0"]) and parts[1][0] == 1:
                    repeats = int.from_bytes(parts[1][1:3], "little")
                    plays = repeats and repeats + 1
                elif parts[:1] == [b"ICCRGBG1012"]:
                    profile = b"".join(parts[1:])
            elif data[at] == 0x2C:
                left, top, width, height, flags = struct.unpack_from("<4HB", data, at + 1)
                start = table_end(at + 10, flags)
                colors, at = data[at + 10 : start] or shared, blocks(start + 1)[1]
                options, delay, clear = struct.unpack_from("<BHB", control)
                image = left, top, width, height, bool(flags & 0x40), colors, data[start:at]
                frames.append(
                    _Frame(*image, options >> 2 & 7, delay, clear if options & 1 else None)
                )
                control = bytes(4)
            else:
                at += 1
    except (IndexError, struct.error):
        raise ValueError("it is cut short.") from None
    if not frames:
        raise ValueError("it has no frames.")
    return frames, plays, profile


def _palette(frame: _Frame) -> np.ndarray:
    colors = np.frombuffer(frame.colors.ljust(768, b"\0"), np.uint8).reshape(256, 3)
    palette = np.column_stack([colors, np.full(256, 255, np.uint8)])
    if frame.clear is not None:
        palette[frame.clear] = 0
    return palette


def read_gif(data: bytes) -> Picture:
    frames, plays, profile = _parse(data)
    width, height = struct.unpack_from("<HH", data, 6)
    first = frames[0]  # a browser widens the screen to hold it
    width, height = max(width, first.left + first.width), max(height, first.top + first.height)

    def patches() -> Iterator[Patch]:
        for frame in frames:
            check_size(len(frames), frame.height, frame.width)
            size, coding = (frame.width, frame.height), (frame.stream[0], frame.is_interlaced, -1)
            indices = np.asarray(Image.frombytes("L", size, frame.stream[1:], "gif", *coding))
            rgba = _palette(frame).view("<u4")[indices].view(np.uint8)
            disposal = _DISPOSALS.get(frame.disposal, KEEP)
            yield Patch(rgba, frame.top, frame.left, frame.clear is not None, disposal)

    durations = tuple(10.0 * frame.delay for frame in frames)
    look = Appearance(profile, durations=durations, plays=plays)
    return Picture(compose(patches(), len(frames), height, width), look)


def written_palette(data: bytes) -> tuple[np.ndarray, bool]:
    """The palette that `encode_gif` was given, and whether the file bears the mark."""
    first = _parse(data)[0][0]
    colors = np.frombuffer(first.colors, np.uint8).reshape(-1, 3)
    size = 2 + np.flatnonzero((colors[1:] != colors[:-1]).any(axis=1)).max(initial=-1)
    size = max(size, 1 + (first.clear or 0))
    return _palette(first)[:size], data.startswith(MARK, 13 + len(first.colors))


def encode_gif(frames: np.ndarray, palette: np.ndarray, look: Appearance, is_marked: bool) -> bytes:
    """`frames` holds indices into the RGBA `palette`, whose alphas are all 0 or 255."""
    count, height, width = frames.shape
    if max(height, width) > MOST_SIDE:
        raise ValueError(f"it is {width:,} x {height:,}, and a GIF's sides end at {MOST_SIDE:,}.")
    clear = None if palette[:, 3].all() else int(palette[:, 3].argmin())
    if np.count_nonzero(palette[:, 3] == 0) > 1:
        frames = np.where(palette[:, 3], np.arange(len(palette)), clear or 0).astype("u1")[frames]
    needs_spare = count > 1 and clear is None and len(palette) < 256
    bits = max(1, (len(palette) + needs_spare - 1).bit_length())
    table = palette[np.arange(2**bits).clip(max=len(palette) - 1), :3]
    screen = struct.pack("<HH3B", width, height, 0xF0 | bits - 1, clear or 0, 0)
    parts = [SIGNATURES[1], screen, table.tobytes(), MARK * is_marked]
    if count > 1 and look.plays != 1:
        repeats = min(max(look.plays - 1, 0), 65535)
        parts.append(b"\x21\xff\x0bNETSCAPE2.0\x03\x01" + struct.pack("<H", repeats) + b"\0")

    delays = _delays(look.durations) if count > 1 else {0: 0}
    if len(delays) < count:
        warnings.warn(
            f"a GIF shows at most 50 frames a second, so {count - len(delays):,} of {count:,} "
            "frames were left out to keep the speed.",
            stacklevel=4,
        )
    shown = list(delays)
    canvas = None if clear is None else np.full((height, width), clear, np.uint8)
    for number, following in zip(shown, [*shown[1:], None], strict=True):
        frame = frames[number]
        changed = frame != canvas if number else np.ones(frame.shape, bool)
        # Drawing cannot make a pixel clear, so the frame before must wipe its own rectangle.
        vanishing = np.zeros(frame.shape, bool)
        if clear is not None and following is not None:
            vanishing = (frames[following] == clear) & (frame != clear)
        box, wipes = bounding_box(changed | vanishing), bool(vanishing.any())
        stream, skip = _smaller_stream(frame[box], changed[box], clear, bits)
        if count > 1 or skip is not None:
            options = (2 if wipes else 1) << 2 | (skip is not None)
            parts.append(
                struct.pack("<4BH2B", 0x21, 0xF9, 4, options, delays[number], skip or 0, 0)
            )
        place = box[1].start, box[0].start, *frame[box].shape[::-1]
        parts.append(struct.pack("<B4H2B", 0x2C, *place, 0, max(bits, 2)) + stream + b"\0")
        canvas = frame.copy()
        if wipes:
            canvas[box] = clear
    return b"".join([*parts, b";"])


def _smaller_stream(
    indices: np.ndarray, changed: np.ndarray, clear: int | None, bits: int
) -> tuple[bytes, int | None]:
    """The rectangle as it is or with its unchanged pixels clear, and the index that means clear."""
    choices = [(indices, clear)]
    if not changed.all():
        unused = np.flatnonzero(np.bincount(indices[changed], minlength=2**bits) == 0).tolist()
        for skip in unused[-1:] if clear is None else [clear]:
            choices.append((np.where(changed, indices, np.uint8(skip)), skip))
    streams = [
        (Image.fromarray(values).tobytes("gif", "L", max(bits, 2), 0), skip)
        for values, skip in choices
    ]
    return min(streams, key=lambda choice: len(choice[0]))


def _delays(durations: tuple[float, ...]) -> dict[int, int]:
    """The delay of each frame that is shown. Ends are rounded, so errors do not add up."""
    delays, clock = {}, 0
    for number, end in enumerate(np.rint(np.cumsum(durations) / 10).astype(int).tolist()):
        delay = max(end - clock, 0)
        if durations[number] > 10 and delay < SHORTEST_DELAY:
            if not delay and 0 < number < len(durations) - 1:
                continue
            delay = SHORTEST_DELAY
        delays[number] = min(delay, MOST_DELAY)
        clock += delay
    return delays
