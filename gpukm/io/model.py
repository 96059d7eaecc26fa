"""Saved models. docs/files.md describes the format."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.metric import METRICS, Metric, metric_named
from gpukm.datasets.categories import Mixed
from gpukm.datasets.dataset import Scaling
from gpukm.datasets.parameters import check_outlier_factor
from gpukm.io.archive import read_archive, write_archive
from gpukm.kmeans.prediction import Numbering, Predictor

FORMAT = 3
ESTIMATORS = ("KMeans", "MiniBatchKMeans", "KMedians", "KMedoids", "KPrototypes")
PER_CLUSTER = ("masses", "radii", "medoids")


class Model(NamedTuple):
    estimator: str
    parameters: dict[str, Any]  # those that JSON can hold
    centers: np.ndarray
    attributes: dict[str, Any]  # fitted numbers and strings, such as inertia_
    column_names: list[str] | None = None
    scaling: Scaling | None = None
    masses: np.ndarray | None = None  # for partial_fit to go on from
    radii: np.ndarray | None = None
    medoids: np.ndarray | None = None
    numbering: Numbering | None = None
    mixed: Mixed | None = None
    reading: dict[str, Any] | None = None  # a table's "columns" and "id_column", and "missing"

    @property
    def metric(self) -> Metric:
        default = "manhattan" if self.estimator == "KMedians" else "euclidean"
        return metric_named(self.parameters.get("metric", default))

    def predictor(self) -> Predictor:
        centers = self.centers if self.mixed is None else self.mixed.embedded(self.centers, False)
        factor, limits = check_outlier_factor(self.parameters.get("outlier_factor")), None
        if factor is not None:
            if self.radii is None:
                raise ValueError("outlier_factor must be set before fit, which measures the radii.")
            limits = factor * self.radii
        return Predictor(self.metric.compared(centers), self.metric, self.numbering, limits)


def write_model(draft: Path, model: Model) -> None:
    described = {
        name: getattr(model, name)
        for name in ("estimator", "parameters", "attributes", "column_names")
    }
    fields = {name: getattr(model, name) for name in ("centers", *PER_CLUSTER)}
    if model.scaling is not None:
        fields |= model.scaling._asdict()
        described["scaling"] = fields.pop("method")
    if model.reading is not None:
        described["reading"] = model.reading
    if model.numbering is not None:
        fields["ids"], fields["precedence"] = model.numbering
    if model.mixed is not None:
        described["categories"], described["gamma"], fields["origin"] = model.mixed
    fields["description"] = json.dumps(described, default=lambda value: value.tolist())
    # A model that needs nothing new stays readable where gpukm has not been upgraded.
    is_new = model.reading or any(fields.get(name) is not None for name in ("fill", "logged"))
    write_archive(
        draft, "model", FORMAT if is_new else 2, {n: v for n, v in fields.items() if v is not None}
    )


def read_model(path: Path) -> Model:
    fields = read_archive(path, "model", FORMAT)
    try:
        described = json.loads(fields["description"])
        described |= {name: fields.get(name) for name in ("centers", *PER_CLUSTER)}
        if method := described.pop("scaling", None):
            described["scaling"] = Scaling(
                method, fields["offset"], fields["scale"], fields.get("fill"), fields.get("logged")
            )
        if "ids" in fields:
            described["numbering"] = Numbering(fields["ids"], fields["precedence"])
        if "categories" in described:
            categories = {int(key): texts for key, texts in described.pop("categories").items()}
            described["mixed"] = Mixed(categories, described.pop("gamma"), fields["origin"])
        model = Model(**described)
        bad = [name for name, is_sound in _checks(model).items() if not is_sound]
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged ({error!r}).") from error
    if bad:
        raise ValueError(f"{path} is damaged: its {bad[0]} cannot be used.")
    return model


def _checks(model: Model) -> dict[str, Any]:
    centers, scaling, numbering, mixed = model.centers, model.scaling, model.numbering, model.mixed
    k, d = centers.shape
    per_cluster = {name: getattr(model, name) for name in PER_CLUSTER}
    return {
        "centres": centers.dtype.kind == "f" and centers.size and np.isfinite(centers).all(),
        "estimator": model.estimator in ESTIMATORS and model.metric in METRICS,
        "column names": model.column_names is None or len(model.column_names) == d,
        "scaling": not scaling
        or (
            all(part is None or part.shape == (d,) for part in scaling[1:])
            and scaling.scale.all()
            and (scaling.logged is None or scaling.logged.dtype == bool)
        ),
        "record of its table": not model.reading
        or (
            all(isinstance(name, str) for name in model.reading.get("columns") or [])
            and isinstance(model.reading.get("id_column"), str | None)
            and model.reading.get("missing") in (None, "drop", "median")
        ),
        **{name: array is None or array.shape == (k,) for name, array in per_cluster.items()},
        "numbering": not numbering
        or (
            all(part.shape == (k,) and part.dtype == np.int32 for part in numbering)
            and np.array_equal(np.sort(numbering.precedence), np.arange(k))
        ),
        "categories": (mixed is not None) == (model.estimator == "KPrototypes")
        and (
            not mixed
            or (
                len(mixed.origin) + len(mixed.categories) == d
                and mixed.gamma > 0
                and all(
                    np.isin(centers[:, column], np.arange(len(texts))).all()
                    for column, texts in mixed.categories.items()
                )
            )
        ),
    }
