"""gpukm fit"""

import sys
import time
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpukm.cli.options import Device, Quiet, Seed


def fit(
    data: Annotated[Path, typer.Argument(help="A .npy file with one row per vector.")],
    clusters: Annotated[int, typer.Option("--clusters", "-k", min=1, help="How many clusters.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")],
    algorithm: Annotated[Literal["auto", "lloyd"], typer.Option(help="How to train.")] = "auto",
    metric: Annotated[
        Literal["euclidean", "cosine", "correlation"], typer.Option(help="What counts as near.")
    ] = "euclidean",
    effort: Annotated[
        float, typer.Option(min=0.1, max=100, help="More takes longer and lowers the inertia.")
    ] = 1.0,
    max_iter: Annotated[int, typer.Option(min=1, help="The most passes over the data.")] = 300,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Cluster the rows of DATA, and write centers.npy and labels.npy."""
    import numpy as np

    from gpukm.algorithms import fit as algorithms
    from gpukm.algorithms.monitor import Monitor
    from gpukm.datasets.checks import as_matrix
    from gpukm.datasets.resident import resident_rows
    from gpukm.io.atomic import check_outputs, replacing
    from gpukm.io.npy import open_npy, write_npy

    paths = output / "centers.npy", output / "labels.npy"
    check_outputs(paths, [data])
    matrix = as_matrix(open_npy(data), str(data))
    settings = algorithms.Settings(clusters, max_iter=max_iter, algorithm=algorithm, effort=effort)
    monitor = Monitor(metric, progress=sys.stderr.isatty() and not quiet)
    started = time.perf_counter()
    with resident_rows(matrix, None, device, metric, name=str(data)) as rows:
        result = algorithms.fit(rows, settings, np.random.default_rng(seed), monitor)
    seconds = time.perf_counter() - started
    with replacing(*paths) as (centers, labels):
        write_npy(centers, result.centers)
        write_npy(labels, result.labels)

    if message := algorithms.shortfall(result.labels, clusters):
        warnings.warn(message, stacklevel=1)
    if not quiet:
        sizes = np.bincount(result.labels, minlength=clusters)
        print(
            f"{rows.n:,} rows x {rows.d:,} columns, {clusters:,} clusters, on {rows.backend.name}"
        )
        print(f"inertia {result.inertia:.7g} after {len(result.history)} passes, {seconds:.2f} s")
        print(f"cluster sizes: {sizes.min():,} to {sizes.max():,}, median {np.median(sizes):,.0f}")
        print(f"wrote {paths[0]} and {paths[1]}")
