"""gpukm choose-k"""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpukm.cli import data as options
from gpukm.cli.memory import LABEL_BYTES, working_memory
from gpukm.cli.options import Device, Quiet, Seed

PLOT_FORMATS = ("png", "svg", "pdf")


@options.reads_data
def choose_k(
    data: options.Data,
    *,
    ks: Annotated[
        str, typer.Option("--k", "-k", help="Such as 2:20 (both ends count), 10:100:10 or 4,8,16.")
    ] = "2:20",
    plot: Annotated[Path | None, typer.Option(help="A .png, .svg or .pdf file to draw in.")] = None,
    metric: options.Metric = "euclidean",
    scale: options.Scale = None,
    log: options.Log = None,
    reading: options.Reading,
    memory_limit: options.MemoryLimit = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Measure the clusters of DATA at each k, and say which k it supports."""
    from gpukm.analysis import choosing
    from gpukm.io.atomic import check_outputs, replacing
    from gpukm.io.optional import require

    wanted = _parsed(ks)
    dataset, inputs = options.open_data(data, reading)
    if plot:
        if plot.suffix[1:].lower() not in PLOT_FORMATS:
            raise ValueError(f"cannot write {plot}: the name must end in .png, .svg or .pdf.")
        check_outputs([plot], inputs)
        require("matplotlib")
    options.say_columns(dataset, quiet)
    choice = choosing.choose_k(
        options.prepared(dataset, reading, scale, log),
        wanted,
        random_state=seed,
        metric=metric,
        verbose=sys.stderr.isatty() and not quiet,
        device=device,
        memory_limit=working_memory(memory_limit, dataset, LABEL_BYTES),
    )
    print(choice.best_k if quiet else choice)
    if plot:
        figure = require("matplotlib.figure").Figure()
        with replacing(plot) as (draft,):
            choice.plot(figure).savefig(draft, format=plot.suffix[1:].lower())


def _parsed(ks: str) -> range | list[int]:
    match = re.fullmatch(r"(\d+):(\d+)(?::([1-9]\d*))?", ks.strip())
    if match and int(match[1]) <= int(match[2]):
        return range(int(match[1]), int(match[2]) + 1, int(match[3] or 1))
    if re.fullmatch(r"\d+(,\s*\d+)+", ks.strip()):
        return [int(k) for k in ks.split(",")]
    raise ValueError(
        f"--k must be a rising range such as 2:20, or a list such as 4,8,16, not {ks!r}."
    )
