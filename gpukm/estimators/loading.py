"""`load`."""

import os
from pathlib import Path
from typing import Any

from gpukm.estimators.hierarchical import from_saved
from gpukm.estimators.kmeans import KMeans
from gpukm.estimators.kmedians import KMedians
from gpukm.estimators.kmedoids import KMedoids
from gpukm.estimators.kprototypes import KPrototypes
from gpukm.estimators.minibatch import MiniBatchKMeans
from gpukm.io.hierarchy import is_hierarchy, read_hierarchy
from gpukm.io.model import read_model

CENTER_ESTIMATORS: dict[str, Any] = {
    kind.__name__: kind for kind in (KMeans, MiniBatchKMeans, KMedians, KMedoids, KPrototypes)
}


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Any:
    """Open a model that `save` or a command wrote. It needs no GPU and no pickle."""
    if is_hierarchy(Path(path)):
        return from_saved(read_hierarchy(Path(path)), device)
    model = read_model(Path(path))
    estimator = CENTER_ESTIMATORS[model.estimator](device=device)
    estimator.set_params(**model.parameters)
    estimator._restore(model)
    return estimator
