"""Spot checks of the tensor filter's labels during large jobs, with no wait until the call ends.

Once a sampled label is wrong, the card itself redoes that pass, and the call's later ones, by
direct differences.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from gpukm.backends.cuda import plan, records
from gpukm.backends.cuda.labelling import Job, direct_launches
from gpukm.backends.cuda.runtime import Launch, Runtime
from gpukm.backends.cuda.sources import Defines

SKIPS_REDO, HAS_MISMATCH, REDO_AMBIGUOUS_COUNT = range(3)  # in audit.cu
BLOCK_CLUSTERS = 64


def audit_launches(job: Job, direct: Defines) -> list[Launch]:
    """What follows a tensor filter and its re-check. Small jobs get nothing."""
    matrix, runtime = job.matrix, job.matrix.runtime
    if not (samples := plan.audited_rows(matrix.n, matrix.d, job.k)):
        return []
    words = runtime.during_call(_verdict)
    audit = runtime.bind(
        "audit", matrix.defines, (samples, min(plan.ceil_div(job.k, BLOCK_CLUSTERS), 1024)), 256,
        **job.inputs, count=matrix.n, labels=job.labels, verdict=words, halt=job.halt,
    )  # fmt: skip
    redo = job._replace(halt=words[SKIPS_REDO:][:1], ambiguous_count=words[REDO_AMBIGUOUS_COUNT:])
    # The redo nearly always halts at once, so it gets only enough blocks to fill the card.
    return [audit, *direct_launches(redo, direct, 2 * runtime.limits.processors)]


@contextmanager
def _verdict(runtime: Runtime) -> Iterator[Any]:
    words = runtime.upload([1, 0, 0], np.int64)
    yield words
    if runtime.download(words)[HAS_MISMATCH]:
        runtime.distrust_tensor_cores()
        with suppress(OSError):
            records.forget(runtime.identity)  # so the next process checks the card afresh
        warnings.warn(
            f"On cuda:{runtime.index}, the tensor-core filter gave a wrong label in a spot check. "
            "The labels were redone by direct differences, which this process now uses throughout. "
            "They are exact but slower. The card may be faulty; `gpukm tune` tests it.",
            stacklevel=2,
        )
