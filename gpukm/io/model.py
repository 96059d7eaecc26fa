"""Saved models. docs/files.md describes the format."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.metric import METRICS
from gpukm.datasets.dataset import Scaling
from gpukm.io.archive import read_archive, write_archive

FORMAT = 1
ESTIMATORS = ("KMeans", "MiniBatchKMeans")


class Model(NamedTuple):
    estimator: str
    parameters: dict[str, Any]  # those that JSON can hold
    centers: np.ndarray
    attributes: dict[str, Any]  # fitted numbers and strings, such as inertia_
    column_names: list[str] | None = None
    scaling: Scaling | None = None
    masses: np.ndarray | None = None  # for partial_fit to go on from

    @property
    def metric(self) -> str:
        return self.parameters.get("metric", "euclidean")


def write_model(draft: Path, model: Model) -> None:
    described = {
        name: getattr(model, name)
        for name in ("estimator", "parameters", "attributes", "column_names")
    }
    fields: dict[str, Any] = {"centers": model.centers}
    if model.scaling is not None:
        described["scaling"], fields["offset"], fields["scale"] = model.scaling
    if model.masses is not None:
        fields["masses"] = model.masses
    text = json.dumps(described, default=lambda value: value.tolist())
    write_archive(draft, "model", FORMAT, {"description": text, **fields})


def read_model(path: Path) -> Model:
    fields = read_archive(path, "model", FORMAT)
    try:
        described, centers = json.loads(fields["description"]), fields["centers"]
        method = described.pop("scaling", None)
        scaling = method and Scaling(method, fields["offset"], fields["scale"])
        model = Model(**described, centers=centers, scaling=scaling, masses=fields.get("masses"))
        k, d = centers.shape
        checks = {
            "centres": centers.dtype.kind == "f" and centers.size and np.isfinite(centers).all(),
            "estimator": model.estimator in ESTIMATORS and model.metric in METRICS,
            "column names": model.column_names is None or len(model.column_names) == d,
            "scaling": not scaling
            or (scaling.offset.shape == scaling.scale.shape == (d,) and scaling.scale.all()),
            "masses": model.masses is None or model.masses.shape == (k,),
        }
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}).") from error
    if bad := [name for name, is_sound in checks.items() if not is_sound]:
        raise ValueError(f"{path} is damaged: its {bad[0]} cannot be used.")
    return model
