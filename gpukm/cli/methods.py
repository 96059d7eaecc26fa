"""The methods that `gpukm fit` offers, and which options each takes."""

import warnings
from typing import Any, NamedTuple

import numpy as np

import gpukm
from gpukm.backends.arrays import center_dtype_for, element_of
from gpukm.backends.metric import metric_named
from gpukm.cli.data import on_cluster
from gpukm.datasets.checks import as_centers
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.parameters import check_outlier_factor
from gpukm.datasets.placement import placed_rows
from gpukm.io.checkpoint import CheckpointFile
from gpukm.io.model import Model
from gpukm.kmeans import fit as algorithms
from gpukm.kmeans.balance import balanced, check_cap
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.prediction import with_radii

PLACING = ("memory_limit", "checkpoint", "scheduler")
OPTIONS = {
    "kmeans": {
        "algorithm",
        "metric",
        "effort",
        "max_cluster_size",
        "outlier_factor",
        "n_init",
        *PLACING,
    },
    "kmedians": {"n_init"},
    "kmedoids": {"metric"},
    "kprototypes": {"categorical", "gamma", "n_init"},
}
ESTIMATORS = {"kmedians": "KMedians", "kmedoids": "KMedoids", "kprototypes": "KPrototypes"}


class Outcome(NamedTuple):
    model: Model
    labels: np.ndarray
    placement: str


def own_options(method: str, **options: Any) -> dict[str, Any]:
    """Those that were given. One that the method does not take is refused."""
    given = {name: value for name, value in options.items() if value is not None}
    if (method, given.get("metric")) == ("kmedians", "manhattan"):
        del given["metric"]
    if extra := sorted(given.keys() - OPTIONS[method]):
        raise ValueError(f"--{extra[0].replace('_', '-')} does not go with --method {method}.")
    if (method, given.get("metric")) == ("kmeans", "manhattan"):
        raise ValueError("--metric manhattan needs --method kmedians or kmedoids.")
    if method == "kprototypes" and not given.get("categorical"):
        raise ValueError(
            "--method kprototypes needs --categorical, such as --categorical city,plan."
        )
    return given


def fit_kmeans(
    dataset: Dataset, weights: Any, given: dict[str, Any], device: str, progress: bool
) -> Outcome:
    """As `KMeans.fit`, without the second that importing scikit-learn takes."""
    parameters = {"algorithm": "auto", "metric": "euclidean", "effort": 1.0, **given}
    memory_limit, checkpoint, scheduler = (parameters.pop(name, None) for name in PLACING)
    k, metric, seed = (parameters[name] for name in ("n_clusters", "metric", "random_state"))
    factor = check_outlier_factor(parameters.get("outlier_factor"))
    if cap := parameters.get("max_cluster_size"):
        check_cap(cap, len(dataset), k)
    init = parameters.get("init", "k-means++")
    if not isinstance(init, str):
        dtype = center_dtype_for(element_of(dataset))
        init = as_centers(init, "--init", (k, dataset.d), dtype, metric_named(metric))
    settings = algorithms.Settings(
        k,
        init,
        **{
            n: parameters[n]
            for n in ("max_iter", "algorithm", "effort", "n_init")
            if n in parameters
        },
    )
    monitor, rng = Monitor(metric_named(metric), progress=progress), np.random.default_rng(seed)
    with (
        on_cluster(dataset, scheduler) as matrix,
        placed_rows(
            matrix,
            weights,
            device,
            metric,
            memory_limit,
            must_stream=bool(checkpoint),
            locate=dataset.locate,
        ) as rows,
    ):
        store = CheckpointFile(checkpoint, rows, settings, seed) if checkpoint else None
        result = algorithms.fit(rows, settings, rng, monitor, store)
        result = balanced(rows, result, cap, settings.effort, rng, monitor) if cap else result
        result, radii = with_radii(rows, result, factor) if factor else (result, None)
    if message := algorithms.shortfall(result.labels, k, result.found):
        warnings.warn(message, stacklevel=1)
    attributes = {
        "inertia_": result.inertia,
        "n_iter_": len(result.history),
        "device_": rows.device,
    }
    columns = dataset.column_names, dataset.scaling
    saved = Model("KMeans", parameters, result.centers, attributes, *columns, radii=radii)
    return Outcome(saved, result.labels, rows.placement)


def fit_other(
    method: str, dataset: Dataset, weights: Any, parameters: dict[str, Any], device: str
) -> Outcome:
    estimator = getattr(gpukm, ESTIMATORS[method])(**parameters, device=device).fit(
        dataset, sample_weight=weights
    )
    saved = estimator._model()._replace(parameters=parameters, scaling=dataset.scaling)
    return Outcome(saved, estimator.labels_, "resident")
