"""Reading and writing images, from Python and with `gpukm quantize`."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageOps, ImageSequence

from gpukm import quantize
from tests.test_quantize import PHOTO, ramp, shown

SMALL = np.ascontiguousarray(PHOTO[::40, ::40])  # fewer than 256 pixels, so nothing is lost


def round_trip(image, folder, name="in.png", output="out.png", settings=None, **saving):
    image.save(folder / name, **saving)
    quantize(folder / name, **settings or {}).save(folder / output)
    return Image.open(io.BytesIO((folder / output).read_bytes()))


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


@pytest.mark.parametrize("output", ["out.png", "out.gif"])
@pytest.mark.parametrize(
    ("name", "loop", "plays"), [("in.gif", 2, 3), ("in.png", 1, 1), ("in.png", 0, 0)]
)
@pytest.mark.parametrize("background", [(0, 0, 0, 0), (9, 9, 9, 255)])
def test_an_animation_keeps_its_frames_timing_and_looping(
    tmp_path, output, name, loop, plays, background
):
    frames = np.full((3, 12, 12, 4), background, np.uint8)
    for number, color in enumerate([(255, 0, 0, 255), (255, 0, 0, 255), (0, 200, 0, 255)]):
        frames[number, 2:5, 4 * number : 4 * number + 3] = color
    first, *rest = map(Image.fromarray, frames)
    saving = {"save_all": True, "append_images": rest, "duration": [20, 500, 70], "loop": loop}
    written = round_trip(first, tmp_path, name, output, disposal=2 * (name == "in.gif"), **saving)
    assert written.info.get("loop") == (
        plays if output == "out.png" else {0: 0, 1: None, 3: 2}[plays]
    )
    seen = [
        (np.array(f.convert("RGBA")), f.info["duration"]) for f in ImageSequence.Iterator(written)
    ]
    assert [duration for _, duration in seen] == [20, 500, 70]
    for (pixels, _), expected in zip(seen, frames, strict=True):
        assert_array_equal(pixels * (pixels[..., 3:] > 0), expected)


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


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in/trip").mkdir(parents=True)
    for name, image in [("a.jpg", SMALL), ("a.png", 255 - SMALL), ("trip/b.PNG", SMALL // 2)]:
        Image.fromarray(image).save(tmp_path / "in" / name)
    (tmp_path / "in/notes.txt").write_text("not an image")
    return tmp_path / "in"


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_a_folder_is_mirrored_and_one_bad_file_stops_nothing(photos, tmp_path):
    (photos / "cut.png").write_bytes((photos / "a.png").read_bytes()[:200])
    before = contents(photos)
    command = [sys.executable, "-X", "importtime", "-m", "gpukm", "quantize", photos, "-k", "8"]
    done = subprocess.run([*command, "-o", tmp_path / "out"], capture_output=True, text=True)
    assert done.returncode == 1 and "cut.png" in done.stderr and "sklearn" not in done.stderr
    assert "3 written, 0 skipped, 1 failed" in done.stdout and "8 colours" in done.stdout
    assert contents(tmp_path / "out").keys() == {"a.png", "a.jpg.png", "trip/b.png"}
    assert_array_equal(
        Image.open(tmp_path / "out/a.png").convert("RGB"), shown(quantize(photos / "a.png", 8))
    )
    assert contents(photos) == before


@pytest.mark.parametrize("given", [".", "a.jpg", "a.png"])
def test_no_original_is_overwritten(run, photos, given):
    before = contents(photos)
    status, _, err = run("quantize", photos / given, "-o", photos)
    assert status == 1 and "overwrite an original" in err
    assert before.items() <= contents(photos).items()


def test_existing_outputs_can_be_skipped_and_are_not_read_as_inputs(run, photos):
    run("quantize", photos / "trip", "-o", photos / "trip/small", "--format", "gif")
    out = run(
        "quantize",
        photos / "trip",
        "-o",
        photos / "trip/small",
        "--format",
        "gif",
        "--skip-existing",
    )[1]
    assert "0 written, 1 skipped" in out


@pytest.mark.parametrize(
    ("kind", "name"), [("json", "x.palette.json"), ("gpl", "x.gpl"), ("swatch", "x.swatch.png")]
)
def test_an_exported_palette_can_be_used_again(run, tmp_path, kind, name):
    Image.fromarray(np.dstack([SMALL, SMALL[..., 0] | 1])).save(tmp_path / "in.png")
    run(
        "quantize",
        tmp_path / "in.png",
        "-k",
        20,
        "-o",
        tmp_path / "x.png",
        "--export-palette",
        kind,
    )
    assert (
        run(
            "quantize", tmp_path / "in.png", "-o", tmp_path / "y.png", "--palette", tmp_path / name
        )[0]
        == 0
    )
    assert (tmp_path / "x.png").read_bytes() == (tmp_path / "y.png").read_bytes()


def test_a_new_namesake_is_not_skipped(run, photos, tmp_path):
    (photos / "a.png").rename(tmp_path / "later.png")
    run("quantize", photos, "-o", tmp_path / "out")
    (tmp_path / "later.png").rename(photos / "a.png")
    assert (
        "2 written, 1 skipped"
        in run("quantize", photos, "-o", tmp_path / "out", "--skip-existing")[1]
    )
    assert_array_equal(Image.open(tmp_path / "out/a.png").convert("RGB"), 255 - SMALL)


def test_a_shared_palette_with_a_pinned_colour(run, photos, tmp_path, emulate):
    emulate()
    status, out, _ = run(
        "quantize", photos, "-k", 6, "-o", tmp_path / "out", "--shared-palette", "--pin", "#010203"
    )
    palettes = {
        tuple(Image.open(io.BytesIO(data)).getpalette())
        for data in contents(tmp_path / "out").values()
    }
    assert status == 0 and "on cuda:0" in out
    assert [(len(palette), palette[:3]) for palette in palettes] == [(18, (1, 2, 3))]
