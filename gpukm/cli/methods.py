"""The methods that `gpukm fit` offers, and which options each takes."""

import warnings
from typing import Any, NamedTuple

import numpy as np

import gpukm.fitting as fitting
from gpukm.backends.arrays import center_dtype_for, element_of
from gpukm.backends.metric import metric_named
from gpukm.cli.data import on_cluster
from gpukm.datasets.checks import as_centers
from gpukm.datasets.dataset import Dataset
from gpukm.io.model import Model
from gpukm.kmeans.fit import Settings, shortfall

SETTINGS = ("init", "n_init", "max_iter", "algorithm", "effort")
RANDOM_STARTS = 10  # as in KMeans
PLACING = ("memory_limit", "checkpoint", "scheduler")
OPTIONS = {
    "kmeans": {
        "algorithm",
        "metric",
        "effort",
        "max_cluster_size",
        "outlier_factor",
        "init",
        "n_init",
        *PLACING,
    },
    "kmedians": {"init", "n_init"},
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
    k, init, seed = parameters["n_clusters"], parameters.get("init"), parameters["random_state"]
    chosen = {name: parameters[name] for name in SETTINGS if name in parameters}
    if isinstance(init, np.ndarray):
        dtype, metric = center_dtype_for(element_of(dataset)), metric_named(parameters["metric"])
        chosen["init"] = as_centers(init, "--init", (k, dataset.d), dtype, metric)
    elif init == "random":
        chosen.setdefault("n_init", RANDOM_STARTS)
    with on_cluster(dataset, scheduler) as matrix:
        fitted, radii, where, placement = fitting.fit_kmeans(
            matrix, weights, Settings(k, **chosen), np.random.default_rng(seed),
            random_state=seed, device=device, metric=parameters["metric"],
            memory_limit=memory_limit, checkpoint=checkpoint, keep_checkpoint=True,
            max_cluster_size=parameters.get("max_cluster_size"),
            outlier_factor=parameters.get("outlier_factor"), verbose=progress,
            locate=dataset.locate,
        )  # fmt: skip
    if message := shortfall(fitted.labels, k, fitted.found):
        warnings.warn(message, stacklevel=1)
    attributes = {"inertia_": fitted.inertia, "n_iter_": len(fitted.history), "device_": where}
    columns = dataset.column_names, dataset.scaling
    saved = Model("KMeans", parameters, fitted.centers, attributes, *columns, radii=radii)
    return Outcome(saved, fitted.labels, placement)


def fit_other(
    method: str, dataset: Dataset, weights: Any, parameters: dict[str, Any], device: str
) -> Outcome:
    from gpukm.estimators.loading import CENTER_ESTIMATORS

    estimator = CENTER_ESTIMATORS[ESTIMATORS[method]](**parameters, device=device)
    estimator.fit(dataset, sample_weight=weights)
    saved = estimator.as_model()._replace(parameters=parameters, scaling=dataset.scaling)
    return Outcome(saved, estimator.labels_, "resident")
