"""D² for every row, draws from its prefix sum, and the choice of seeds, all on the device."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukm.backends.cuda.search import Search
from gpukm.backends.cuda.sums import chunk_prefix

if TYPE_CHECKING:
    from gpukm.backends.cuda.rows import CudaRows


class CudaPotential:
    def __init__(self, rows: "CudaRows") -> None:
        self._rows, self._runtime = rows, rows.runtime
        self._direct = rows.matrix.direct_defines(None)
        self._nearest: Any = None
        self._prefix = chunk_prefix(rows.runtime, None, rows.device_weights, rows.n)

    def lower(self, seeds: np.ndarray) -> float:
        rows, runtime = self._rows, self._runtime
        centers = rows.matrix.take(runtime.upload(seeds, np.int64))
        labels = Search(rows.matrix, centers, self._direct).once()
        self._nearest = rows.matrix.measure(centers, labels, self._nearest)
        self._prefix = chunk_prefix(runtime, self._nearest, rows.device_weights, rows.n)
        return float(self._prefix[-1:].get()[0])

    def draw(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        runtime, count = self._runtime, len(uniforms)
        both = runtime.empty((2, count))  # one array, so one wait
        runtime.spread_over(
            "draw_rows", {}, count, 64,
            values=self._nearest, weights=self._rows.device_weights, n=self._rows.n,
            prefix=self._prefix, uniforms=runtime.upload(uniforms), draws=count,
            drawn=both[0].view(np.int64), drawn_values=both[1],
        )()  # fmt: skip
        drawn, values = both.get()
        return drawn.view(np.int64), values

    def choose(
        self,
        proposals: np.ndarray,
        thresholds: np.ndarray,
        wanted: int,
        trials: int,
        witnesses: np.ndarray,
        witness_weights: np.ndarray,
    ) -> np.ndarray:
        runtime, count = self._runtime, len(proposals)
        targets = runtime.upload(np.concatenate([proposals, witnesses]), np.int64)
        table, seeds = runtime.empty((count, len(targets))), runtime.empty(wanted, np.int64)
        centers = self._rows.matrix.take(targets[:count])
        self._rows.matrix.tabulate(centers, self._direct, table, targets, by_center=True)
        runtime.bind(
            "choose_seeds", {}, 1, 512,
            table=table, targets=targets, proposals=count, target_count=len(targets),
            row_distances=self._nearest, thresholds=runtime.upload(thresholds),
            witness_weights=runtime.upload(witness_weights), wanted=wanted, trials=trials,
            nearest=runtime.empty(len(targets)), seeds=seeds,
        )()  # fmt: skip
        chosen = seeds.get()
        return chosen[chosen >= 0]
