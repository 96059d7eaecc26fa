"""What `fit` and `predict` share: options for their data, and saying how it was read."""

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
Scheduler = Annotated[
    str | None, typer.Option(help="A Dask scheduler's address, to run on its cluster.")
]


def split_columns(columns: str | None) -> list[str] | None:
    import csv

    return None if columns is None else next(csv.reader([columns], skipinitialspace=True))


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
