"""Times every tile plan of the labelling pass on a card, in fp16 and int8, and the kernels that
memory bounds. Each is set against a ceiling measured with torch."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.gpu import Card
from bench.measure import Line
from gpukm.backends.cuda import plan, runtime
from gpukm.backends.cuda.sums import LabelSums
from gpukm.datasets.placement import placed_rows

SHAPES = [(10**6, 128, 1024), (10**6, 768, 4096), (250_000, 1024, 16_384), (10**6, 64, 64)]
Timer = Callable[[Callable[[], Any]], float]


def labelling_times(
    X: Any, centers: np.ndarray, seconds: Timer, every: int = 1
) -> Iterator[tuple[str, float]]:
    """Each plan's name and time, starting with the default's. All must give its labels."""
    d, expected = X.shape[1], []

    def trial() -> float:
        with placed_rows(X, None, "cuda") as rows:
            search = rows.search(centers)
            launches, fresh = search.launches(), search.status.read()[0]
            time = seconds(lambda: (search.status.write(fresh), runtime.run(launches)))
            expected.append(search.labels.get())
        np.testing.assert_array_equal(expected[-1], expected[0])
        return time

    yield "the default", trial()
    with placed_rows(centers, None, "cuda") as rows:
        limits = rows.runtime.limits
    for kind, chooser, width in ("fp16", "tensor_plan", d), ("int8", "int8_plan", -(-d // 2)):
        for tiles in plan.all_tensor_plans(width, limits)[::every]:
            with patch.object(plan, chooser, return_value=tiles):
                yield f"{kind}, {tiles.defines}", trial()


def memory_bound_times(X: Any, centers: np.ndarray, seconds: Timer) -> Iterator[tuple[str, float]]:
    """For passes that read the rows once."""
    with placed_rows(X, None, "cuda") as rows:
        search, matrix = rows.search(centers), rows.matrix
        sums = LabelSums(matrix, None, search.once(), len(centers))
        yield "sorting and summing", seconds(lambda: runtime.run(sums.launches))
        yield "residuals", seconds(lambda: matrix.measure(search.centers, search.labels))
        yield "survey_columns", seconds(lambda: type(matrix).survey.func(matrix))
        if search.tensor and matrix.packed:
            yield "pack", seconds(search.tensor.pack_rows(matrix.packed, matrix.n))


def run(options: Namespace) -> Iterator[Line]:
    card = Card("cuda", options.seconds)

    def seconds(call: Callable[[], Any]) -> float:
        return card.timed(call)[1]

    square = card.torch.randn(8192, 8192, device="cuda").half()
    flops = 2 * 8192**3 / seconds(lambda: square @ square)
    block = card.torch.empty(2**30, dtype=card.torch.uint8, device="cuda")
    bandwidth = 2 * 2**30 / seconds(block.clone)
    yield Line("ceiling: an fp16 product", "", flops / 1e12, np.nan, "TFLOP/s")
    yield Line("ceiling: a copy", "", bandwidth / 1e9, np.nan, "GB/s")
    for work, X, k in card.cases(SHAPES, 1):
        centers, size = X[:: len(X) // k][:k].float().cpu().numpy(), X.numel() * X.element_size()
        for name, time in memory_bound_times(X, centers, seconds):
            note = f"reads at {size / time / bandwidth:.0%} of the copy's rate"
            yield Line(f"{name}: {work}", "", 1000 * time, np.nan, "ms", note)
        if X.element_size() == 2:  # the filter reads the same packed copy for either type
            for name, time in labelling_times(X, centers, seconds):
                note = f"{name}; {2 * X.numel() * k / time / flops:.0%} of the fp16 ceiling"
                yield Line(f"labels: {work}", "", 1000 * time, np.nan, "ms", note)
