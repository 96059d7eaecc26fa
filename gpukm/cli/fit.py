"""gpukm fit"""

import json
import sys
import time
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

    from gpukm.cli import methods
    from gpukm.datasets.scaling import learn_scaling
    from gpukm.io.assignments import labels_name, write_assignments
    from gpukm.io.atomic import check_outputs, replacing, write_npy
    from gpukm.io.model import write_model
    from gpukm.io.opening import open_dataset
    from gpukm.kmeans.fit import cluster_sizes

    started = time.perf_counter()
    own = methods.own_options(
        method, algorithm=algorithm, metric=metric, effort=effort,
        max_cluster_size=max_cluster_size, outlier_factor=outlier_factor, gamma=gamma,
        categorical=options.split_columns(categorical), memory_limit=memory_limit,
        checkpoint=checkpoint, scheduler=scheduler,
    )  # fmt: skip
    dataset = open_dataset(
        data, key=key, columns=options.split_columns(columns), id_column=id_column, header=header,
        decimal=decimal, categorical=own.pop("categorical", ()),
    )  # fmt: skip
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

    parameters = {"n_clusters": clusters, "max_iter": max_iter, "random_state": seed, **own}
    if method == "kmeans":
        outcome = methods.fit_kmeans(dataset, parameters, device, sys.stderr.isatty() and not quiet)
    else:
        outcome = methods.fit_other(method, dataset, parameters, device)
    saved, placement = outcome.model, outcome.placement
    inertia, passes, where = (saved.attributes[name] for name in ("inertia_", "n_iter_", "device_"))
    sizes = cluster_sizes(outcome.labels, clusters)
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
        "method": method,
        **saved.parameters,
        "device": where,
        "placement": placement,
        "inertia": inertia,
        "passes": passes,
        "seconds": round(seconds, 3),
        "cluster_sizes": sizes.tolist(),
    }
    if saved.medoids is not None:
        summary["medoid_rows"] = saved.medoids.tolist()
    if saved.mixed:
        summary["gamma"], summary["prototypes"] = (
            saved.mixed.gamma,
            saved.mixed.readable(saved.centers).tolist(),
        )
    with replacing(*paths) as (centers, labels, model, report, *table):
        write_npy(centers, saved.centers)
        write_npy(labels, outcome.labels)
        write_model(model, saved)
        report.write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
        for draft in table:
            write_assignments(draft, dataset, saved, "cpu" if scheduler else device, outcome.labels)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)

    if not quiet:
        n, d = dataset.shape
        print(f"{n:,} rows x {d:,} columns, {clusters:,} clusters, {placement} on {where}")
        print(f"inertia {inertia:.7g} after {passes} passes, {seconds:.2f} s")
        print(f"cluster sizes: {sizes.min():,} to {sizes.max():,}, median {np.median(sizes):,.0f}")
        print(f"wrote {', '.join(names)} in {printable(output)}")
