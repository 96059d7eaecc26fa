"""`load`."""

import os
from pathlib import Path
from typing import Any

import gpukm
from gpukm.estimators.hierarchical import from_saved
from gpukm.io.hierarchy import is_hierarchy, read_hierarchy
from gpukm.io.model import read_model


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Any:
    """Open a model that `save` or a command wrote. It needs no GPU and no pickle."""
    if is_hierarchy(Path(path)):
        return from_saved(read_hierarchy(Path(path)), device)
    model = read_model(Path(path))
    estimator = getattr(gpukm, model.estimator)(device=device)
    estimator.set_params(**model.parameters)
    estimator._restore(model)
    return estimator
