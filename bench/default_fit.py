"""The default fit beside e-means at equal inertia, and beside an earlier gpukm."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

from bench import baseline, data, peers, trials
from bench.measure import Case, Line
from bench.seeded import SEEDS, median_line

CASES = [
    ("resnet", 256), ("resnet", 1024), ("resnet", 4096),
    ("descriptors", 256), ("descriptors", 1024), ("descriptors", 4096), ("descriptors", 16_384),
    ("speech", 256), ("speech", 1024), ("speech", 4096),
    ("sentences", 1024), ("mbert", 1024), ("patches", 1024),
]  # fmt: skip
TUNED_ON = "sentences", "speech", "mbert", "patches"
EPOCHS = 1, 2, 3, 5, 8, 12
PATIENCE = 4.0  # e-means gets no more epochs once it has taken this many times gpukm's time


def e_means_line(work: str, rows: data.Data, k: int, ours: list[trials.Trial]) -> Line:
    def attempt(seed: int, epochs: float) -> tuple[float, float]:
        return trials.trial(partial(peers.e_means, epochs=epochs), rows, k, seed)[:2]

    start, found = EPOCHS.index(3), []
    for seed, own in zip(SEEDS, ours, strict=True):
        limit = PATIENCE * own.seconds
        found.append(
            trials.time_to_reach(own.inertia, EPOCHS, partial(attempt, seed), start, limit)
        )
        start = found[-1].index
    theirs, middle = [own.seconds for own in found], sorted(found)[len(found) // 2]
    return median_line(work, "e-means", trials.seconds_of(ours), theirs, middle.note)


def compare(options: Namespace, name: str, k: int) -> Iterator[Line]:
    rows = data.patches() if name == "patches" else data.embeddings(options.embeddings, name)
    work = rows.work(k) + " (tuned on)" * (name in TUNED_ON)
    ours = trials.our_trials(rows, k)
    if options.baseline:
        version, fits = baseline.fits(options.baseline, rows.X, k, SEEDS)
        theirs = [trials.scored(rows, *fit, trials.EXACT) for fit in fits]
        yield trials.trials_line(work, f"gpukm {version}", ours, theirs)
    if find_spec("faiss"):
        yield e_means_line(work, rows, k, ours)


def order(record: dict) -> str:
    return record["against"]


def run(options: Namespace) -> Iterator[Case]:
    for name, k in CASES:
        yield Case(f"{name}, k = {k}", partial(compare, options, name, k))
