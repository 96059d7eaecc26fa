"""Categorical columns: values as text, text as codes, and codes as Euclidean coordinates."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

MISSING = ""
UNSEEN = -1
WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")
# Rows are made sparse once their coordinates outnumber this many for each column, plus a few.
DENSE_WIDTH_PER_COLUMN = 8
FEW_COORDINATES = 64


def as_text(value: Any) -> str:
    """One spelling for a category, whichever type a frame or a file gave it."""
    is_missing = value is None or type(value).__name__ in ("NAType", "NaTType")
    if is_missing or (isinstance(value, float | np.floating) and value != value):
        return MISSING
    text = unicodedata.normalize("NFC", str(value).strip())
    if whole := WHOLE_NUMBER.fullmatch(text):  # a gap turns a column of integers into floats
        return whole[1]
    return text.title() if text.lower() in ("true", "false") else text


def _loosely(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


class Vocabulary(dict[Any, int]):
    """Gives each new value the next code. `texts` has the category for each code."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    def __missing__(self, value: Any) -> int:
        text = as_text(value)
        if text not in self:
            self[text] = len(self.texts)
            self.texts.append(text)
        # No two NaNs are equal, so each would take an entry; and True would stand for 1.
        if text != MISSING and (isinstance(value, str) or value not in (0, 1)):
            self[value] = self[text]
        return self[text]

    def codes(self, values: Iterable[Any]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, values), np.float64)


class Coded(NamedTuple):
    """A table as float64, with codes in its categorical columns."""

    values: np.ndarray
    categories: dict[int, list[str]]  # by column

    def recoded(self, categories: dict[int, list[str]]) -> np.ndarray:
        """The values, with the codes of these `categories`. A spelling's case may differ."""
        values = self.values.copy()
        for column, texts in categories.items():
            codes = {text: code for code, text in enumerate(texts)}
            counts = Counter(map(_loosely, texts))
            alike = {_loosely(text): codes[text] for text in texts if counts[_loosely(text)] == 1}
            own = self.categories[column]
            table = np.array([codes.get(text, alike.get(_loosely(text), UNSEEN)) for text in own])
            values[:, column] = table[values[:, column].astype(np.intp)]
        return values


def text_columns(frame: Any) -> list[int]:
    """The columns of a pandas frame whose type is not a number's."""
    return [index for index, dtype in enumerate(frame.dtypes) if dtype.kind not in "iuf"]


def without_containers(frame: Any) -> Any:
    """The columns of a pandas frame whose cells are single values, not lists or arrays."""
    firsts = frame[:100].to_numpy(object).T
    return frame.loc[:, [all(isinstance(cell, Hashable) for cell in own) for own in firsts]]


def coded_table(table: Any, categorical: Sequence[int]) -> Coded:
    """`table` is a pandas frame or a 2-D array. Missing numbers become NaN."""
    values, categories = np.empty(table.shape), {}
    for index in range(table.shape[1]):
        column = table.iloc[:, index] if hasattr(table, "iloc") else table[:, index]
        try:
            if index in categorical:
                vocabulary = Vocabulary()
                values[:, index] = vocabulary.codes(column.tolist())
                categories[index] = vocabulary.texts
            elif hasattr(column, "iloc"):
                values[:, index] = column.to_numpy(np.float64, na_value=np.nan)
            else:
                values[:, index] = column
        except (TypeError, ValueError) as error:
            name = table.columns[index] if hasattr(table, "columns") else index
            advice = "; if it holds categories, list that column in categorical" * (
                index not in categorical
            )
            raise type(error)(f"cannot use column {name!r} of X ({error}){advice}.") from None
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
        for column, texts in categories.items():
            counts = Counter(map(_loosely, texts))
            if alike := sorted((t for t in texts if counts[_loosely(t)] > 1), key=_loosely):
                warnings.warn(
                    f"column {column} has categories that differ only in case or form, such as "
                    f"{alike[0]!r} and {alike[1]!r}; they count as different.",
                    stacklevel=3,
                )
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
        indices = values[:, list(self.categories)].astype(np.intp) - UNSEEN + edges[:-1]
        step = (self.gamma / 2) ** 0.5
        if not (self.is_sparse and may_be_sparse):
            rows = np.zeros((n, edges[-1]))
            rows[:, :count], rows[np.arange(n)[:, None], indices] = numbers, step
            return rows
        from scipy.sparse import csr_array

        entries = np.hstack([numbers, np.full(indices.shape, step)])
        indices = np.hstack([np.tile(np.arange(count), (n, 1)), indices])
        starts = np.arange(n + 1) * values.shape[1]
        return csr_array((entries.ravel(), indices.ravel(), starts), (n, edges[-1]))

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
