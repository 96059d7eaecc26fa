"""Saved trees of clusters. docs/curation.md describes the format."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.metric import KMEANS_METRICS, metric_named
from gpukm.curation.hierarchy import Hierarchy, as_levels
from gpukm.io.archive import read_archive, write_archive

KIND = "hierarchy"
FORMAT = 1
PARAMETERS = "n_resamples", "random_state"  # besides those that the tree itself shows


class SavedHierarchy(NamedTuple):
    tree: Hierarchy
    parameters: dict[str, Any]
    column_names: list[str] | None


def write_hierarchy(draft: Path, saved: SavedHierarchy) -> None:
    tree = saved.tree
    described = {
        "metric": tree.metric.name,
        "parameters": saved.parameters,
        "column_names": saved.column_names,
    }
    fields = {
        "description": json.dumps(described, default=int),
        "levels": np.array([len(centers) for centers in tree.centers]),
        "centers": np.concatenate(tree.centers),
        "parents": np.concatenate([np.empty(0, np.int32), *tree.parents]),
    }
    write_archive(draft, KIND, FORMAT, fields)


def is_hierarchy(path: Path) -> bool:
    """A damaged file is left for a reader to describe."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "levels.npy" in archive.namelist()
    except (zipfile.BadZipFile, ValueError, OSError, RuntimeError):
        return False


def read_hierarchy(path: Path) -> SavedHierarchy:
    fields = read_archive(path, KIND, FORMAT)
    try:
        described, centers, parents = (
            json.loads(fields["description"]),
            fields["centers"],
            fields["parents"],
        )
        levels, names = as_levels(fields["levels"], len(centers)), described["column_names"]
        ends = np.cumsum(levels)
        if not (centers.dtype.kind == "f" and centers.ndim == 2 and np.isfinite(centers).all()):
            raise ValueError("its centres are not finite numbers")
        if len(centers) != ends[-1] or parents.shape != (ends[-1] - levels[-1],):
            raise ValueError("its levels do not add up")
        limits = np.repeat(np.array(levels[1:], int), levels[:-1])
        if parents.dtype != np.int32 or ((parents < 0) | (parents >= limits)).any():
            raise ValueError("a cluster has no parent")
        if names is not None and len(names) != centers.shape[1]:
            raise ValueError("its column names do not fit its centres")
        metric = metric_named(described["metric"], KMEANS_METRICS)
        tree = Hierarchy(np.split(centers, ends[:-1]), np.split(parents, ends[:-1])[:-1], metric)
        return SavedHierarchy(
            tree, {name: described["parameters"][name] for name in PARAMETERS}, names
        )
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged ({error}).") from error
