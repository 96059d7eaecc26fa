"""gpukm fit"""

import json
import sys
import time
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpukm import __version__
from gpukm.cli import data as options
from gpukm.cli.options import Device, Quiet, Seed
from gpukm.cli.output import printable


def fit(
    data: options.Data,
    clusters: Annotated[int, typer.Option("--clusters", "-k", min=1, help="How many clusters.")],
    output: options.Output,
    algorithm: Annotated[Literal["auto", "lloyd"], typer.Option(help="How to train.")] = "auto",
    metric: Annotated[
        Literal["euclidean", "cosine", "correlation"], typer.Option(help="What counts as near.")
    ] = "euclidean",
    scale: Annotated[
        Literal["standard", "min-max", "robust"] | None,
        typer.Option(help="Scale each column first."),
    ] = None,
    effort: Annotated[
        float, typer.Option(min=0.1, max=100, help="More takes longer and lowers the inertia.")
    ] = 1.0,
    max_iter: Annotated[int, typer.Option(min=1, help="The most passes over the data.")] = 300,
    key: options.Key = None,
    columns: options.Columns = None,
    id_column: options.IdColumn = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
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

    from gpukm.algorithms import fit as algorithms
    from gpukm.algorithms.monitor import Monitor
    from gpukm.datasets.placement import placed_rows
    from gpukm.datasets.scaling import learn_scaling
    from gpukm.io.assignments import labels_name, write_assignments
    from gpukm.io.atomic import check_outputs, replacing, write_npy
    from gpukm.io.checkpoint import CheckpointFile
    from gpukm.io.model import Model, write_model
    from gpukm.io.opening import open_dataset

    started = time.perf_counter()
    chosen = options.split_columns(columns)
    dataset = open_dataset(
        data, key=key, columns=chosen, id_column=id_column, header=header, decimal=decimal
    )
    names = dict.fromkeys(
        ["centers.npy", "labels.npy", "model.npz", "summary.json", labels_name(dataset)]
    )
    paths = [output / name for name in names]
    check_outputs(paths, [Path(shard.name) for shard in dataset.shards])
    if checkpoint and checkpoint.resolve() in [path.resolve() for path in paths]:
        raise ValueError(f"{checkpoint} is one of the outputs; give the checkpoint another name.")
    if not quiet:
        options.say_columns(dataset)
    if scale:
        dataset = dataset.scaled(learn_scaling(dataset, scale))

    settings = algorithms.Settings(clusters, max_iter=max_iter, algorithm=algorithm, effort=effort)
    monitor = Monitor(metric, progress=sys.stderr.isatty() and not quiet)
    with (
        options.on_cluster(dataset, scheduler) as matrix,
        placed_rows(
            matrix,
            None,
            device,
            metric,
            memory_limit,
            must_stream=bool(checkpoint),
            locate=dataset.locate,
        ) as rows,
    ):
        store = CheckpointFile(checkpoint, rows, settings, seed) if checkpoint else None
        result = algorithms.fit(rows, settings, np.random.default_rng(seed), monitor, store)
    where, placement = rows.device, rows.placement

    parameters = {
        "n_clusters": clusters,
        "algorithm": algorithm,
        "metric": metric,
        "effort": effort,
        "max_iter": max_iter,
        "random_state": seed,
    }
    attributes = {"inertia_": result.inertia, "n_iter_": len(result.history), "device_": where}
    saved = Model(
        "KMeans", parameters, result.centers, attributes, dataset.column_names, dataset.scaling
    )
    sizes = algorithms.cluster_sizes(result.labels, clusters)
    seconds = time.perf_counter() - started
    summary = {
        "version": __version__,
        "files": {
            printable(shard.name): size
            for shard, size in zip(dataset.shards, dataset.sizes, strict=True)
        },
        "shape": dataset.shape,
        **options.column_facts(dataset),
        "scaling": scale,
        **parameters,
        "device": where,
        "placement": placement,
        "inertia": result.inertia,
        "passes": len(result.history),
        "seconds": round(seconds, 3),
        "cluster_sizes": sizes.tolist(),
    }
    with replacing(*paths) as (centers, labels, model, report, *table):
        write_npy(centers, result.centers)
        write_npy(labels, result.labels)
        write_model(model, saved)
        report.write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
        for draft in table:
            write_assignments(draft, dataset, saved, "cpu" if scheduler else device, result.labels)
    if store:
        store.remove()

    if message := algorithms.shortfall(result.labels, clusters):
        warnings.warn(message, stacklevel=1)
    if not quiet:
        print(
            f"{rows.n:,} rows x {rows.d:,} columns, {clusters:,} clusters, {placement} on {where}"
        )
        print(f"inertia {result.inertia:.7g} after {summary['passes']} passes, {seconds:.2f} s")
        print(f"cluster sizes: {sizes.min():,} to {sizes.max():,}, median {np.median(sizes):,.0f}")
        print(f"wrote {', '.join(names)} in {printable(output)}")
