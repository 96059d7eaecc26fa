"""Finds the fastest filters that are right on this card. The trials run in a child process."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gpukm.backends.cuda import check, records, trials
from gpukm.backends.cuda.trials import CEILING, Candidate, Card, Result, Sizes
from gpukm.backends.cuda.tuned import Timing
from gpukm.errors import DeviceError

TRIAL_SECONDS = 30  # the first also compiles the packing and the re-check


class Tuning:
    """The trials of one card. `serve` is what each child process runs."""

    def __init__(
        self, index: int, sizes: Sizes | None = None, serve: Callable[..., None] = trials.serve
    ) -> None:
        self._index = index
        self._serve = serve
        self.sizes = sizes or Sizes()
        self.results: list[Result] = []
        self.is_complete = False
        self.card: Card

    def run(self, seconds: float, on_result: Callable[[Result], Any] = lambda result: None) -> None:
        """Try candidates until none is left or the time is up. Raises `DeviceError`."""
        deadline = time.monotonic() + seconds
        while not self.is_complete and time.monotonic() < deadline:
            self._run_child(deadline, on_result)
        if not self.results:
            raise DeviceError(f"no trial finished in {seconds:g} seconds; allow more.")

    def _run_child(self, deadline: float, on_result: Callable[[Result], Any]) -> None:
        context = multiprocessing.get_context("spawn")
        receiver, sender = context.Pipe(duplex=False)
        arguments = sender, self._index, self.sizes, self._settled()
        child = context.Process(target=self._serve, args=arguments, daemon=True)
        child.start()
        sender.close()
        try:
            for result in self._receive(receiver, deadline):
                self.results.append(result)
                on_result(result)
                if result.outcome != check.PASSED:
                    return
        finally:
            child.kill()
            child.join()
            receiver.close()

    def _receive(self, child: Any, deadline: float) -> Iterator[Result]:
        """A child's results. Silence or death during a trial is that candidate's failure."""
        current = None
        while (left := deadline - time.monotonic()) > 0:
            if not child.poll(min(left, TRIAL_SECONDS)):
                if current and left > TRIAL_SECONDS:
                    yield Result(current, "it ran out of time")
                continue
            try:
                message = child.recv()
            except EOFError:
                if current is None:
                    raise DeviceError("the tuning process died outside any trial.") from None
                message = Result(current, "it crashed")
            match message:
                case DeviceError():
                    raise message
                case Card():
                    self.card = message
                case Candidate():
                    current = message
                case Result():
                    current = None
                    yield message
                case None:
                    self.is_complete = True
                    return

    @property
    def failures(self) -> dict[str, str]:
        """By the name of the plan. One that fails at any width is used at none."""
        return {
            own.candidate.tiles.name: own.outcome
            for own in self.results
            if own.outcome != check.PASSED and own.candidate.columns != CEILING
        }

    def _settled(self) -> set[Candidate]:
        if not self.results:
            return set()
        every, failures = trials.candidates(self.card.limits, self.sizes), self.failures
        tried = {own.candidate for own in self.results}
        return tried | {own for own in every if own.columns and own.tiles.name in failures}

    @property
    def timings(self) -> tuple[Timing, ...]:
        failures = self.failures
        return tuple(
            Timing(*own.candidate, own.tflops)
            for own in self.results
            if own.candidate.columns != CEILING and own.candidate.tiles.name not in failures
        )

    def ceiling(self, int8: bool) -> float:
        """The card's best rate for bare products, in TFLOP/s; 0 if none was measured."""
        bare = [own for own in self.results if own.candidate.columns == CEILING]
        return max((own.tflops for own in bare if own.candidate.tiles.int8 == int8), default=0.0)

    def save(self) -> Path:
        """Store the timings, and the verdicts on default plans."""
        identity = self.card.identity
        outcomes = {own.tiles.name: check.PASSED for own in self.timings} | self.failures
        defaults = check.default_plans(self.card.limits)
        records.write(identity, "check", {n: outcomes[n] for n in defaults if n in outcomes})
        return records.write(identity, "tuning", self.timings)
