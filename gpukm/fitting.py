"""The whole k-means fit that `KMeans` and the command line share. It needs no scikit-learn."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.metric import KMEANS_METRICS, metric_named
from gpukm.datasets.parameters import check_count, check_outlier_factor
from gpukm.datasets.placement import placed_rows
from gpukm.io.checkpoint import CheckpointFile
from gpukm.kmeans.balance import balanced, check_cap
from gpukm.kmeans.fit import Fitted, Settings, fit
from gpukm.kmeans.monitor import Monitor, Pass
from gpukm.kmeans.prediction import with_radii


class Outcome(NamedTuple):
    fitted: Fitted
    radii: np.ndarray | None
    device: str
    placement: str


def fit_kmeans(
    matrix: Any,
    sample_weight: Any,
    settings: Settings,
    rng: np.random.Generator,
    *,
    random_state: Any,
    device: str,
    metric: str = "euclidean",
    memory_limit: int | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    max_cluster_size: int | None = None,
    outlier_factor: float | None = None,
    callback: Callable[[Pass], Any] | None = None,
    verbose: Any = False,
    locate: Callable[[int], tuple[str, int]] | None = None,
    keep_checkpoint: bool = False,
) -> Outcome:
    """The options are those of `KMeans`. `random_state`, which gave `rng`, marks a checkpoint."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable or None, not {callback!r}.")
    measure, factor = metric_named(metric, KMEANS_METRICS), check_outlier_factor(outlier_factor)
    cap = None if max_cluster_size is None else check_count("max_cluster_size", max_cluster_size)
    if cap:
        check_cap(cap, matrix.shape[0], settings.n_clusters)
    monitor, store, radii = Monitor(measure, callback, progress=bool(verbose)), None, None
    with placed_rows(
        matrix, sample_weight, device, measure, memory_limit,
        must_stream=checkpoint is not None, locate=locate,
    ) as rows:  # fmt: skip
        if checkpoint is not None:
            store = CheckpointFile(checkpoint, rows, settings, random_state)
        result = fit(rows, settings, rng, monitor, store)
        if cap:
            result = balanced(rows, result, cap, settings.effort, rng, monitor)
        if factor:
            result, radii = with_radii(rows, result, factor)
        outcome = Outcome(result, radii, rows.device, rows.placement)
    if store and not keep_checkpoint:  # a caller with outputs to write removes it after those
        store.remove()
    return outcome
