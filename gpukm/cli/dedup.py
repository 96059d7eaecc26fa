"""gpukm dedup"""

import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpukm.cli import data as options
from gpukm.cli.memory import working_memory
from gpukm.cli.options import Device, Quiet

KEPT = "kept"


@options.reads_data
def dedup(
    data: options.Data,
    output: options.Output,
    *,
    threshold: Annotated[
        float | None, typer.Option(help="Rows match if their cosine reaches this; default: 0.95.")
    ] = None,
    radius: Annotated[
        float | None, typer.Option(help="Or: rows match within this Euclidean distance.")
    ] = None,
    order: Annotated[
        Literal["first", "farthest", "nearest"] | None,
        typer.Option(help="Keep the first match (default), or by distance from its centre."),
    ] = None,
    score: Annotated[
        str | None, typer.Option(help="Or: keep the highest in this column, or file, of scores.")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(help="Only remove rows that match these files, such as a test set."),
    ] = None,
    write_kept: Annotated[
        bool, typer.Option("--write-kept", help="Write the kept rows, with all their columns.")
    ] = False,
    reading: options.Reading,
    memory_limit: options.MemoryLimit = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Find the near-duplicate rows of DATA, exactly, and write which go and what they match."""
    import numpy as np

    from gpukm.cli import starts
    from gpukm.curation.criterion import DEFAULT_THRESHOLD, as_criterion
    from gpukm.curation.duplicates import deduplicate
    from gpukm.io import removed, subsets
    from gpukm.io.atomic import write_npy
    from gpukm.io.runs import Run

    started = time.perf_counter()
    _refuse_pairs({"threshold": threshold, "radius": radius})
    _refuse_pairs({"order": order, "score": score, "against": against or None})
    criterion = as_criterion(DEFAULT_THRESHOLD if threshold is None else threshold, radius)
    dataset, inputs = options.open_data(data, starts.without_column(reading, score))
    others, other_inputs = _open_like(dataset, against, reading) if against else (None, [])
    table = removed.table_name(dataset)
    names = ["keep.npy", *filter(None, [table])]
    names += subsets.subset_names(dataset, KEPT) if write_kept else []
    run = Run(output, "dedup", names, [*inputs, *other_inputs, *([Path(score)] if score else [])])
    options.say_columns(dataset, quiet)
    dataset = options.prepared(dataset, reading, None, None)
    if others is not None and dataset.scaling is not None:
        others = others.scaled(dataset.scaling)
    ranking = starts.read_numbers(score, dataset, "--score") if score else order or "first"

    criteria, memory = [criterion, *criterion.stricter()], working_memory(memory_limit, dataset)
    shows_progress = sys.stderr.isatty() and not quiet
    found, counts = deduplicate(
        dataset, criteria, ranking, None, others, memory, device, shows_progress
    )
    kept, sizes = np.flatnonzero(found.keep), options.file_sizes(dataset)
    summary = {
        **options.file_facts(dataset, sizes, sum(sizes) - len(dataset)),
        criterion.name: criterion.level,
        "order": None if against or score else ranking,
        "score": score,
        "against": others and options.file_facts(others, options.file_sizes(others), 0)["files"],
        "kept": len(kept),
        "removed": counts[0],
        "removed_at": {
            f"{own.level:g}": count for own, count in zip(criteria, counts, strict=True)
        },
    }
    with run:
        keep = np.zeros(sum(sizes), bool)
        keep[options.input_rows(dataset, kept) if len(keep) > len(dataset) else kept] = True
        with run.writing("keep.npy") as draft:
            write_npy(draft, keep)
        if table:
            removed.write_table(run, dataset, others or dataset, found, criterion.measure_name)
        if write_kept:
            subsets.write_subset(run, dataset, kept, KEPT)
        run.finish(summary | {"seconds": round(time.perf_counter() - started, 3)})
    if not quiet:
        _say_counts(summary, criterion.name)
        options.say_outputs(run)


def _refuse_pairs(given: dict[str, Any]) -> None:
    if len(names := [name for name, value in given.items() if value is not None]) > 1:
        raise ValueError(f"--{names[0]} and --{names[1]} cannot be used together.")


def _open_like(dataset: Any, paths: list[str], reading: options.Reading) -> options.Opened:
    """Other files, whose columns are found by the names of the dataset's."""
    from gpukm.io import opening

    unnamed = reading | dict.fromkeys(["columns", "exclude", "id_column"])
    read_options, table = opening.read_options(**unnamed), opening.first_table(dataset)
    first = opening.find_sources(paths, read_options)[0]
    if table is None or not opening.is_table(first, read_options):
        return options.open_data(paths, unnamed)
    columns = {"columns" if dataset.column_names else "usual_columns": table.used}
    return options.open_data(paths, unnamed, usual_id=table.id_column, **columns)


def _say_counts(summary: dict[str, Any], name: str) -> None:
    n, d = summary["shape"]
    print(f"{n:,} rows x {d:,} columns: {summary['kept']:,} kept, {summary['removed']:,} removed")
    if summary["dropped_rows"]:
        print(f"{summary['dropped_rows']:,} row(s) with missing values are in neither count")
    print(f"{name:>9}  {'removed':>13}")
    for level, count in summary["removed_at"].items():
        shown = "too slow to count" if count is None else f"{count:>13,}  {count / n:6.1%}"
        print(f"{level:>9}  {shown}")
