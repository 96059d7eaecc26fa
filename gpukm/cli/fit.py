"""gpukm fit"""

import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpukm.cli import data as options
from gpukm.cli.memory import LABEL_BYTES, WEIGHT_BYTES, working_memory
from gpukm.cli.options import Device, Quiet, Seed


@options.reads_data
def fit(
    data: options.Data,
    clusters: Annotated[int, typer.Option("--clusters", "-k", min=1, help="How many clusters.")],
    output: options.Output,
    *,
    method: Annotated[
        Literal["kmeans", "kmedians", "kmedoids", "kprototypes"],
        typer.Option(help="Means; medians; rows as centres; or means and categories."),
    ] = "kmeans",
    algorithm: Annotated[
        Literal["auto", "lloyd"] | None, typer.Option(help="How to train k-means; default: auto.")
    ] = None,
    metric: Annotated[
        Literal["euclidean", "cosine", "correlation", "manhattan"] | None,
        typer.Option(help="What counts as near; default: euclidean."),
    ] = None,
    scale: options.Scale = None,
    log: options.Log = None,
    effort: Annotated[
        float | None,
        typer.Option(
            min=0.1, max=100, help="More takes longer and lowers the inertia; default: 1."
        ),
    ] = None,
    max_iter: Annotated[int, typer.Option(min=1, help="The most passes over the data.")] = 300,
    max_cluster_size: Annotated[
        int | None, typer.Option(min=1, help="The most rows that a cluster may have.")
    ] = None,
    outlier_factor: Annotated[
        float | None,
        typer.Option(min=1, help="Predict -1 beyond this many times a cluster's radius."),
    ] = None,
    categorical: Annotated[
        str | None, typer.Option(help="For kprototypes: the columns of categories.")
    ] = None,
    gamma: Annotated[
        float | None, typer.Option(help="For kprototypes: what a different category costs.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="A table's column, or a file, with each row's weight.")
    ] = None,
    init: Annotated[
        str | None,
        typer.Option(
            help="k-means++, k-means||, random, or a file of starting centres or a model."
        ),
    ] = None,
    n_init: Annotated[
        int | None, typer.Option(min=1, help="How many runs to make; the best is kept.")
    ] = None,
    reading: options.Reading,
    per_file: options.PerFile = False,
    memory_limit: options.MemoryLimit = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="A file to keep progress in, and to resume from.")
    ] = None,
    scheduler: options.Scheduler = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Cluster the rows of DATA, and write the centres, labels, model and a summary."""
    import numpy as np

    from gpukm.cli import methods, starts
    from gpukm.io import labelling, labels
    from gpukm.io.atomic import write_npy
    from gpukm.io.model import write_model
    from gpukm.io.runs import Run
    from gpukm.kmeans.fit import cluster_sizes

    started = time.perf_counter()
    own = methods.own_options(
        method, algorithm=algorithm, metric=metric, effort=effort, init=init, n_init=n_init,
        max_cluster_size=max_cluster_size, outlier_factor=outlier_factor, gamma=gamma,
        categorical=options.split_columns(categorical), memory_limit=memory_limit,
        checkpoint=checkpoint, scheduler=scheduler,
    )  # fmt: skip
    dataset, inputs = options.open_data(
        data, starts.without_column(reading, weights), categorical=own.pop("categorical", ())
    )
    files, centers_name = labels.LabelFiles(dataset, per_file, True), labels.centers_name(dataset)
    names = ["centers.npy", *filter(None, [centers_name]), *files.names, "model.npz"]
    run = Run(output, "fit", names, [*inputs, *(Path(own) for own in (weights, init) if own)])
    if checkpoint and checkpoint.resolve() in [(output / name).resolve() for name in run.names]:
        raise ValueError(f"{checkpoint} is one of the outputs; give the checkpoint another name.")
    options.say_columns(dataset, quiet)
    dataset = options.prepared(dataset, reading, scale, log)
    row_weights = starts.read_weights(weights, dataset) if weights else None
    if init:
        own["init"] = starts.read_init(init, dataset, clusters, n_init)
    memory = working_memory(memory_limit, dataset, LABEL_BYTES + WEIGHT_BYTES * bool(weights))
    own |= {"memory_limit": memory} if memory else {}

    parameters = {"n_clusters": clusters, "max_iter": max_iter, "random_state": seed, **own}
    if method == "kmeans":
        shows_progress = sys.stderr.isatty() and not quiet
        outcome = methods.fit_kmeans(dataset, row_weights, parameters, device, shows_progress)
    else:
        outcome = methods.fit_other(method, dataset, row_weights, parameters, device)
    facts = options.column_facts(dataset)
    recalled = {name: facts.get(name) for name in ("columns", "id_column")}
    recalled["missing"] = reading["missing"]
    saved = outcome.model._replace(reading=recalled if facts or reading["missing"] else None)
    sizes, seconds = cluster_sizes(outcome.labels, clusters), time.perf_counter() - started

    if files.is_table:  # in small blocks, since what the fit freed may not have been given back
        size, where = (
            labelling.block_rows(dataset.d, memory and memory // 4),
            "cpu" if scheduler else device,
        )
        blocks = labelling.labelled_blocks(dataset, saved, where, size, True, outcome.labels)
    else:
        blocks = labelling.known_blocks(dataset, outcome.labels)
    with run:
        with run.writing("centers.npy") as draft:
            write_npy(draft, saved.centers)
        if centers_name:
            labels.write_centers(run, dataset, saved, sizes)
        counts, dropped = files.write(run, blocks)
        with run.writing("model.npz") as draft:
            write_model(draft, saved)
        summary = {
            **options.file_facts(dataset, counts, dropped),
            "scaling": scale,
            "log": options.split_columns(log),
            "missing": reading["missing"],
            "weights": weights,
            "method": method,
            **saved.parameters,
            **({"init": init} if init else {}),
            "placement": outcome.placement,
            "seconds": round(seconds, 3),
            "cluster_sizes": sizes.tolist(),
            **_results(saved, dataset),
        }
        run.finish(summary)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)

    if not quiet:
        (n, d), where = dataset.shape, f"{outcome.placement} on {summary['device']}"
        print(f"{n:,} rows x {d:,} columns, {clusters:,} clusters, {where}")
        options.say_dropped(dropped)
        print(f"inertia {summary['inertia']:.7g} after {summary['passes']} passes, {seconds:.2f} s")
        print(f"cluster sizes: {sizes.min():,} to {sizes.max():,}, median {np.median(sizes):,.0f}")
        options.say_outputs(run)


def _results(saved: Any, dataset: Any) -> dict[str, Any]:
    names = {"device": "device_", "inertia": "inertia_", "passes": "n_iter_"}
    results = {shown: saved.attributes[name] for shown, name in names.items()}
    if saved.medoids is not None:  # as rows of labels.npy, which has the dropped rows too
        results["medoid_rows"] = options.input_rows(dataset, saved.medoids).tolist()
    if saved.mixed:
        results["gamma"] = saved.mixed.gamma
        results["prototypes"] = saved.mixed.readable(saved.centers).tolist()
    return results
