"""A model, and the rows that it is to be described on, in a form that is read a block at a time."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends import arrays
from gpukm.datasets.categories import Coded, coded_table, text_columns, without_containers
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.dataset import Dataset, stored_rows
from gpukm.datasets.placement import as_bytes, as_dataset
from gpukm.datasets.shards import piece_rows
from gpukm.io.labelling import as_modelled, block_rows
from gpukm.io.model import Model
from gpukm.io.opening import file_shards, first_table


class Columns(NamedTuple):
    """Named columns in their own units, with a row for each of the study's."""

    names: list[str]
    blocks: Callable[[], Iterable[Coded]]


@dataclass(frozen=True)
class Study:
    model: Model
    device: str
    memory: int | None
    matrix: Any  # the rows, scaled as the model's own were
    names: list[str]  # of its columns
    ids: Callable[[np.ndarray], Sequence[Any]]  # what users call these rows
    given: Any = None  # the rows in their own units, for quoting
    table: Columns | None = None  # what to describe, where sums of `matrix` would not do
    context: Columns | None = None  # columns that were not clustered
    is_pipeline: bool = False

    @property
    def n(self) -> int:
        return self.matrix.shape[0]

    @property
    def k(self) -> int:
        return len(self.model.centers)

    @property
    def cluster_ids(self) -> np.ndarray:
        return np.arange(self.k) if self.model.numbering is None else self.model.numbering.ids

    @property
    def columns(self) -> list[str]:
        """The columns that clusters are described by."""
        return self.names if self.table is None else self.table.names

    @property
    def coordinates(self) -> list[str]:
        """The column that each of the model's coordinates stands for."""
        if (mixed := self.model.mixed) is None:
            return self.names
        numeric = [name for i, name in enumerate(self.names) if i not in mixed.categories]
        coded = [self.names[i] for i in mixed.categories]
        return numeric + np.repeat(coded, np.diff(mixed.edges)).tolist()

    def blocks(self) -> Iterator[Any]:
        """All rows in order, as the model compares them."""
        size = block_rows(self.matrix.shape[1], self.memory)
        if isinstance(self.matrix, Dataset):
            len(self.matrix)  # samples will be taken later, so let this pass use the raw copy too
            return map(self._modelled, self.matrix.blocks(size))
        if arrays.is_sparse(self.matrix) or arrays.is_dask(self.matrix):
            size = block_rows(1, self.memory) * (64 if arrays.is_dask(self.matrix) else 1)
        return (self.matrix[start : start + size] for start in range(0, self.n, size))

    def take(self, indices: np.ndarray) -> Any:
        """These rows on the host, as the model compares them."""
        return self._modelled(stored_rows(self.matrix, indices))

    def _modelled(self, values: Any) -> Any:
        is_coded = isinstance(self.matrix, Dataset)
        return as_modelled(values, self.matrix, self.model) if is_coded else values

    def locate(self, row: int) -> tuple[str, int]:
        return self.matrix.locate(row) if isinstance(self.matrix, Dataset) else ("X", row)


def _numbered(count: int) -> list[str]:
    return [f"x{index}" for index in range(count)]


def study_dataset(
    model: Model, dataset: Dataset, device: str, memory: int | None, profile: Sequence[str] | None
) -> Study:
    """`dataset` has the model's columns, in its order. `profile` names unclustered ones."""
    as_matrix(np.broadcast_to(0.0, dataset.shape), dataset.shards[0].name)  # it must have rows
    names = dataset.column_names or model.column_names or _numbered(dataset.d)
    given = copy.copy(dataset)
    given.scaling, given.dtype = None, Dataset(dataset.shards).dtype
    matrix = dataset if model.scaling is None else dataset.scaled(model.scaling)
    texts = {column: vocabulary.texts for column, vocabulary in dataset.vocabularies.items()}

    def own_units() -> Iterator[Coded]:
        return (Coded(arrays.widen_bfloat16(block), texts) for block in given.blocks())

    is_linear = model.scaling is None or (model.scaling.logged is model.scaling.fill is None)
    table = None if is_linear and not model.mixed else Columns(names, own_units)
    context = _context(dataset, profile)
    return Study(model, device, memory, matrix, names, dataset.ids, given, table, context)  # type: ignore[arg-type]


def _context(dataset: Dataset, profile: Sequence[str] | None) -> Columns | None:
    if (table := first_table(dataset)) is None:
        if profile:
            raise ValueError("profile names columns, but the rows do not come from table files.")
        return None
    from gpukm.io.tables.context import context_blocks, context_columns

    names = context_columns(table, [profile] if isinstance(profile, str) else profile)
    return Columns(names, partial(_kept_rows, dataset, context_blocks, names)) if names else None


def _kept_rows(dataset: Dataset, read: Callable, names: list[str]) -> Iterator[Coded]:
    """The files' blocks, without the rows that the dataset drops."""
    own = [getattr(shard, "dropped", np.empty(0, np.int64)) for shard in dataset.shards]
    starts = np.cumsum([0, *np.add(dataset.sizes, list(map(len, own)))])
    dropped, first = np.concatenate(list(map(np.add, own, starts))), 0
    for values, categories in read(file_shards(dataset), names):
        here = dropped[slice(*dropped.searchsorted([first, first + len(values)]))] - first
        yield Coded(np.delete(values, here, axis=0) if len(here) else values, categories)
        first += len(values)


def _in_blocks(table: Coded) -> Iterator[Coded]:
    for start in range(0, len(table.values), size := piece_rows(table.values.shape[1])):
        yield Coded(table.values[start : start + size], table.categories)


def study_of(estimator: Any, X: Any, profile: Sequence[str] | None) -> Study:
    """For a fitted estimator, or a scikit-learn pipeline that ends with one."""
    from sklearn.pipeline import Pipeline, make_pipeline

    from gpukm.estimators.centers import CenterEstimator

    steps: list[Any] = []
    while isinstance(estimator, Pipeline):
        *earlier, estimator = (s for _, s in estimator.steps if s not in (None, "passthrough"))
        steps += earlier
    if not isinstance(estimator, CenterEstimator):
        kind = type(estimator).__name__
        raise TypeError(f"model must be a gpukm model with centres, not {kind}.")
    if not steps:
        return _study_rows(estimator, X, profile)
    study = _study_rows(estimator, make_pipeline(*steps).transform(X), profile)
    if all(hasattr(step, "get_feature_names_out") for step in steps):
        with suppress(AttributeError):  # a step inside one of them gives no names
            study = replace(study, names=list(make_pipeline(*steps).get_feature_names_out()))
    table, names = None, []
    if hasattr(X, "columns") and hasattr(X, "iloc") and (X := without_containers(X)).size:
        table, names = coded_table(X, text_columns(X)), list(map(str, X.columns))
    elif isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
        table, names = coded_table(X, []), _numbered(X.shape[1])
    if table is not None:
        columns = Columns(names, partial(_in_blocks, table))
        study = replace(study, given=table, table=columns, is_pipeline=True)
    return replace(study, ids=_row_names(X))


def _row_names(X: Any) -> Callable[[np.ndarray], Sequence[Any]]:
    return lambda rows: list(X.index[rows]) if hasattr(X, "iloc") else rows.tolist()


def _study_rows(estimator: Any, X: Any, profile: Sequence[str] | None) -> Study:
    model, memory = estimator.as_model(), as_bytes(estimator.memory_limit)
    d, is_frame = model.centers.shape[1], hasattr(X, "columns") and hasattr(X, "iloc")
    if model.mixed and not isinstance(X, Dataset):
        X = X if is_frame else np.asarray(X, object)
    given = X if model.mixed else as_matrix(X)
    own = X.column_names if isinstance(X, Dataset) else None
    own = list(map(str, X.columns)) if is_frame and X.shape[1] == d else own
    if given.shape[1:] != (d,) or (own and model.column_names and own != model.column_names):
        raise ValueError(
            f"X has the shape {tuple(given.shape)} and the columns {own and own[:12]}, but the "
            f"model takes {d:,}: {model.column_names and model.column_names[:12]}."
        )
    if isinstance(X, Dataset):
        if X.vocabularies.keys() != (model.mixed.categories if model.mixed else {}).keys():
            raise ValueError("pass the same categorical columns to open_dataset as to the model.")
        return study_dataset(model, X, estimator.device, memory, profile)
    if profile:
        raise ValueError("profile needs a dataset; a pipeline describes all of a frame's columns.")
    names, table, matrix = own or model.column_names or _numbered(d), None, given
    if model.mixed:
        given = coded_table(X, list(model.mixed.categories))
        values, table = (
            given.recoded(model.mixed.categories),
            Columns(names, partial(_in_blocks, given)),
        )
        matrix = model.mixed.embedded(model.scaling.apply(values) if model.scaling else values)
    elif model.scaling is not None:
        if arrays.is_sparse(given):
            raise ValueError("this model scales its columns, which would make sparse rows dense.")
        scaled = study_dataset(model, as_dataset(given), estimator.device, memory, None)
        return replace(scaled, names=names, ids=_row_names(X))
    return Study(model, estimator.device, memory, matrix, names, _row_names(X), given, table)
