"""Follows a fit: its history, the caller's callback and the progress bar."""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from gpukm.backends.metric import EUCLIDEAN, Metric
from gpukm.kmeans.checkpoint import Checkpoint, State


class Pass(NamedTuple):
    """One pass over the data, as `history_` and the callback see it."""

    number: int
    stage: str
    inertia: float  # a running estimate; only `inertia_` is measured afresh on every row
    seconds: float


def as_history(text: str) -> list[Pass]:
    return [Pass(*entry) for entry in json.loads(text)]


class Monitor:
    def __init__(
        self,
        metric: Metric = EUCLIDEAN,
        callback: Callable[[Pass], Any] | None = None,
        progress: bool = False,
    ) -> None:
        self.metric, self.callback, self.progress = metric, callback, progress
        self.stopped = False
        self.checkpoint: Checkpoint | None = None
        self._started = time.perf_counter()
        self._bar: Any = None
        self._stage = ""
        self.begin_run()

    def begin_run(self) -> None:
        self.history: list[Pass] = []
        self.passes = 0.0

    def record(self, stage: str, squared_total: float, share: float = 1.0) -> None:
        """Note work on `share` of the rows. After a whole pass, the callback may stop the fit."""
        if self.completes_pass(share):
            self._add_entry(stage, squared_total)
        self.passes += share

    def completes_pass(self, share: float) -> bool:
        return self.passes + share > len(self.history) + 1 - 1e-9

    def end_run(self, stage: str, squared_total: float) -> None:
        """Count a pass that was only begun."""
        if self.passes > len(self.history) + 1e-9 or not self.history:
            self._add_entry(stage, squared_total)

    def _add_entry(self, stage: str, squared_total: float) -> None:
        if self.stopped:
            return
        inertia = self.metric.inertia(max(float(squared_total), 0.0))
        entry = Pass(len(self.history) + 1, stage, inertia, time.perf_counter() - self._started)
        self.history.append(entry)
        if self.progress:
            self.show(stage, entry.number, None, f"inertia {inertia:.6g}")
        if self.callback is not None and self.callback(entry):
            self.stopped = True

    def offer(self, stage: str, state: Callable[[], State]) -> None:
        """Let the checkpoint, if there is one, keep a point that `stage` can go on from."""
        if self.checkpoint:
            self.checkpoint.offer(
                stage,
                lambda: {"history": json.dumps(self.history), "passes": self.passes, **state()},
            )

    def resumed(self, stage: str) -> State | None:
        state = self.checkpoint.resumed(stage) if self.checkpoint else None
        if state:
            self.history, self.passes = as_history(state["history"]), state["passes"]
        return state

    @property
    def resuming(self) -> str | None:
        """The stage that a checkpoint is waiting to resume; earlier ones are skipped."""
        return self.checkpoint.saved["stage"] if self.checkpoint and self.checkpoint.saved else None

    def show(self, stage: str, done: int, total: int | None, note: str = "") -> None:
        if not self.progress:
            return
        if stage != self._stage:
            from tqdm import tqdm

            self.close()
            unit = {"seeding": " centres", "choosing k": " fits"}.get(stage, " passes")
            self._bar, self._stage = tqdm(desc=stage, total=total, unit=unit, leave=False), stage
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar, self._stage = None, ""
