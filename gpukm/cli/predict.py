"""gpukm predict"""

from gpukm.cli import data as options
from gpukm.cli.options import Device, Quiet
from gpukm.cli.output import printable


def predict(
    model: options.ModelFile,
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
    from gpukm.datasets.checks import as_matrix
    from gpukm.datasets.placement import placed_rows
    from gpukm.io.assignments import labels_name, write_assignments
    from gpukm.io.atomic import check_outputs, replacing, write_npy
    from gpukm.io.model import read_model
    from gpukm.io.opening import find_files

    saved = read_model(model)
    dataset = options.open_for(
        saved, model, data, columns, key=key, id_column=id_column, header=header, decimal=decimal
    )
    path = output / labels_name(dataset)
    check_outputs([path], [model, *find_files(data)])
    if not quiet:
        options.say_columns(dataset)
    if saved.scaling:
        dataset = dataset.scaled(saved.scaling)
    with replacing(path) as (draft,):
        if path.suffix != ".npy":
            count = write_assignments(draft, dataset, saved, device)
        else:
            matrix, count = as_matrix(dataset), len(dataset)
            with placed_rows(
                matrix, None, device, saved.metric, memory_limit, is_one_pass=True
            ) as rows:
                write_npy(draft, rows.backend.to_host(saved.predictor().labels(rows)))
    if not quiet:
        print(f"wrote {count:,} labels to {printable(path)}")
