"""How files are to be read. `open_dataset` describes each option."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpukm.datasets.categories import Vocabulary


class LeftOutWarning(UserWarning):
    """A column of numbers was left out of the clustering, because it is not a measurement."""


@dataclass(frozen=True)
class ReadOptions:
    key: str | None = None
    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    id_column: str | None = None
    header: bool | None = None
    decimal: str | None = None
    quotes: bool | None = None
    encoding: str | None = None
    missing: str | None = None
    dtype: str | None = None
    width: int | None = None
    # One for each categorical column, by name. All of a dataset's files share them.
    categorical: Mapping[str, Vocabulary] = field(default_factory=dict)
    # What a model recalls of its own table. Each is taken if this table has it.
    usual_id: str | None = None
    usual_columns: Sequence[str] | None = None
