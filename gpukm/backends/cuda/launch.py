"""Launches whose arguments are checked once, and replays of several as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backends.cuda.compiler import Variant

NULL = np.uint64(0)


class Bound:
    """A kernel with its grid and arguments, checked against its signature, which CuPy does not do.

    Calling it launches the kernel, and clears `thread.is_idle`.
    """

    __slots__ = "_array_type", "_block", "_grid", "_shared_bytes", "_thread", "_values", "_variant"

    def __init__(
        self,
        variant: Variant,
        shape: tuple[tuple[int, ...], int, int],
        arguments: dict[str, Any],
        array_type: type[Any],
        thread: Any,
    ) -> None:
        """`shape` is the grid, the threads in a block, and its bytes of dynamic shared memory."""
        if arguments.keys() != variant.slots.keys():
            raise TypeError(f"{variant.kernel} takes {list(variant.slots)}, not {list(arguments)}")
        self._variant, self._array_type, self._thread = variant, array_type, thread
        self._grid, self._block, self._shared_bytes = shape[0], (shape[1],), shape[2]
        self._values: list[Any] = [None] * len(arguments)
        self.change(arguments)

    def change(self, arguments: dict[str, Any]) -> None:
        """Replace some arguments, for the launches from now on."""
        slots, values, array_type = self._variant.slots, self._values, self._array_type
        for name, value in arguments.items():
            index, dtype, scalar = slots[name]
            if scalar:
                values[index] = scalar(value)
            elif value is None:
                values[index] = NULL
            elif (
                isinstance(value, array_type) and value.dtype == dtype and value.flags.c_contiguous
            ):
                values[index] = value
            else:
                raise TypeError(f"{self._variant.kernel}: {name} must be contiguous device {dtype}")

    def __call__(self) -> None:
        self._thread.is_idle = False
        function = self._variant.function
        function(self._grid, self._block, tuple(self._values), shared_mem=self._shared_bytes)


def as_graph(launches: list[Callable[[], None]], stream: Any, thread: Any) -> Callable[[], None]:
    """One call that queues all of `launches` on the current stream. They must have run before.

    They are captured on `stream`, since the default stream cannot be.
    """
    with stream:
        stream.begin_capture()
        try:
            for launch in launches:
                launch()
        finally:
            graph = stream.end_capture()

    def replay(arrays_in_use: Any = launches) -> None:
        thread.is_idle = False
        graph.launch()

    return replay
