"""gpukm sample"""

import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpukm.cli import data as options
from gpukm.cli.memory import working_memory
from gpukm.cli.options import Device, Quiet, Seed

SAMPLE, MODEL = "sample", "hierarchy.npz"
ROW_BYTES = 32  # each row's leaf, and its place in a random order


@options.reads_data
def sample(
    data: options.Data,
    rows: Annotated[int, typer.Option("--rows", "-n", min=1, help="How many rows to draw.")],
    output: options.Output,
    *,
    levels: Annotated[
        str | None,
        typer.Option(help="Clusters in each level, such as 10000,1000,100; default: by the size."),
    ] = None,
    resamples: Annotated[
        int | None, typer.Option(min=0, help="Refits of each upper level; default: 10.")
    ] = None,
    metric: Annotated[
        Literal["euclidean", "cosine", "correlation"] | None,
        typer.Option(help="What counts as near; default: euclidean."),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help=f"A {MODEL} to use, in place of fitting one.")
    ] = None,
    reading: options.Reading,
    memory_limit: options.MemoryLimit = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Draw a sample of DATA that is balanced across topics, and write it as new shards."""
    import numpy as np

    from gpukm.curation import hierarchy
    from gpukm.datasets.placement import placed_rows
    from gpukm.io import subsets
    from gpukm.io.atomic import write_npy
    from gpukm.io.hierarchy import SavedHierarchy, read_hierarchy, write_hierarchy
    from gpukm.io.runs import Run

    started = time.perf_counter()
    if model and (levels or metric or resamples is not None):
        raise ValueError("--model has its own --levels, --resamples and --metric.")
    saved = read_hierarchy(model) if model else None
    dataset, inputs = _open_for(saved, model, data, reading)
    names = ["rows.npy", *[MODEL] * (saved is None), *subsets.subset_names(dataset, SAMPLE)]
    run = Run(output, "sample", names, inputs)
    options.say_columns(dataset, quiet)
    dataset = options.prepared(dataset, reading, None, None)
    hierarchy.check_sample_size(rows, n := len(dataset))
    sizes = hierarchy.as_levels(_parsed(levels), n) if levels else hierarchy.usual_levels(n)

    memory = working_memory(memory_limit, dataset, ROW_BYTES)
    own_metric = saved.tree.metric if saved else metric or "euclidean"
    with placed_rows(dataset, None, device, own_metric, memory, is_one_pass=bool(saved)) as placed:
        if saved:
            leaves = saved.tree.leaves(placed)
        else:
            resamples = hierarchy.DEFAULT_RESAMPLES if resamples is None else resamples
            rng, shows_progress = np.random.default_rng(seed), sys.stderr.isatty() and not quiet
            tree, leaves = hierarchy.fit_hierarchy(placed, sizes, resamples, rng, shows_progress)
            parameters = {"n_resamples": resamples, "random_state": seed}
            saved = SavedHierarchy(tree, parameters, dataset.column_names)
    chosen = saved.tree.sample(leaves, rows, np.random.default_rng(seed))

    counts = options.file_sizes(dataset)
    summary = {
        **options.file_facts(dataset, counts, sum(counts) - n),
        "rows": rows,
        "levels": [len(centers) for centers in saved.tree.centers],
        "metric": saved.tree.metric.name,
        "n_resamples": saved.parameters["n_resamples"],
        "random_state": seed,
        "top_cluster_sizes": saved.tree.top_sizes(leaves).tolist(),
        "top_cluster_samples": saved.tree.top_sizes(leaves[chosen]).tolist(),
    }
    with run:
        with run.writing("rows.npy") as draft:
            write_npy(draft, options.input_rows(dataset, chosen))
        if model is None:
            with run.writing(MODEL) as draft:
                write_hierarchy(draft, saved)
        subsets.write_subset(run, dataset, chosen, SAMPLE)
        run.finish(summary | {"seconds": round(time.perf_counter() - started, 3)})
    if not quiet:
        print(f"drew {rows:,} of {n:,} rows, by levels of {_listed(summary['levels'])} clusters")
        before = max(summary["top_cluster_sizes"]) / n
        after = max(summary["top_cluster_samples"]) / rows
        print(f"the largest top cluster: {before:.1%} of the rows, {after:.1%} of the sample")
        options.say_outputs(run)


def _parsed(levels: str) -> list[int]:
    try:
        return [int(size) for size in levels.split(",")]
    except ValueError:
        raise ValueError(f"--levels must be like 10000,1000,100, not {levels!r}.") from None


def _listed(sizes: list[int]) -> str:
    return " > ".join(f"{size:,}" for size in sizes)


def _open_for(
    saved: Any, model: Path | None, data: list[str], reading: options.Reading
) -> options.Opened:
    """The rows, with a table's columns found by the names that a saved tree has."""
    if model is None:
        return options.open_data(data, reading)
    names, d = saved.column_names, saved.tree.centers[0].shape[1]
    dataset, inputs = options.open_data(data, reading, usual_columns=names)
    if dataset.d != d:
        raise ValueError(
            f"{dataset.shards[0].name} has {dataset.d} columns, but {model} takes {d}."
        )
    own = dataset.column_names
    if names and own and [name.casefold() for name in own] != [name.casefold() for name in names]:
        raise ValueError(f"{model} takes the columns {names[:12]}, not {own[:12]}.")
    return options.Opened(dataset, [*inputs, model])
