"""Reads PNG and APNG. Pillow inflates and unfilters the lines, and parses the metadata.

Its own reader drops the low byte of 16-bit colour, misses colour keys at some depths, and blends
and disposes of frames wrongly.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpukm.color.picture import Appearance, Patch, Picture, check_size, compose, to_8_bits
from gpukm.color.profiles import SRGB_CICP

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, INDEXED, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
_DEPTHS = {GREY: (1, 2, 4, 8, 16), INDEXED: (1, 2, 4, 8)}
_CHANNELS = {GREY: 1, RGB: 3, INDEXED: 1, GREY_ALPHA: 2, RGBA: 4}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_METADATA = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"pHYs", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
# Text is parsed only where it may hold the orientation.
_KEYWORDS = (b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")


class Header(NamedTuple):
    width: int
    height: int
    depth: int
    color_type: int
    compression: int
    filtering: int
    interlace: int


def chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def chunks_of(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's kind and body. Like browsers, it passes over an optional one that is damaged."""
    at = len(SIGNATURE)
    while at + 12 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"IEND":
            return
        end = at + 8 + size
        if end + 4 > len(data):
            raise ValueError("it is cut short.")
        body = data[at + 8 : end]
        if zlib.crc32(body, zlib.crc32(kind)) == int.from_bytes(data[end : end + 4]):
            yield kind, body
        elif kind[:1].isupper() or kind in (b"tRNS", b"acTL", b"fcTL", b"fdAT"):
            raise ValueError(f"its {kind.decode('latin-1')} chunk is damaged.")
        at = end + 4


def palette_in(chunks: dict[bytes, bytes]) -> np.ndarray:
    colors = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)[:256]
    alphas = chunks.get(b"tRNS", b"").ljust(len(colors), b"\xff")[: len(colors)]
    return np.column_stack([colors, np.frombuffer(alphas, np.uint8)])


def read_png(data: bytes) -> tuple[Picture, Image.Image | None]:
    """The picture, and an image of one pixel with its profile, gamma, resolution and EXIF."""
    chunks: dict[bytes, bytes] = {}
    metadata, still = [], []
    frames: list[tuple[tuple[int, ...], list[bytes]]] = []
    for kind, body in chunks_of(data):
        if kind == b"IDAT":
            still.append(body)
            if frames:
                frames[-1][1].append(body)
        elif kind == b"fcTL" and b"acTL" in chunks:
            frames.append((struct.unpack(">4x4I2H2B", body), []))
        elif kind == b"fdAT" and frames:
            frames[-1][1].append(body[4:])
        elif kind in _METADATA and (not kind.endswith(b"Xt") or body.startswith(_KEYWORDS)):
            metadata.append(chunk(kind, body))
        else:
            chunks.setdefault(kind, body)
    header = _header(chunks)
    check_size(max(1, len(frames)), header.height, header.width)
    cicp = chunks.get(b"cICP", b"")
    look = Appearance(
        cicp=cicp if len(cicp) == 4 and (metadata or cicp != SRGB_CICP) else None,
        light_levels=tuple((kind, chunks[kind]) for kind in (b"mDCV", b"cLLI") if kind in chunks),
    )
    changes: set[str] = set()
    if frames:
        count, plays = struct.unpack(">II", chunks[b"acTL"])
        if count > len(frames):
            raise ValueError(f"it is cut short, after {len(frames):,} of {count:,} frames.")

        def patches() -> Iterator[Patch]:
            for (width, height, left, top, _, _, disposal, blend), parts in frames:
                if left + width > header.width or top + height > header.height:
                    raise ValueError("one of its frames lies outside the image.")
                own = header._replace(width=width, height=height)
                pixels = _pixels(own, b"".join(parts), chunks, changes)
                yield Patch(_as_rgba(pixels), top, left, blend == 1, disposal)

        pixels = compose(patches(), len(frames), header.height, header.width)
        durations = tuple(1000 * control[4] / (control[5] or 100) for control, _ in frames)
        look = look._replace(durations=durations, plays=plays)
    else:
        pixels = _pixels(header, b"".join(still), chunks, changes)[None]
    return Picture(pixels, look, tuple(changes)), _stub(metadata) if metadata else None


def _header(chunks: dict[bytes, bytes]) -> Header:
    if len(chunks.get(b"IHDR", b"")) != 13:
        raise ValueError("it has no header.")
    header = Header(*struct.unpack(">II5B", chunks[b"IHDR"]))
    depth, kind = header.depth, header.color_type
    if kind not in _CHANNELS or depth not in _DEPTHS.get(kind, (8, 16)):
        raise ValueError(f"PNG has no colour type {kind} of depth {depth}.")
    if kind == INDEXED and b"PLTE" not in chunks:
        raise ValueError("its palette is missing.")
    return header


def _stub(metadata: list[bytes]) -> Image.Image:
    from PIL import PngImagePlugin

    header = chunk(b"IHDR", struct.pack(">II5B", 1, 1, 8, RGB, 0, 0, 0))
    end = chunk(b"IDAT", zlib.compress(bytes(4))) + chunk(b"IEND", b"")
    return PngImagePlugin.PngImageFile(io.BytesIO(b"".join([SIGNATURE, header, *metadata, end])))


def _pixels(
    header: Header, stream: bytes, chunks: dict[bytes, bytes], changes: set[str]
) -> np.ndarray:
    """uint8 of shape (height, width, channels)."""
    depth, channels = header.depth, _CHANNELS[header.color_type]

    def decoded(mode: str, layout: str) -> np.ndarray:
        size = header.width, header.height
        image = Image.frombytes(mode, size, stream, "zip", layout, header.interlace)
        return np.asarray(image).reshape(header.height, header.width, -1)

    mode = _MODES[channels]
    if depth < 8:
        values = decoded("P", f"P;{depth}")
    elif depth == 8:
        values = decoded(mode, mode)
    elif channels <= 2:  # each byte as a channel
        values = decoded(_MODES[2 * channels], _MODES[2 * channels]).view(">u2")
    else:  # one pass for the high bytes, and one for the low
        values = decoded(mode, f"{mode};16B").astype(np.uint16) << 8 | decoded(mode, f"{mode};16L")
    if header.color_type == INDEXED:
        palette = np.tile(np.array([0, 0, 0, 255], np.uint8), (256, 1))
        own = palette_in(chunks)
        palette[: len(own)] = own
        return palette.view("<u4")[:, 0][values].view(np.uint8)
    pixels = values
    if depth != 8:
        pixels, notes = to_8_bits(values, 2**depth - 1)
        changes.update(notes)
    if channels % 2 and len(key := chunks.get(b"tRNS", b"")) >= 2 * channels:
        is_shown = (values != np.frombuffer(key, ">u2", channels) & 2**depth - 1).any(axis=2)
        pixels = np.dstack([pixels, is_shown * np.uint8(255)])
    return pixels


def _as_rgba(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.asarray(image.convert("RGBA"))
