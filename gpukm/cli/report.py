"""gpukm report"""

from pathlib import Path
from typing import Annotated

import typer

from gpukm.cli import data as options
from gpukm.cli.options import Device, Quiet, Seed
from gpukm.cli.output import complain, printable


def report(
    model: options.ModelFile,
    data: options.Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .html file to write.")],
    title: Annotated[str, typer.Option(help="The page's heading.")] = "Clusters",
    key: options.Key = None,
    columns: options.Columns = None,
    id_column: options.IdColumn = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    memory_limit: options.MemoryLimit = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Write one HTML page that explains MODEL's clusters of DATA."""
    from gpukm.analysis.report import write_report
    from gpukm.estimators.loading import load
    from gpukm.io.atomic import check_outputs

    estimator = load(model, device=device)
    dataset = options.open_for(
        estimator._model(),
        model,
        data,
        columns,
        key=key,
        id_column=id_column,
        header=header,
        decimal=decimal,
    )
    check_outputs([output], [model])
    if not quiet:
        options.say_columns(dataset)
    estimator.memory_limit = memory_limit
    if dataset.column_names:  # they were matched already, perhaps in another case or by --columns
        estimator.feature_names_in_ = dataset.column_names
    else:
        dataset.column_names = estimator._model().column_names
    profiles = write_report(estimator, dataset, output, title=title, random_state=seed)
    for flag in profiles.flags:
        complain("warning", flag.message)
    if not quiet:
        print(f"wrote {len(profiles.clusters):,} profiles to {printable(output)}")
