"""gpukm quantize"""

import math
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpukm.cli.options import Device, Quiet, Seed
from gpukm.cli.output import complain, printable


def quantize(
    inputs: Annotated[list[Path], typer.Argument(help="Image files, and folders of them.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A file, or a folder to mirror into.")
    ],
    colors: Annotated[
        int, typer.Option("--colors", "-k", min=1, max=256, help="The most colours.")
    ] = 256,
    dither: Annotated[
        Literal["none", "floyd-steinberg", "ordered"],
        typer.Option(help="Trades banding for grain."),
    ] = "none",
    space: Annotated[
        Literal["srgb", "oklab"], typer.Option(help="Where to measure error.")
    ] = "srgb",
    file_format: Annotated[
        Literal["png", "gif"] | None, typer.Option("--format", help="By default, png.")
    ] = None,
    palette: Annotated[
        Path | None, typer.Option(help="Use this .json, .gpl or swatch file's colours.")
    ] = None,
    shared_palette: Annotated[
        bool, typer.Option("--shared-palette", help="Learn one palette for all inputs.")
    ] = False,
    pin: Annotated[
        list[str] | None, typer.Option(help="Keep a colour, such as '#ff8800'. Repeatable.")
    ] = None,
    export_palette: Annotated[
        list[str] | None, typer.Option(help="Also write json, gpl or swatch. Repeatable.")
    ] = None,
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Leave outputs that exist.")
    ] = False,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Reduce images to a palette, and write indexed PNG or GIF."""
    from gpukm.backends.select import choose_backend
    from gpukm.color import batch
    from gpukm.color.palette_files import SUFFIXES, as_palette
    from gpukm.datasets.parameters import check_choice

    if palette and (pin or shared_palette):
        raise ValueError("--palette fixes every colour, so it excludes --pin and --shared-palette.")
    exports = [check_choice("--export-palette", kind, SUFFIXES) for kind in export_palette or []]
    suffix = file_format and f".{file_format}"
    jobs = batch.plan_jobs(inputs, output, suffix, exports, [palette] if palette else [])
    settings: dict[str, Any] = {
        "n_colors": colors,
        "space": space,
        "pinned": as_palette(pin or [], "--pin"),
        "random_state": seed,
        "device": choose_backend(device).backend.name,
    }
    if palette:
        settings["palette"] = as_palette(palette, "palette")
    elif shared_palette:
        settings |= {"palette": batch.shared_palette(jobs, settings), "pinned": ()}
    settings["dither"] = None if dither == "none" else dither
    wanted = batch.unfinished(jobs) if skip_existing else jobs

    outcomes, say = batch.convert_all(wanted, settings), print
    if sys.stderr.isatty() and not quiet:
        from tqdm import tqdm

        outcomes, say = tqdm(outcomes, total=len(wanted), unit=" images", leave=False), tqdm.write
    failed = before = after = 0
    for outcome in outcomes:
        before, after = before + outcome.source_bytes, after + outcome.target_bytes
        if outcome.failure:
            failed += 1
            complain("error", outcome.failure)
        elif not quiet:
            error = "lossless" if math.isinf(outcome.psnr) else f"{outcome.psnr:.1f} dB"
            sizes = f"{outcome.source_bytes:,} -> {outcome.target_bytes:,} bytes"
            say(f"{printable(outcome.job.target)}: {sizes}, {outcome.colors} colours, {error}")
    if not quiet and (len(jobs) > 1 or not wanted):
        written, skipped = len(wanted) - failed, len(jobs) - len(wanted)
        counts = f"{written:,} written, {skipped:,} skipped, {failed:,} failed"
        print(f"{counts}; {before:,} -> {after:,} bytes, on {settings['device']}")
    raise typer.Exit(int(failed > 0))
