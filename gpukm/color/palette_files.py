"""Palettes as callers give them, and as JSON, GIMP and swatch files."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageColor

from gpukm.backends.arrays import as_dense, gpu_of
from gpukm.backends.pixels import to_codes, to_rgba
from gpukm.color.decoding import as_picture
from gpukm.color.picture import Appearance
from gpukm.color.png_writer import encode_png

MOST_COLORS = 65_536
SUFFIXES = {"json": ".palette.json", "gpl": ".gpl", "swatch": ".swatch.png"}
SWATCH_COLUMNS, SWATCH_SIDE = 16, 24


def as_palette(colors: Any, name: str) -> np.ndarray:
    """RGBA rows from a file, or from a list of RGB(A) values, "#rrggbb" strings or CSS names."""
    if isinstance(colors, os.PathLike) or (isinstance(colors, str) and name == "palette"):
        colors, name = _read(Path(colors)), os.fspath(colors)
    colors = [colors] if isinstance(colors, str) else colors
    colors = as_dense(colors) if gpu_of(colors) is not None else colors
    if len(colors) > MOST_COLORS:
        raise ValueError(f"{name} has {len(colors):,} colours; the limit is {MOST_COLORS:,}.")
    rows = []
    for color in colors:
        try:
            values = np.asarray(
                ImageColor.getrgb(color.strip()) if isinstance(color, str) else color
            )
        except ValueError:
            values = np.empty(0)
        is_color = values.shape in ((3,), (4,)) and values.dtype.kind in "iu"
        if not (is_color and 0 <= values.min() <= values.max() <= 255):
            raise ValueError(
                f"{name} has {color!r}, which is not 3 or 4 integers from 0 to 255, "
                "nor like '#ff8800'."
            )
        rows.append([*values.tolist(), 255][:4])
    return np.array(rows, np.uint8).reshape(-1, 4)


def _read(path: Path) -> Any:
    if path.suffix.lower() not in (".json", ".gpl"):
        frames = as_picture(path, in_srgb=True).frames
        codes, first = np.unique(to_codes(frames.reshape(-1, frames.shape[3])), return_index=True)
        return to_rgba(codes[first.argsort()])
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".gpl":
            return _gimp_colors(text)
        if not isinstance(colors := json.loads(text), list):
            raise ValueError("it must hold a list of colours")
        return colors
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}.") from error


def _gimp_colors(text: str) -> list[list[int]]:
    colors, channels = [], 3
    for number, line in enumerate(text.splitlines(), 1):
        words = line.lower().split()
        if words == ["channels:", "rgba"]:
            channels = 4
        elif (
            words
            and words[:2] != ["gimp", "palette"]
            and not words[0].startswith(("#", "name:", "columns:"))
        ):
            if len(words) < channels or not all(word.isdecimal() for word in words[:channels]):
                raise ValueError(f"line {number} is not a colour: {line[:40]!r}")
            colors.append([int(word) for word in words[:channels]])
    return colors


def encode_palette(rgba: np.ndarray, kind: str) -> bytes:
    """The same palette always gives the same bytes, by which an old export is known."""
    palette = rgba if (rgba[:, 3] < 255).any() else rgba[:, :3]
    names = [f"#{color.tobytes().hex()}" for color in palette]
    if kind == "json":
        return (json.dumps(names, indent=1) + "\n").encode()
    if kind == "gpl":
        header = ["GIMP Palette", *["Channels: RGBA"] * (palette.shape[1] == 4), "#"]
        lines = [
            " ".join(f"{v:3}" for v in color) + f"\t{name}"
            for color, name in zip(palette, names, strict=True)
        ]
        return "\n".join([*header, *lines, ""]).encode()
    count = len(palette)
    columns = min(SWATCH_COLUMNS, count)
    cells = np.arange(count + -count % columns).clip(max=count - 1).astype(np.uint8)
    grid = cells.reshape(1, -1, columns).repeat(SWATCH_SIDE, 1).repeat(SWATCH_SIDE, 2)
    return encode_png(grid, rgba, Appearance(), is_marked=False)
