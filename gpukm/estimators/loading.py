"""`load`."""

import os
from pathlib import Path

import gpukm
from gpukm.estimators.centers import CenterEstimator
from gpukm.io.model import read_model


def load(path: str | os.PathLike[str], *, device: str = "auto") -> CenterEstimator:
    """Open a model that `save` or `gpukm fit` wrote. It needs no GPU and no pickle."""
    model = read_model(Path(path))
    estimator = getattr(gpukm, model.estimator)(device=device)
    estimator.set_params(**model.parameters)
    estimator._restore(model)
    return estimator
