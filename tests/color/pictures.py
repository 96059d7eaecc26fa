"""Images and files for the colour tests."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageCms
from sklearn.datasets import load_sample_image

from gpukm import quantize

PHOTO = load_sample_image("china.jpg")
SMALL = np.ascontiguousarray(PHOTO[::40, ::40])  # fewer than 256 pixels, so nothing is lost


def shown(result):
    return result.palette[result.indices]


def rgba(pixels):
    """With alpha, and with no colour where it is clear."""
    pixels = np.asarray(pixels)
    full = np.concatenate([pixels, np.full_like(pixels, 255)], axis=-1)[..., :4]
    return full * (full[..., 3:] > 0)


def ramp(height=24, width=256):
    return np.tile(np.arange(width, dtype=np.uint8), (height, 1))


def sprite(side=40):
    """A photograph in a disc with a soft edge, on a clear ground of other colours."""
    radius = np.hypot(*(np.indices((side, side)) * 40 / side - 20))
    alpha = (255 * (18 - radius) / 8).clip(0, 255).astype(np.uint8)
    return np.dstack([PHOTO[:: 400 // side, :: 400 // side][:side, :side], alpha])


def round_trip(image, folder, name="in.png", output="out.png", settings=None, **saving):
    image.save(folder / name, **saving)
    quantize(folder / name, **settings or {}).save(folder / output)
    return Image.open(io.BytesIO((folder / output).read_bytes()))


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_file(width, height, depth, color_type, *chunks, interlace=0):
    header = struct.pack(">II5B", width, height, depth, color_type, 0, 0, interlace)
    return b"".join([b"\x89PNG\r\n\x1a\n", chunk(b"IHDR", header), *chunks, chunk(b"IEND", b"")])


def png_stream(values, depth=8, interlace=0):
    """Samples of shape (height, width, channels), packed a bit at a time."""
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    lines = []
    for top, left, down, across in [*passes, (1, 0, 2, 1)] if interlace else [(0, 0, 1, 1)]:
        for line in np.asarray(values, int)[top::down, left::across]:
            bits = line.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            lines += [b"\0" + np.packbits(bits).tobytes()] * (line.size > 0)
    return zlib.compress(b"".join(lines))


def icc_profile(space, tags, connection=b"XYZ ", kind=b"mntr"):
    """A minimal version 2 profile."""
    table, data, start = b"", b"", 132 + 12 * len(tags)
    for name, body in tags.items():
        table += name + struct.pack(">II", start + len(data), len(body))
        data += body + bytes(-len(body) % 4)
    header = struct.pack(">I4xI", start + len(data), 0x02100000) + kind + space + connection
    header = (header.ljust(36, b"\0") + b"acsp").ljust(68, b"\0") + xyz(0.9642, 1, 0.8249)[8:]
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + data


def xyz(*values):
    return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(65536 * value) for value in values))


def gamma(value):
    return b"curv\0\0\0\0" + struct.pack(">IH", 1, round(256 * value))


WIDE_GAMUT = icc_profile(
    b"RGB ",
    {
        b"rXYZ": xyz(0.5151, 0.2412, -0.0011),
        b"gXYZ": xyz(0.2920, 0.6922, 0.0419),
        b"bXYZ": xyz(0.1571, 0.0666, 0.7841),
        **dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], gamma(2.2)),
    },
)


def as_seen(image):
    profile, image = image.info.get("icc_profile"), image.convert("RGB")
    if profile:
        image = ImageCms.profileToProfile(
            image, io.BytesIO(profile), ImageCms.createProfile("sRGB")
        )
    return np.asarray(image)
