"""Checkpoints: everything that a fit needs in order to go on as if it had never stopped."""

import json
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

State = dict[str, Any]

# Writing takes at most one part in this many of a fit's time.
WORK_PER_WRITE = 20


class Store(Protocol):
    def read(self) -> State | None: ...

    def write(self, state: State) -> None: ...

    def remove(self) -> None: ...


class Checkpoint:
    """Stages offer their state at points where they can start again; the latest one is kept."""

    def __init__(self, store: Store, rng: np.random.Generator) -> None:
        self.store, self.rng = store, rng
        self.saved = store.read()
        self.outer: State = {}  # the run's number, and the best result before it
        self._next_write = 0.0

    def offer(self, stage: str, state: Callable[[], State]) -> None:
        started = time.perf_counter()
        if started >= self._next_write:
            generator = json.dumps(self.rng.bit_generator.state, default=np.ndarray.tolist)
            self.store.write({"stage": stage, "rng": generator, **self.outer, **state()})
            self._next_write = started + WORK_PER_WRITE * (time.perf_counter() - started)

    def resumed(self, stage: str) -> State | None:
        """The saved state if it is this stage's, once, with the generator as it then stood."""
        if self.saved is None or self.saved["stage"] != stage:
            return None
        state, self.saved = self.saved, None
        self.rng.bit_generator.state = json.loads(state["rng"])
        return state
