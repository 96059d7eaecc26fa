"""`load`."""

import os
from pathlib import Path

from gpukm.estimators.base import CenterEstimator
from gpukm.estimators.kmeans import KMeans
from gpukm.estimators.minibatch import MiniBatchKMeans
from gpukm.io.model import read_model


def load(path: str | os.PathLike[str], *, device: str = "auto") -> CenterEstimator:
    """Open a model that `save` or `gpukm fit` wrote. It needs no GPU and no pickle."""
    model = read_model(Path(path))
    estimator = {"KMeans": KMeans, "MiniBatchKMeans": MiniBatchKMeans}[model.estimator](
        device=device
    )
    estimator.set_params(**model.parameters)
    estimator._restore(model)
    return estimator
