"""Lloyd's two steps with another rule for the centres, such as medians or modes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backends.protocol import Block, LloydSteps
from gpukm.backends.state import BackendArray, Controls
from gpukm.kmeans import seeding
from gpukm.kmeans.fit import Fitted, Init, trainable
from gpukm.kmeans.lloyd import Clustering, Lloyd, PlainSteps
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.sampling import uniform_sample
from gpukm.kmeans.tuning import TUNING

# New centres from rows, their labels, and the centres before, which an empty cluster keeps.
Rule = Callable[[Block, BackendArray, np.ndarray], np.ndarray]


class _RuleSums:
    """Gives each cluster's new centre as a sum of weight 1, whose mean is itself."""

    def __init__(self, rows: Block, rule: Rule) -> None:
        self.rows, self.rule = rows, rule
        self._centers: np.ndarray | None = None

    def label(self, centers: np.ndarray) -> tuple[BackendArray, np.ndarray]:
        if not np.array_equal(centers, self._centers):  # type: ignore[arg-type]
            self._centers, self.labelled = centers, self.rows.label(centers)
        return self.labelled

    def sums(self, centers: np.ndarray, is_running: np.ndarray) -> tuple[np.ndarray, Any]:
        labels, totals = self.label(centers)
        return np.column_stack([self.rule(self.rows, labels, centers), totals[:, 1] > 0]), True


class _RuleSteps(PlainSteps):
    source: _RuleSums

    def inertias_at(self, moved: np.ndarray, sums: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self.source.label(moved)[1][:, :1].sum(axis=0)


class _LloydByRule(Lloyd):
    rows: Block

    def __init__(self, rows: Block, rule: Rule) -> None:
        super().__init__(rows, Monitor(rows.metric))
        self.rule = rule

    def steps(self, centers: BackendArray, controls: Controls) -> LloydSteps:
        return _RuleSteps(self.rows, centers, controls, _RuleSums(self.rows, self.rule))

    def give_up(self, sums: np.ndarray, labels: np.ndarray, handed: np.ndarray) -> None:
        """A rule's centre cannot be corrected for a row that leaves; the next iteration will."""


def fit_by_rule(
    rows: Block,
    k: int,
    init: Init,
    n_init: int,
    max_iter: int,
    rule: Rule,
    least_gain: float,
    rng: np.random.Generator,
) -> Fitted:
    """Runs end at a fixed point, unless the rows are many and the start is a named one.

    Then the starts compete on a sample, and a run ends once it gains under `least_gain`.
    """
    size, sample = max(TUNING.search_rows_per_cluster * k, TUNING.fewest_search_rows), rows
    if trainable(rows, k).n > 2 * size and isinstance(init, str):
        sample = uniform_sample(rows, size, rng)[0]
    gain = 0 if sample is rows else least_gain

    def start() -> np.ndarray:
        if not isinstance(init, str):
            return init() if callable(init) else init
        if init == "random":
            return sample.take(seeding.random_seeds(sample, k, rng))
        return sample.take(seeding.d2_seeds(sample, k, seeding.greedy_trials(k), rng))

    def run(own: Block, centers: np.ndarray) -> tuple[Clustering, Monitor]:
        lloyd = _LloydByRule(own, rule)
        return lloyd.run(centers.astype(rows.center_dtype), max_iter, gain=gain), lloyd.monitor

    runs = (run(sample, start()) for _ in range(n_init))
    best, monitor = min(runs, key=lambda found: found[0].squared_total)
    if sample is not rows:
        best, monitor = run(rows, best.centers)
    labels = rows.backend.to_host(best.labels)
    return Fitted(best.centers, labels, best.squared_total, monitor.history)
