"""What the commands that read data share: its options, opening it, and saying how it was read."""

import functools
import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import typer

from gpukm.cli.output import printable

Data = Annotated[
    list[str], typer.Argument(help="Files, folders, globs or URLs of arrays or tables.")
]
Output = Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")]
PerFile = Annotated[bool, typer.Option("--per-file", help="Write one output for each input.")]
MemoryLimit = Annotated[
    str | None, typer.Option(help="The most memory to use, such as 2GB; the rest is streamed.")
]
ModelFile = Annotated[Path, typer.Argument(help="A model.npz from `gpukm fit` or `save`.")]
Metric = Annotated[
    Literal["euclidean", "cosine", "correlation"], typer.Option(help="What counts as near.")
]
Scale = Annotated[
    Literal["standard", "min-max", "robust"] | None, typer.Option(help="Scale each column first.")
]
Log = Annotated[str | None, typer.Option(help="Skewed columns to take log(1 + x) of, before that.")]
Scheduler = Annotated[
    str | None, typer.Option(help="A Dask scheduler's address, to run on its cluster.")
]


def _option(kind: Any, help: str, *flags: str) -> Any:
    return Annotated[kind | None, typer.Option(*flags, help=help)]


READING_OPTIONS = {
    "columns": _option(str, "A table's columns to use, such as age,income."),
    "exclude": _option(str, "A table's columns to leave out."),
    "id_column": _option(str, "A table's column that names its rows."),
    "missing": _option(Literal["drop", "median"], "Give rows with gaps no cluster, or fill them."),
    "key": _option(str, "The array or sheet to read from HDF5, safetensors or a workbook."),
    "header": _option(bool, "Whether text starts with names, if unclear.", "--header/--no-header"),
    "decimal": _option(Literal[".", ","], "Text's decimal mark, if unclear."),
    "quotes": _option(bool, "Whether quotes enclose cells, if unclear.", "--quotes/--no-quotes"),
    "encoding": _option(str, "Text's encoding, if not UTF-8, UTF-16 or Windows-1252."),
    "dtype": _option(str, "For raw arrays: the element type, such as float32."),
    "width": _option(int, "For raw arrays: the values in each row."),
}
Reading = dict[str, Any]  # their values, as `open_dataset` takes them


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command all of `READING_OPTIONS`, which it receives as its parameter `reading`."""

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        reading = {name: given.pop(name) for name in READING_OPTIONS}
        reading |= {name: split_columns(reading[name]) for name in ("columns", "exclude")}
        if given.get("memory_limit"):  # Arrow's own allocator keeps about 50 MB that it has freed
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        command(**given, reading=reading)

    parameters = []
    for own in inspect.signature(command).parameters.values():
        names = READING_OPTIONS if own.name == "reading" else {}
        added = [own.replace(name=n, annotation=kind, default=None) for n, kind in names.items()]
        parameters += added or [own]
    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {own.name: own.annotation for own in parameters}
    return gathering


def split_columns(columns: str | None) -> list[str] | None:
    import csv

    return None if columns is None else next(csv.reader([columns], skipinitialspace=True))


class Opened(NamedTuple):
    dataset: Any
    paths: list[Path]  # of all the files, even empty ones, which no output may replace


def open_data(data: list[str], reading: Reading, **more: Any) -> Opened:
    from gpukm.io import opening

    options = opening.read_options(**reading | more)
    sources = opening.find_sources(data, options)
    return Opened(opening.open_sources(sources, options), [Path(own.name) for own in sources])


def open_for(saved: Any, source: Path, data: list[str], reading: Reading) -> Opened:
    """The rows for a saved model, prepared as its own were. A table's columns are found by name."""
    from gpukm.io import opening

    recalled, d = saved.reading or {}, saved.centers.shape[1]
    if reading["missing"] == "median" and (saved.scaling is None or saved.scaling.fill is None):
        raise ValueError(f"{source} has no medians, which only fit --missing median stores.")
    reading = reading | {"missing": reading["missing"] or recalled.get("missing")}
    options = opening.read_options(**reading)
    sources = opening.find_sources(data, options)
    more: dict[str, Any] = {"usual_id": recalled.get("id_column")}
    if any(opening.is_table(own, options) and own.is_named for own in sources) or all(
        opening.is_table(own, options) for own in sources
    ):
        chosen = _in_fitted_order(reading["columns"], saved.column_names)
        # A file with no header, or with its vectors under another name, has its own to offer.
        more |= {"columns": chosen, "usual_columns": recalled.get("columns")}
        chosen = chosen or recalled.get("columns") or []
        if saved.mixed and len(chosen) != d:
            raise ValueError(f"{source} has categories, so name its {d} columns with --columns.")
        more["categorical"] = [chosen[i] for i in saved.mixed.categories] if saved.mixed else []
    elif saved.mixed:
        raise ValueError(f"{source} has categories, so it takes a table.")
    dataset = opening.open_sources(sources, opening.read_options(**reading | more))
    if dataset.d != d:
        raise ValueError(f"{sources[0].name} has {dataset.d} columns, but {source} takes {d}.")
    scaled = dataset if saved.scaling is None else dataset.scaled(saved.scaling)
    return Opened(scaled, [source, *(Path(own.name) for own in sources)])


def _in_fitted_order(given: list[str] | None, fitted: list[str] | None) -> list[str] | None:
    """Names that the model knows keep its order. Others stand for the column at their position."""
    if given is None or fitted is None or len(given) != len(fitted):
        return given or fitted
    own, known = ([name.strip().casefold() for name in names] for names in (given, fitted))
    if sorted(own) == sorted(known):
        return fitted
    if any(name in known and name != other for name, other in zip(own, known, strict=True)):
        raise ValueError(f"--columns must follow the order of the model's own, {fitted[:12]}.")
    return given


def prepared(dataset: Any, reading: Reading, scale: str | None, log: str | None) -> Any:
    """The dataset with its gaps filled, logarithms taken and columns scaled, as asked."""
    from gpukm.datasets.scaling import learn_scaling
    from gpukm.io.opening import first_table

    table, logged = first_table(dataset), []
    for name in split_columns(log) or []:
        names = table.used if table and not table.widths else []
        found = [i for i, own in enumerate(names) if own.casefold() == name.strip().casefold()]
        if not found or found[0] in dataset.vocabularies:
            raise ValueError(f"--log names {name!r}, which is not a column of numbers in use.")
        logged.append(names.index(name) if name in names else found[0])
    fill = reading["missing"] == "median"
    is_needed = scale or logged or fill
    return dataset.scaled(learn_scaling(dataset, scale, logged, fill)) if is_needed else dataset


def column_facts(dataset: Any) -> dict[str, Any]:
    """For a table: the columns used, the ID column, and those left out."""
    from gpukm.io.opening import first_table

    if (table := first_table(dataset)) is None:
        return {}
    return {"columns": table.used, "id_column": table.id_column, "left_out": table.left_out}


def say_columns(dataset: Any, quiet: bool) -> None:
    """Even when quiet, it says which columns of numbers were judged not to be measurements."""
    from gpukm.io.opening import first_table, left_out_message

    if quiet:
        if message := left_out_message(dataset):
            warnings.warn(message, stacklevel=1)
        return
    labels = {"columns": "columns used", "id_column": "ID column", "left_out": "left out"}
    for fact, value in column_facts(dataset).items():
        reasons = first_table(dataset).reasons
        names = value if isinstance(value, list) else [value] * (value is not None)
        shown = [
            (name or "(unnamed)") + f" ({reasons.get(name)})" * (name in reasons) for name in names
        ]
        if shown:
            more = f" and {len(shown) - 30:,} more" * (len(shown) > 30)
            print(f"{labels[fact]}: {printable(', '.join(shown[:30]))}{more}")


def file_facts(dataset: Any, counts: list[int], dropped: int) -> dict[str, Any]:
    """For a run's summary. `counts` has each file's rows, with those that were dropped."""
    names = (printable(shard.name) for shard in dataset.shards)
    return {
        "files": dict(zip(names, counts, strict=True)),
        "shape": [sum(counts) - dropped, dataset.d],
        "dropped_rows": dropped,
        **column_facts(dataset),
    }


def file_sizes(dataset: Any) -> list[int]:
    """Each file's rows, with those that the dataset drops."""
    sizes = zip(dataset.sizes, dataset.shards, strict=True)
    return [size + len(getattr(shard, "dropped", ())) for size, shard in sizes]


def input_rows(dataset: Any, rows: Any) -> Any:
    """These rows' numbers among all the files' rows, with those that the dataset drops."""
    import numpy as np

    files = np.cumsum(dataset.sizes).searchsorted(rows, "right")
    return np.cumsum([0, *file_sizes(dataset)])[files] + dataset.locate(rows)[1]


def say_dropped(count: int) -> None:
    if count:
        print(f"{count:,} row(s) with missing values have no cluster")


def say_outputs(run: Any) -> None:
    names = dict.fromkeys(name.split("/")[0] + "/" * ("/" in name) for name in run.names)
    print(f"wrote {', '.join(names)} in {printable(run.folder)}")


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
