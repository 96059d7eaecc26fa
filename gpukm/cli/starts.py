"""What a fit may start from besides its rows: weights, and centres."""

from pathlib import Path
from typing import Any

import numpy as np

from gpukm.backends.arrays import widen_bfloat16
from gpukm.cli.data import Reading
from gpukm.datasets.checks import as_weights
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.shards import PIECE_ROWS
from gpukm.io.model import read_model
from gpukm.io.opening import TABLE_FORMATS, file_shards, first_table, open_dataset
from gpukm.io.sources import Source

SEEDINGS = ("k-means++", "k-means||", "random")


def _is_file(name: str) -> bool:
    return Path(name).is_file() or Source(name, name).suffix in (".npy", *TABLE_FORMATS)


def without_column(reading: Reading, name: str | None) -> Reading:
    """A column of weights or scores is not clustered, unless it is asked for by name."""
    if name is None or _is_file(name) or reading["columns"]:
        return reading
    return reading | {"exclude": [*(reading["exclude"] or []), name]}


def read_weights(weights: str, dataset: Dataset) -> np.ndarray | None:
    values = read_numbers(weights, dataset, "--weights")
    return as_weights(values, len(dataset), f"--weights {weights}")


def read_numbers(name: str, dataset: Dataset, option: str) -> np.ndarray:
    """From a file with one for each row of the input, or from the tables' column of that name."""
    sizes = dataset.sizes  # this finds the dropped rows
    dropped = [getattr(shard, "dropped", np.empty(0, np.int64)) for shard in dataset.shards]
    edges = np.cumsum([0, *np.add(sizes, list(map(len, dropped)))])
    if _is_file(name):
        is_npy = name.lower().endswith(".npy")
        values = _npy(Path(name)) if is_npy else open_dataset(name).load()
        if values.shape not in ((edges[-1],), (edges[-1], 1)):
            raise ValueError(f"{name} has shape {values.shape}, but there are {edges[-1]:,} rows.")
    elif first_table(dataset) is None:
        raise ValueError(f"{option} must be a file for arrays, and there is no {name!r}.")
    else:
        values, start = np.empty(edges[-1]), 0
        for shard in file_shards(dataset):
            for own in shard.numbers(name, PIECE_ROWS):
                values[start : start + len(own)] = own
                start += len(own)
    values = values.ravel()
    if any(map(len, dropped)):
        values = np.delete(values, np.concatenate(list(map(np.add, dropped, edges))))
    return values


def _npy(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file)
    except (ValueError, EOFError) as error:
        raise ValueError(f"cannot read {path}: {error}.") from error


def read_init(init: str, dataset: Dataset, k: int, n_init: int | None) -> Any:
    """A seeding's name; or centres in the data's own units, which are then scaled as it is."""
    if init in SEEDINGS:
        return init
    if not (path := Path(init)).is_file():
        raise ValueError(f"--init must be one of {', '.join(SEEDINGS)} or a file, not {init!r}.")
    if (n_init or 1) > 1:
        raise ValueError("--n-init does not go with starting centres: every run would be the same.")
    centers = _own_units(path, dataset)
    if centers.shape != (k, dataset.d):
        raise ValueError(
            f"{init} has {len(centers):,} centres of {centers.shape[1]:,} values, but the fit "
            f"needs {k:,} of {dataset.d:,}."
        )
    return centers if dataset.scaling is None else dataset.scaling.apply(centers)


def _own_units(path: Path, dataset: Dataset) -> np.ndarray:
    table, beside = first_table(dataset), path.with_name("model.npz")
    if path.suffix.lower() == ".npz":
        model = read_model(path)
    else:
        is_table = Source.on_disk(path).suffix in TABLE_FORMATS
        names = table.used if table and is_table and dataset.column_names else None
        if is_table and path.stem == "centers" and table and not names and not table.widths:
            names = table.used  # a fit on a table with no header names its centres by position
        centers = widen_bfloat16(open_dataset(path, columns=names).load())
        # A fit's centers.npy is in scaled units, which the model beside it can undo.
        if is_table or not beside.is_file():
            return centers
        if not np.array_equal((model := read_model(beside)).centers, centers):
            return centers
    centers = model.centers if model.scaling is None else model.scaling.undo(model.centers)
    if not (model.column_names and dataset.column_names):
        return centers
    fitted, own = ([name.casefold() for name in it.column_names or []] for it in (model, dataset))
    if not set(own) <= set(fitted):
        raise ValueError(f"{path} has centres for other columns: {model.column_names[:12]}.")
    return centers[:, [fitted.index(name) for name in own]]
