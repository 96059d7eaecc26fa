"""gpukm report"""

from pathlib import Path
from typing import Annotated

import typer

from gpukm.cli import data as options
from gpukm.cli.memory import working_memory
from gpukm.cli.options import Device, Quiet, Seed
from gpukm.cli.output import complain, printable


@options.reads_data
def report(
    model: options.ModelFile,
    data: options.Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .html file to write.")],
    *,
    title: Annotated[str, typer.Option(help="The page's heading.")] = "Clusters",
    profile: Annotated[
        str | None,
        typer.Option(help="Unclustered columns to compare; default: all that suit. '' for none."),
    ] = None,
    reading: options.Reading,
    memory_limit: options.MemoryLimit = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Write one HTML page that explains MODEL's clusters of DATA."""
    import numpy as np

    from gpukm.analysis.report import report_on
    from gpukm.analysis.study import study_dataset
    from gpukm.io.atomic import check_outputs
    from gpukm.io.model import read_model

    saved = read_model(model)
    dataset, inputs = options.open_for(saved, model, data, reading)
    check_outputs([output], inputs)
    options.say_columns(dataset, quiet)
    memory, wanted = working_memory(memory_limit, dataset), options.split_columns(profile)
    study = study_dataset(saved, dataset, device, memory, wanted)
    profiles = report_on(study, output, title, np.random.default_rng(seed))
    for flag in profiles.flags:
        complain("warning", flag.message)
    if not quiet:
        print(f"wrote {len(profiles.clusters):,} profiles to {printable(output)}")
