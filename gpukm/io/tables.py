"""What Parquet and delimited tables share: which columns are values, and which one is the ID."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpukm.datasets.categories import Vocabulary
from gpukm.datasets.dataset import Shard

# Numbers under such a name identify a row; they do not measure it.
ID_NAME = re.compile(r"(?i:id|index|uuid|unnamed: 0|__index_level_0__|.*[_ .-]id)|.*[a-z](ID|Id)|")


@dataclass(frozen=True)
class TableOptions:
    columns: Sequence[str] | None = None
    id_column: str | None = None
    header: bool | None = None
    decimal: str | None = None
    # One for each categorical column, by name. All of a dataset's files share them.
    categorical: Mapping[str, Vocabulary] = field(default_factory=dict)


class TableShard(Shard):
    can_seek = False
    path: Path
    used: list[str]  # the columns that hold the values
    left_out: list[str]
    id_column: str | None

    def choose_columns(self, names: list[str], numeric: list[str], options: TableOptions) -> None:
        """With no choice made, the values are the `numeric` columns that are not IDs."""
        if options.id_column is not None:
            self.id_column = find_column(options.id_column, names)
        coded = {find_column(name, names): own for name, own in options.categorical.items()}
        if options.columns is not None:
            self.used = [find_column(name, names) for name in options.columns]
            self.used += [name for name in coded if name not in self.used]
        else:
            ids = [name for name in names if ID_NAME.fullmatch(name) or name == self.id_column]
            wanted = {*coded, *(name for name in numeric if name not in ids)}
            self.used = [name for name in names if name in wanted]
        self.vocabularies = {self.used.index(name): own for name, own in coded.items()}
        if options.id_column is None:
            others = [name for name in names if name not in self.used]
            self.id_column = next((name for name in others if ID_NAME.fullmatch(name)), None)
        self.left_out = [name for name in names if name not in self.used and name != self.id_column]
        if not self.used:
            raise ValueError(f"none of its columns, {names[:12]}, holds numbers to cluster")
        for name in [*self.used, self.id_column]:
            if names.count(name) > 1 or self.used.count(name) > 1:  # type: ignore[arg-type]
                raise ValueError(f"the column {name!r} appears more than once")

    def refuse(self, row: int, column: str, what: Any) -> ValueError:
        return ValueError(
            f"{self.name} has {what} in row {row} (counting from 0), column {column!r}."
        )


def find_column(wanted: str, names: list[str]) -> str:
    """The name itself, or the only one that differs from it just in case or outer spaces."""
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if wanted in names or len(alike) == 1:
        return wanted if wanted in names else alike[0]
    raise ValueError(
        f"it has no column {wanted!r}, only {names[:12]}{' and more' * (len(names) > 12)}"
    )
