"""gpukm predict"""

from pathlib import Path
from typing import Annotated

import typer

from gpukm.cli import data as options
from gpukm.cli.options import Device, Quiet
from gpukm.cli.output import printable


def predict(
    model: Annotated[Path, typer.Argument(help="A model.npz from `gpukm fit` or `save`.")],
    data: options.Data,
    output: options.Output,
    key: options.Key = None,
    columns: options.Columns = None,
    id_column: options.IdColumn = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    memory_limit: options.MemoryLimit = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Label the rows of DATA with MODEL's nearest centres."""
    from gpukm.backends.metric import as_compared
    from gpukm.datasets.checks import as_matrix
    from gpukm.datasets.placement import placed_rows
    from gpukm.io.assignments import labels_name, write_assignments
    from gpukm.io.atomic import check_outputs, replacing, write_npy
    from gpukm.io.model import read_model
    from gpukm.io.opening import TABLE_FORMATS, find_files, open_dataset

    saved, files = read_model(model), find_files(data)
    is_table = files[0].suffix.lower() in TABLE_FORMATS
    chosen = options.split_columns(columns) or (saved.column_names if is_table else None)
    dataset = open_dataset(
        files, key=key, columns=chosen, id_column=id_column, header=header, decimal=decimal
    )
    if dataset.d != saved.centers.shape[1]:
        raise ValueError(
            f"{files[0]} has {dataset.d} columns, but {model} takes {saved.centers.shape[1]}."
        )
    path = output / labels_name(dataset)
    check_outputs([path], [model, *files])
    if not quiet:
        options.say_columns(dataset)
    if saved.scaling:
        dataset = dataset.scaled(saved.scaling)
    with replacing(path) as (draft,):
        if is_table:
            count = write_assignments(draft, dataset, saved, device)
        else:
            matrix, count = as_matrix(dataset), len(dataset)
            with placed_rows(
                matrix, None, device, saved.metric, memory_limit, is_one_pass=True
            ) as rows:
                labels = rows.nearest(as_compared(saved.centers, saved.metric))
                write_npy(draft, rows.backend.to_host(labels))
    if not quiet:
        print(f"wrote {count:,} labels to {printable(path)}")
