"""Libraries that only some file formats need."""

from importlib import import_module
from typing import Any

PACKAGES = {"distributed": "'dask[array,distributed]'"}


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = PACKAGES.get(module, module.split(".")[0].replace("_", "-"))
        raise ValueError(f"{module} is needed for this: pip install {package}") from error
