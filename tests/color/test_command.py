"""`gpukm quantize`."""

import io
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gpukm import quantize
from gpukm.color import batch
from gpukm.color.quality import parse_quality
from tests.color.pictures import (
    PHOTO,
    SMALL,
    WIDE_GAMUT,
    as_seen,
    chunk,
    png_file,
    png_stream,
    rgba,
    shown,
    sprite,
)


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
        Image.open(tmp_path / "out/a.png").convert("RGB"),
        shown(quantize(photos / "a.png", 8, space="perceptual")),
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


def test_only_gpukms_own_files_are_replaced(run, photos):
    command, before = ["quantize", photos / "trip", "-o", photos, "-k"], contents(photos)
    (photos / "b.png").write_bytes(before["a.png"])
    status, _, err = run(*command, 4)
    assert status == 1 and "--force" in err and (photos / "b.png").read_bytes() == before["a.png"]
    assert run(*command, 4, "--force")[0] == 0
    assert run(*command, 5)[0] == 0 and len(quantize(photos / "b.png").palette) == 5
    Image.open(io.BytesIO(contents(photos)["b.png"])).rotate(180).save(photos / "b.png")
    assert run(*command, 6)[0] == 1  # an edit makes it the user's
    assert run("quantize", photos / "a.jpg", "-o", photos / "b.png")[0] == 0


def test_ext_writes_beside_the_inputs_and_never_over_them(run, photos):
    before = contents(photos)
    for _ in range(2):
        assert run("quantize", photos, "--ext", "-fs8.gif", "-k", 4)[0] == 0
        added = contents(photos).keys() - before.keys()
        assert added == {"a.jpg-fs8.gif", "a.png-fs8.gif", "trip/b-fs8.gif"}
    assert run("quantize", photos / "a.png", "--ext", ".png", "-k", 4)[0] == 1
    assert run("quantize", photos / "a.png", "--ext", ".png", "-k", 4, "-f")[0] == 1
    assert before.items() <= contents(photos).items()
    assert "6 written" in run("quantize", photos, "--ext", "-fs8.gif", "-o", photos / "out")[1]


@pytest.mark.parametrize("file_format", ["png", "gif"])
def test_a_rerun_leaves_no_stale_palette_file_and_no_edited_one_is_lost(run, photos, file_format):
    out = photos.parent / "out"
    command = ["quantize", photos / "trip", "-o", out, "--format", file_format, "-k"]
    exports = [word for kind in ("json", "gpl", "swatch") for word in ("--export-palette", kind)]
    assert run(*command, 5, *exports)[0] == run(*command, 6, *exports)[0] == 0
    (out / "b.gpl").write_text("GIMP Palette\n1 2 3 mine\n")
    assert run(*command, 7, *exports)[0] == 1
    assert run(*command, 7)[0] == 0 and contents(out).keys() == {f"b.{file_format}", "b.gpl"}


@pytest.mark.parametrize("file_format", ["png", "gif"])
@pytest.mark.filterwarnings("ignore:GIF has no partial")
def test_new_images_get_the_palette_that_the_old_ones_share(run, photos, file_format):
    out = photos.parent / "out"
    Image.fromarray(sprite()).save(photos / "sprite.png")
    command = ["quantize", photos, "-o", out, "-k", 7, "--format", file_format]
    command += ["--export-palette", "json", "--skip-existing"]
    run(*command, "--shared-palette")
    Image.new("RGB", (30, 30), "magenta").save(photos / "new.png")
    assert "1 written, 4 skipped" in run(*command, "--shared-palette")[1]
    assert len({data for name, data in contents(out).items() if name.endswith("json")}) == 1
    Image.new("RGB", (30, 30), "red").save(photos / "newer.png")
    run(*command)
    Image.new("RGB", (30, 30), "blue").save(photos / "newest.png")
    status, _, err = run(*command, "--shared-palette")
    assert status == 1 and "does not have the palette" in err


def test_pngquants_statuses_for_files_left_alone(run, tmp_path):
    Image.fromarray(PHOTO[::6, ::6]).save(tmp_path / "in.jpg", quality=20)
    command = ["quantize", tmp_path / "in.jpg", "-o", tmp_path / "out.png"]
    status, _, err = run(*command, "-k", 4, "--quality", "70-90")
    assert status == 99 and "the least asked for is 70" in err
    assert run(*command, "-k", 64, "--skip-if-larger")[0] == 98
    assert not (tmp_path / "out.png").exists()
    assert run(*command, "-k", 2, "--skip-if-larger", "-Q", "0-90")[0] == 0


def test_quality_is_spelled_as_in_pngquant():
    spellings = {"65-80": (65, 80), "80": (72, 80), "-80": (0, 80), "65-": (65, 100)}
    assert {text: parse_quality(text) for text in spellings} == spellings
    for text in ("80-65", "101", "-", "high", "1234"):
        with pytest.raises(ValueError, match="MIN-MAX"):
            parse_quality(text)


def test_a_pipe_gets_the_result_or_else_the_original(photos):
    original = (photos / "a.png").read_bytes()
    command = [sys.executable, "-m", "gpukm", "quantize", "-", "-k", "3"]
    done = subprocess.run(
        [*command, "--dither-strength", "0.5"], input=original, capture_output=True
    )
    expected = quantize(
        photos / "a.png", 3, space="perceptual", dither="floyd-steinberg", dither_strength=0.5
    )
    assert done.returncode == 0 and done.stdout.endswith(b"IEND\xaeB`\x82")
    assert_array_equal(Image.open(io.BytesIO(done.stdout)).convert("RGB"), shown(expected))
    done = subprocess.run([*command, "-Q", "90"], input=original, capture_output=True)
    assert (done.returncode, done.stdout) == (99, original)


def test_strip_leaves_only_what_draws_the_same_picture(run, tmp_path):
    Image.fromarray(SMALL).save(tmp_path / "in.png", icc_profile=WIDE_GAMUT, dpi=(300, 300))
    command = ["quantize", tmp_path / "in.png", "-o", tmp_path / "out.png"]
    assert run(*command)[1].endswith("lossless\n")
    assert run(*command, "--strip")[1].endswith("exact after conversion to sRGB\n")
    with Image.open(tmp_path / "in.png") as source, Image.open(tmp_path / "out.png") as written:
        assert_array_equal(as_seen(written), as_seen(source))
        assert not written.info and not written.private_chunks


@pytest.mark.parametrize("name", ["out.png", "out.gif"])
@pytest.mark.filterwarnings("ignore:GIF has no partial")
def test_the_figure_printed_is_that_of_the_file_written(run, tmp_path, name):
    Image.fromarray(sprite()).save(tmp_path / "in.png")
    out = run(
        "quantize", tmp_path / "in.png", "-o", tmp_path / name, "-k", 9, "--dither", "ordered"
    )[1]
    with Image.open(tmp_path / name) as written:
        true, seen = (rgba(each).astype(float) for each in (sprite(), written.convert("RGBA")))
    gaps = [
        ((true[..., :3] - ground) * true[..., 3:] - (seen[..., :3] - ground) * seen[..., 3:]) / 255
        for ground in (0, 255)
    ]
    assert out.endswith(f"{10 * np.log10(255**2 / np.square(gaps).mean()):.1f} dB\n")


def test_worker_processes_write_the_same_bytes(run, photos, tmp_path, monkeypatch):
    Image.fromarray(sprite()).save(photos / "sprite.png")
    command = ["quantize", photos, "-k", 8, "--dither", "floyd-steinberg", "-o"]
    run(*command, tmp_path / "threads")
    monkeypatch.setattr(batch, "PROCESS_FILES", 2)
    assert run(*command, tmp_path / "processes")[0] == 0
    assert contents(tmp_path / "threads") == contents(tmp_path / "processes")


def test_a_deep_file_is_not_called_lossless(run, tmp_path):
    deep = np.array([[[512, 1023, 65535]]], ">u2")
    files = {
        "in.ppm": b"P6 1 1 65535\n" + deep.tobytes(),
        "in.png": png_file(1, 1, 16, 2, chunk(b"IDAT", png_stream(deep, 16))),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
        out = run("quantize", tmp_path / name, "-o", tmp_path / "out.png")[1]
        assert out.endswith("exact after rounding to 8 bits\n")
