"""Launches that keep a weighted sample of a batch's record, where the rows are too many for it."""

from gpukm.backends.cuda.draws import Masses
from gpukm.backends.cuda.matrix import plain_matrix
from gpukm.backends.cuda.runtime import Runtime, run
from gpukm.backends.cuda.sums import label_sums
from gpukm.backends.state import Record


def thin(runtime: Runtime, scored: Record, into: Record, none: int) -> None:
    """`CenterTable.thin`. `none` is the label after the last cluster."""
    n, size = len(scored.labels), len(into.labels)
    usage, summing = label_sums(plain_matrix(runtime, scored.scores), None, scored.labels, none + 1)
    totals, chances = runtime.empty(usage.shape[1]), runtime.empty(n)
    masses = Masses(runtime, chances, None, n, 1)
    common = {"labels": scored.labels, "scores": scored.scores, "n": n, "size": size}
    run([
        *summing,
        runtime.bind("total_usage", {}, 1, 512, usage=usage, clusters=len(usage), totals=totals),
        runtime.spread_over(
            "entry_chances", {}, n, 256, **common, usage=usage, totals=totals, chances=chances
        ),
        *masses.adding_up,
        runtime.spread_over(
            "keep_entries", {}, size, 128,
            **common, rows=scored.rows, chances=chances, prefix=masses.prefix, none=none,
            kept_rows=into.rows, kept_labels=into.labels, kept_scores=into.scores,
        ),
    ])  # fmt: skip
