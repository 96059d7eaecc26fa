"""Reading and writing still images."""

import io
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from gpukm import quantize
from tests.color.pictures import (
    PHOTO,
    SMALL,
    WIDE_GAMUT,
    as_seen,
    chunk,
    gamma,
    icc_profile,
    png_file,
    png_stream,
    ramp,
    rgba,
    round_trip,
    shown,
    xyz,
)

PNG_KINDS = [(0, 1, depth) for depth in (1, 2, 4, 8, 16)] + [
    (3, 1, depth) for depth in (1, 2, 4, 8)
]
PNG_KINDS += [(kind, count, depth) for kind, count in ((2, 3), (4, 2), (6, 4)) for depth in (8, 16)]


@pytest.mark.parametrize("name", ["in.png", "in.tiff", "in.jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once_and_cleared(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = orientation, "the photographer"
    written = round_trip(Image.fromarray(SMALL), tmp_path, name, exif=exif)
    with Image.open(tmp_path / name) as source:
        assert_array_equal(written.convert("RGB"), ImageOps.exif_transpose(source))
    assert written.mode == "P" and not written.getexif()
    assert written.size == SMALL.shape[:2][:: 1 if orientation > 4 else -1]


@pytest.mark.parametrize(
    ("output", "settings"), [("out.png", {}), ("out.gif", {}), ("out.png", {"pinned": "red"})]
)
def test_a_wide_gamut_image_looks_the_same(tmp_path, output, settings):
    image = Image.fromarray(SMALL)
    image.info["icc_profile"] = WIDE_GAMUT
    written = round_trip(image, tmp_path, output=output, settings=settings)
    assert not np.array_equal(as_seen(image), SMALL)
    assert_array_equal(as_seen(written), as_seen(image))


def test_a_grey_profile_is_applied(tmp_path):
    linear = icc_profile(b"GRAY", {b"kTRC": gamma(1), b"wtpt": xyz(0.9642, 1, 0.8249)})
    written = round_trip(Image.new("LA", (2, 2), (128, 77)), tmp_path, icc_profile=linear)
    assert "icc_profile" not in written.info
    assert_allclose(written.convert("RGBA").getpixel((0, 0)), [188, 188, 188, 77], atol=1)


def test_cmyk_with_and_without_a_profile(tmp_path):
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    assert_allclose(as_seen(round_trip(cyan, tmp_path, "in.jpg"))[0, 0], [0, 255, 255], atol=2)
    line = bytes(range(256))  # a table that shows any ink as black
    table = b"mft1\0\0\0\0\4\3\2\0" + struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    table += 4 * line + bytes([255, 128, 128] + [0, 128, 128] * 15) + 3 * line
    profile = icc_profile(b"CMYK", {b"A2B0": table}, b"Lab ", b"prtr")
    written = round_trip(cyan, tmp_path, "in.jpg", icc_profile=profile)
    assert "icc_profile" not in written.info
    assert_allclose(as_seen(written)[0, 0], [0] * 3, atol=10)


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    deep = Image.fromarray(ramp().astype(np.uint16) * 257)
    written = np.asarray(round_trip(deep, tmp_path, transparency=257 * 9).convert("LA"))
    assert_array_equal(written[..., 1] == 0, ramp() == 9)
    assert_array_equal(written[:, 10:, 0], ramp()[:, 10:])


def test_alpha_survives_a_png_and_is_rounded_with_a_warning_in_a_gif(tmp_path):
    pixels = np.dstack([SMALL, np.resize(np.uint8([255, 200, 60]), SMALL.shape[:2])])
    assert_array_equal(round_trip(Image.fromarray(pixels), tmp_path).convert("RGBA"), pixels)
    with pytest.warns(UserWarning, match="partial transparency"):
        written = round_trip(Image.fromarray(pixels), tmp_path, output="out.gif")
    assert_array_equal(np.asarray(written.convert("RGBA"))[..., 3], 255 * (pixels[..., 3] > 127))


def test_a_file_over_the_limit_is_refused_from_its_header(tmp_path):
    Image.new("1", (1, 1)).save(tmp_path / "huge.png")
    data = bytearray((tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">II", 30_000, 30_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(ValueError, match=r"huge.png.*30,000 x 30,000; the limits"):
        quantize(tmp_path / "huge.png")


@pytest.mark.parametrize("name", ["scan.png", "scan.tiff"])
def test_pillows_lower_limit_is_lifted_only_while_reading(tmp_path, monkeypatch, name):
    Image.fromarray(SMALL).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert_array_equal(shown(quantize(tmp_path / name)), SMALL)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_save_refuses_what_would_lose_something(tmp_path):
    Image.fromarray(SMALL).save(tmp_path / "in.png")
    with pytest.raises(ValueError, match="overwrite an input"):
        quantize(tmp_path / "in.png").save(tmp_path / "in.png")
    with pytest.raises(ValueError, match="holds 256 colours"):
        quantize(PHOTO[::9, ::9], 300, device="cpu").save(tmp_path / "out.png")


@pytest.mark.parametrize("interlace", [0, 1])
@pytest.mark.parametrize(("kind", "channels", "depth"), PNG_KINDS)
def test_every_kind_of_png_with_its_transparency(tmp_path, kind, channels, depth, interlace):
    rng = np.random.default_rng(depth)
    values = rng.integers(2**depth, size=(9, 11, channels))
    values[0, 1], values[0, 2] = values[0, 0] ^ 1, values[0, 0]  # nearly the key, and the key
    expected, chunks = np.rint(values * 255 / (2**depth - 1)), []
    if kind == 3:
        palette = rng.integers(256, size=(2**depth, 4), dtype=np.uint8)
        palette[-1, 3] = 255
        chunks = [
            chunk(b"PLTE", palette[:, :3].tobytes()),
            chunk(b"tRNS", palette[:-1, 3].tobytes()),
        ]
        expected = palette[values[..., 0]]
    elif channels % 2:
        chunks = [chunk(b"tRNS", values[0, 0].astype(">u2").tobytes())]
        expected = np.dstack([expected, 255 * (values != values[0, 0]).any(axis=2)])
    expected = rgba(expected[..., [0, 0, 0, 1]] if expected.shape[2] == 2 else expected)
    chunks.append(chunk(b"IDAT", png_stream(values, depth, interlace)))
    data = png_file(11, 9, depth, kind, *chunks, interlace=interlace)
    (tmp_path / "in.png").write_bytes(data)
    for source in (tmp_path / "in.png", Image.open(io.BytesIO(data))):
        assert_array_equal(rgba(shown(quantize(source, device="cpu"))), expected)


@pytest.mark.parametrize("output", ["out.png", "out.gif"])
@pytest.mark.parametrize("colors", [1, 2, 3, 5, 16, 17, 256])
def test_pillow_reads_back_the_same_pixels(tmp_path, output, colors):
    smooth = np.add.outer(np.arange(301) ** 2 // 7, np.arange(251) ** 2 // 5) // 9  # gets a filter
    for levels in (smooth, np.random.default_rng(0).integers(256, size=(7, 13))):
        image = (levels % colors).astype(np.uint8)
        quantize(image, device="cpu").save(tmp_path / output)
        with Image.open(tmp_path / output) as written:
            assert_array_equal(written.convert("L"), image)


P3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)


@pytest.mark.parametrize(
    ("tag", "stored", "seen"),
    [
        (chunk(b"cICP", bytes([12, 13, 0, 1])), (234, 51, 35), (255, 0, 0)),
        (chunk(b"cICP", bytes([1, 13, 0, 0])), (235, 16, 16), (255, 0, 0)),
        (chunk(b"cHRM", P3), (234, 51, 35), (255, 0, 0)),
        (chunk(b"gAMA", struct.pack(">I", 100_000)), (128, 55, 0), (188, 128, 0)),
    ],
)
def test_colour_tags_are_kept_or_else_applied(tmp_path, tag, stored, seen):
    source = tmp_path / "in.png"
    source.write_bytes(png_file(1, 1, 8, 2, tag, chunk(b"IDAT", png_stream([[stored]]))))
    for name in ("out.png", "out.gif"):
        quantize(source).save(tmp_path / name)
    assert tag in (tmp_path / "out.png").read_bytes()
    assert_array_equal(shown(quantize(tmp_path / "out.png"))[0, 0], stored)
    for result in (quantize(tmp_path / "out.gif"), quantize(source, pinned="white")):
        assert_allclose(shown(result)[0, 0], seen, atol=2)


def test_high_dynamic_range_is_kept_or_refused(tmp_path):
    tags = [chunk(b"cICP", bytes([9, 16, 0, 1])), chunk(b"cLLI", bytes(8))]
    (tmp_path / "in.png").write_bytes(
        png_file(1, 1, 8, 0, *tags, chunk(b"IDAT", png_stream([[[9]]])))
    )
    quantize(tmp_path / "in.png").save(tmp_path / "out.png")
    assert b"".join(tags) in (tmp_path / "out.png").read_bytes()
    with pytest.raises(ValueError, match="high dynamic range"):
        quantize(tmp_path / "in.png").save(tmp_path / "out.gif")


@pytest.mark.parametrize("top", [255, 4095, 65535, 2**31 - 1])
@pytest.mark.filterwarnings("ignore:an image of wide integers")
def test_wide_integers_run_from_black_to_white(tmp_path, top):
    image = Image.fromarray(np.rint(ramp() * (top / 255)).astype(np.int32))
    assert_array_equal(round_trip(image, tmp_path, "in.tif").convert("L"), ramp())


def test_negative_levels_are_refused():
    with pytest.raises(ValueError, match="not -5 to 250"):
        quantize(Image.fromarray(ramp().astype(np.int32) - 5))


@pytest.mark.parametrize("name", ["in.png", "in.gif"])
def test_a_file_cut_short_is_named(tmp_path, name):
    Image.fromarray(SMALL).save(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    for size in range(0, len(data) - 16, 37):
        (tmp_path / name).write_bytes(data[:size])
        with pytest.raises(ValueError, match=f"cannot read .*{name}"):
            quantize(tmp_path / name)


def test_an_avifs_code_points_are_kept(tmp_path):
    Image.fromarray(SMALL).save(tmp_path / "in.avif")
    data = bytearray((tmp_path / "in.avif").read_bytes())
    data[data.index(b"colrnclx") + 9] = 12  # Display P3's primaries
    (tmp_path / "in.avif").write_bytes(data)
    quantize(tmp_path / "in.avif").save(tmp_path / "out.png")
    assert chunk(b"cICP", bytes([12, 13, 0, 1])) in (tmp_path / "out.png").read_bytes()
