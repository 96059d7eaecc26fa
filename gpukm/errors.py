"""The errors that gpukm adds to Python's own."""

from typing import Any


class DeviceError(RuntimeError):
    """The requested GPU cannot be used. The message gives the cause and the remedy."""


class DeviceMemoryError(MemoryError):
    """An array does not fit in GPU memory. The message gives the sizes."""


def describe(error: BaseException) -> str:
    """An error's cause, on one line."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split()) or type(error).__name__


class BadRow(Exception):
    """Carries a row's index and values up to where its file is known."""

    def __init__(self, row: int, values: Any) -> None:
        super().__init__(row, values)
        self.row, self.values = row, values
