"""gpukm quantize"""

import math
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpukm.cli.options import Device, Quiet, Seed
from gpukm.cli.output import complain, printable


def quantize(
    inputs: Annotated[
        list[Path], typer.Argument(help="Image files, folders of them, or - for standard input.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A file, a folder to mirror into, or - for stdout."),
    ] = None,
    ext: Annotated[
        str | None,
        typer.Option(help="End each name with this, such as -small.png; by default beside inputs."),
    ] = None,
    colors: Annotated[
        int, typer.Option("--colors", "-k", min=1, max=256, help="The most colours.")
    ] = 256,
    quality: Annotated[
        str | None,
        typer.Option(
            "--quality",
            "-Q",
            metavar="MIN-MAX",
            help="The fewest colours that reach MAX of 100. Below MIN, skip with status 99.",
        ),
    ] = None,
    dither: Annotated[
        Literal["none", "floyd-steinberg", "ordered"] | None,
        typer.Option(help="Trades banding for grain. By default, none."),
    ] = None,
    dither_strength: Annotated[
        float | None, typer.Option(min=0, max=1, help="Alone, it means floyd-steinberg.")
    ] = None,
    space: Annotated[
        Literal["perceptual", "oklab", "srgb"],
        typer.Option(help="Where to measure error; srgb has the highest PSNR."),
    ] = "perceptual",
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
    strip: Annotated[
        bool, typer.Option("--strip", help="Convert to sRGB, and write no metadata.")
    ] = False,
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Leave outputs that exist.")
    ] = False,
    skip_if_larger: Annotated[
        bool, typer.Option("--skip-if-larger", help="Skip, with status 98, what would not shrink.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", "-f", help="Also replace files that gpukm did not write.")
    ] = False,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Reduce images to a palette, and write indexed PNG or GIF."""
    from gpukm.backends.select import choose_backend
    from gpukm.color import batch
    from gpukm.color.jobs import STREAM, Naming, earlier_palette, plan_jobs, unfinished
    from gpukm.color.palette_files import SUFFIXES, as_palette
    from gpukm.color.quality import parse_quality
    from gpukm.color.quantization import as_recipe
    from gpukm.datasets.parameters import check_choice

    if palette and (pin or shared_palette):
        raise ValueError("--palette fixes every colour, so it excludes --pin and --shared-palette.")
    if dither == "none" and dither_strength:
        raise ValueError("--dither none excludes --dither-strength.")
    method = dither or ("none" if dither_strength is None else "floyd-steinberg")
    recipe = as_recipe(
        colors,
        space,
        as_palette(pin or [], "--pin"),
        seed,
        palette,
        None if method == "none" else method,
        1.0 if dither_strength is None else dither_strength,
        None if quality is None else parse_quality(quality),
    )
    kinds = {check_choice("--export-palette", kind, SUFFIXES) for kind in export_palette or []}
    naming = Naming(output, ext, file_format, tuple(sorted(kinds)), force)
    jobs = plan_jobs(inputs, naming, [palette] if palette else [])
    is_piped = jobs[0].target == STREAM
    if is_piped and sys.stdout.isatty():
        raise ValueError("standard output is a terminal; redirect it, or name a file with -o.")
    settings = batch.Settings(recipe, choose_backend(device).backend.name, strip, skip_if_larger)
    wanted = unfinished(jobs) if skip_existing and not is_piped else jobs
    if shared_palette and wanted and jobs[0].source != STREAM:
        old = earlier_palette(jobs) if len(wanted) < len(jobs) else None
        codes = batch.learn_shared(jobs, settings) if old is None else old.view("<u4")[:, 0]
        settings = settings._replace(recipe=recipe._replace(palette=codes))

    outcomes, say = batch.convert_all(wanted, settings), print
    if sys.stderr.isatty() and not quiet and len(wanted) > 1:
        from tqdm import tqdm

        outcomes, say = tqdm(outcomes, total=len(wanted), unit=" images", leave=False), tqdm.write
    statuses: Counter[int] = Counter()
    before = after = 0
    for outcome in outcomes:
        statuses[outcome.status] += 1
        before, after = before + outcome.source_bytes, after + outcome.target_bytes
        if outcome.status:
            complain("error" if outcome.status == batch.FAILED else "warning", outcome.message)
        elif not (quiet or is_piped):
            say(_described(outcome))
    if not quiet and (len(jobs) > 1 or not wanted):
        written, failed = statuses[0], statuses[batch.FAILED]
        counts = f"{written:,} written, {len(jobs) - written - failed:,} skipped, {failed:,} failed"
        print(f"{counts}; {before:,} -> {after:,} bytes, on {settings.device}")
    raise typer.Exit(batch.FAILED if statuses[batch.FAILED] else max(statuses, default=0))


def _described(outcome: Any) -> str:
    error = f"{outcome.psnr:.1f} dB"
    if math.isinf(outcome.psnr):
        error = "exact" if outcome.changes else "lossless"
    if outcome.changes:
        error += f" after {' and '.join(outcome.changes)}"
    if outcome.quality is not None:
        error += f", quality {outcome.quality}"
    sizes = f"{outcome.source_bytes:,} -> {outcome.target_bytes:,} bytes"
    return f"{printable(outcome.job.target)}: {sizes}, {outcome.colors} colours, {error}"
