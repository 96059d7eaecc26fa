"""Categorical columns: values as text, text as codes, and codes as Euclidean coordinates."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

MISSING = ""
UNSEEN = -1
# Rows are made sparse once their coordinates outnumber this many for each column, plus a few.
DENSE_WIDTH_PER_COLUMN, FEW_COORDINATES = 8, 64


def as_text(value: Any) -> str:
    """One spelling for a category, whichever type a frame or a file gave it."""
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, float | np.floating):
        return MISSING if value != value else str(int(value) if value.is_integer() else value)
    is_missing = value is None or type(value).__name__ in ("NAType", "NaTType")
    return MISSING if is_missing else str(value).strip()


class Vocabulary(dict[Any, int]):
    """Gives each new value the next code. `texts` has the category for each code."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    def __missing__(self, value: Any) -> int:
        text = as_text(value)
        if text not in self:
            self[text] = len(self.texts)
            self.texts.append(text)
        if text != MISSING:  # no two NaNs are equal, so each would take an entry
            self[value] = self[text]
        return self[text]

    def codes(self, values: Iterable[Any]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, values), np.float64)


class Coded(NamedTuple):
    """A table as float64, with codes in its categorical columns."""

    values: np.ndarray
    categories: dict[int, list[str]]  # by column

    def recoded(self, categories: dict[int, list[str]]) -> np.ndarray:
        """The values, with the codes of these `categories`."""
        values = self.values.copy()
        for column, texts in categories.items():
            codes = {text: code for code, text in enumerate(texts)}
            table = np.array([codes.get(text, UNSEEN) for text in self.categories[column]])
            values[:, column] = table[values[:, column].astype(np.intp)]
        return values


def text_columns(frame: Any) -> list[int]:
    """The columns of a pandas frame whose type is not a number's."""
    return [place for place, dtype in enumerate(frame.dtypes) if dtype.kind not in "iuf"]


def coded_table(table: Any, categorical: Sequence[int]) -> Coded:
    """`table` is a pandas frame or a 2-D array. Missing numbers become NaN."""
    values, categories = np.empty(table.shape), {}
    for place in range(table.shape[1]):
        column = table.iloc[:, place] if hasattr(table, "iloc") else table[:, place]
        if place in categorical:
            vocabulary = Vocabulary()
            values[:, place], categories[place] = (
                vocabulary.codes(column.tolist()),
                vocabulary.texts,
            )
            continue
        try:
            is_series = hasattr(column, "iloc")
            values[:, place] = column.to_numpy(np.float64, na_value=np.nan) if is_series else column
        except (TypeError, ValueError) as error:
            name = table.columns[place] if hasattr(table, "columns") else place
            raise type(error)(
                f"X has something other than a number in column {name!r} ({error}); "
                "list that column in categorical."
            ) from None
    return Coded(values, categories)


class Mixed(NamedTuple):
    """Places coded rows so that their squared distance is the k-prototypes cost.

    Each category gets a coordinate, as does each column's unseen one. Two that differ are `gamma`
    apart.
    """

    categories: dict[int, list[str]]
    gamma: float
    origin: np.ndarray  # of the numeric columns

    @classmethod
    def of(cls, coded: Coded, gamma: float | None) -> "Mixed":
        """With no `gamma`, it is half the numeric columns' mean standard deviation."""
        categories = {column: sorted(texts) for column, texts in sorted(coded.categories.items())}
        numbers = np.delete(coded.values, list(categories), axis=1)
        if gamma is None:
            gamma = (float(numbers.std(axis=0).mean()) / 2 if numbers.size else 0) or 1.0
        mixed = cls(categories, gamma, np.zeros(numbers.shape[1]))
        return mixed._replace(origin=numbers.mean(axis=0)) if mixed.is_sparse else mixed

    @property
    def edges(self) -> np.ndarray:
        """Where each column's coordinates begin, and where the last end."""
        return np.cumsum(
            [len(self.origin), *(len(texts) + 1 for texts in self.categories.values())]
        )

    @property
    def is_sparse(self) -> bool:
        columns = len(self.origin) + len(self.categories)
        return bool(self.edges[-1] > DENSE_WIDTH_PER_COLUMN * columns + FEW_COORDINATES)

    def embedded(self, values: np.ndarray, may_be_sparse: bool = True) -> Any:
        n, count, edges = len(values), len(self.origin), self.edges
        numbers = np.delete(values, list(self.categories), axis=1) - self.origin
        places = values[:, list(self.categories)].astype(np.intp) - UNSEEN + edges[:-1]
        step = (self.gamma / 2) ** 0.5
        if not (self.is_sparse and may_be_sparse):
            rows = np.zeros((n, edges[-1]))
            rows[:, :count], rows[np.arange(n)[:, None], places] = numbers, step
            return rows
        from scipy.sparse import csr_array

        entries = np.hstack([numbers, np.full(places.shape, step)])
        places = np.hstack([np.tile(np.arange(count), (n, 1)), places])
        starts = np.arange(n + 1) * values.shape[1]
        return csr_array((entries.ravel(), places.ravel(), starts), (n, edges[-1]))

    def prototypes(self, means: np.ndarray) -> np.ndarray:
        """From means of embedded rows: the numbers' means, and the commonest codes."""
        edges, count = self.edges, len(self.origin)
        values = np.empty((len(means), count + len(self.categories)))
        values[:, np.delete(np.arange(values.shape[1]), list(self.categories))] = (
            means[:, :count] + self.origin
        )
        for column, start, stop in zip(self.categories, edges, edges[1:], strict=False):
            values[:, column] = means[:, start + 1 : stop].argmax(axis=1)
        return values

    def readable(self, values: np.ndarray) -> np.ndarray:
        """Coded rows as objects, with text for codes."""
        shown = values.astype(object)
        for column, texts in self.categories.items():
            shown[:, column] = [texts[int(code)] for code in values[:, column]]
        return shown
