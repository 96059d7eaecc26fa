"""What the commands that read data share: options for it, and saying how it was read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpukm.cli.output import printable

Data = Annotated[list[str], typer.Argument(help="Files, folders or globs of arrays or tables.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")]
Key = Annotated[str | None, typer.Option(help="The array to read from HDF5 or safetensors.")]
Columns = Annotated[str | None, typer.Option(help="A table's columns to use, such as age,income.")]
IdColumn = Annotated[str | None, typer.Option(help="A table's column that names its rows.")]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether CSV starts with names, if unclear."),
]
Decimal = Annotated[Literal[".", ","] | None, typer.Option(help="CSV's decimal mark, if unclear.")]
MemoryLimit = Annotated[
    str | None, typer.Option(help="Such as 2GB; what does not fit is streamed.")
]
ModelFile = Annotated[Path, typer.Argument(help="A model.npz from `gpukm fit` or `save`.")]
Metric = Annotated[
    Literal["euclidean", "cosine", "correlation"], typer.Option(help="What counts as near.")
]
Scale = Annotated[
    Literal["standard", "min-max", "robust"] | None, typer.Option(help="Scale each column first.")
]
Scheduler = Annotated[
    str | None, typer.Option(help="A Dask scheduler's address, to run on its cluster.")
]


def split_columns(columns: str | None) -> list[str] | None:
    import csv

    return None if columns is None else next(csv.reader([columns], skipinitialspace=True))


def open_for(saved: Any, source: Path, data: list[str], columns: str | None, **reading: Any) -> Any:
    """The dataset for a saved model. A table's columns are found by the model's names."""
    from gpukm.io.opening import TABLE_FORMATS, find_files, open_dataset

    files, d = find_files(data), saved.centers.shape[1]
    is_table = files[0].suffix.lower() in TABLE_FORMATS
    chosen = split_columns(columns) or (saved.column_names if is_table else None)
    places = list(saved.mixed.categories) if saved.mixed else []
    if places and len(chosen or []) != d:
        raise ValueError(f"{source} has categories, so it takes a table; name {d} --columns.")
    categorical = [chosen[place] for place in places] if chosen else []
    dataset = open_dataset(files, columns=chosen, categorical=categorical, **reading)
    if dataset.d != d:
        raise ValueError(f"{files[0]} has {dataset.d} columns, but {source} takes {d}.")
    return dataset


def column_facts(dataset: Any) -> dict[str, Any]:
    """For a table: the columns used, the ID column, and those left out."""
    first = dataset.shards[0]
    if not hasattr(first, "used"):
        return {}
    return {"columns": first.used, "id_column": first.id_column, "left_out": first.left_out}


def say_columns(dataset: Any) -> None:
    labels = {"columns": "columns used", "id_column": "ID column", "left_out": "left out"}
    for fact, value in column_facts(dataset).items():
        names = value if isinstance(value, list) else [value] * (value is not None)
        if names:
            more = f" and {len(names) - 30:,} more" * (len(names) > 30)
            shown = ", ".join(name or "(unnamed)" for name in names[:30])
            print(f"{labels[fact]}: {printable(shown)}{more}")


@contextmanager
def on_cluster(dataset: Any, scheduler: str | None) -> Iterator[Any]:
    """The dataset or, given a scheduler, a Dask array that its workers read."""
    from gpukm.datasets.checks import as_matrix
    from gpukm.io.optional import require

    if scheduler is None:
        yield as_matrix(dataset, dataset.shards[0].name)
        return
    with require("distributed").Client(scheduler, timeout=10):
        from gpukm.datasets.distributed import as_dask_array

        yield as_dask_array(as_matrix(dataset, dataset.shards[0].name))
