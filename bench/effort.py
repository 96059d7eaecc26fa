"""Inertia against time as `effort` grows, and at the time that SuperKMeans takes."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np

from bench import data, peers
from bench.measure import Case, Line, change
from bench.seeded import median_line
from bench.trials import (
    Trial,
    mean_inertia,
    our_trials,
    quality,
    seconds_of,
    their_trials,
    trials_line,
)

CASES = [("descriptors", 1024), ("resnet", 1024)]
EFFORTS = 0.1, 0.15, 0.25, 0.4, 0.5, 0.67, 1, 2, 4
EPOCHS = 1, 2, 3


def at_their_time(work: str, curve: dict[float, list[Trial]], theirs: list[Trial]) -> Line:
    """The highest effort that is no slower than the peer, or else the lowest."""
    allowed = median(seconds_of(theirs))
    in_time = [effort for effort, own in curve.items() if median(seconds_of(own)) <= allowed]
    effort = max(in_time, default=min(curve))
    return trials_line(f"{work}, effort {effort}", "SuperKMeans", curve[effort], theirs)


def draw(curves: dict[str, list[list[Trial]]], default: float, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for (name, points), marker in zip(curves.items(), "os^", strict=False):
        seconds = np.sort([seconds_of(own) for own in points])
        middle = np.median(seconds, axis=1)
        excess = [100 * (mean_inertia(own) / default - 1) for own in points]
        ranges = middle - seconds[:, 0], seconds[:, -1] - middle
        axes.errorbar(middle, excess, xerr=ranges, marker=marker, label=name, elinewidth=0.8)
    axes.set(title=title, xlabel="seconds, with final labels", xlim=(0, None))
    axes.set_ylabel("inertia against gpukm's default, %")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def compare(options: Namespace, name: str, k: int) -> Iterator[Line]:
    rows = data.embeddings(options.embeddings, name)
    work, curve = rows.work(k), {effort: our_trials(rows, k, effort) for effort in EFFORTS}
    for effort, ours in curve.items():
        note = quality(ours, curve[1])
        if effort == 1:
            inertias = [own.inertia for own in ours]
            note = f"the default; worst seed {change(max(inertias), min(inertias))} on the best"
        yield median_line(f"{work}, effort {effort}", "", seconds_of(ours), [], note)
    curves = {f"gpukm, effort {EFFORTS[0]} to {EFFORTS[-1]}": list(curve.values())}
    if find_spec("superkmeans"):
        theirs = their_trials(peers.super_kmeans, rows, k)
        curves["SuperKMeans"] = [theirs]
        yield at_their_time(work, curve, theirs)
    if (name, k) == CASES[0] and find_spec("matplotlib") and find_spec("faiss"):
        curves[f"e-means, {EPOCHS[0]} to {EPOCHS[-1]} epochs"] = [
            their_trials(partial(peers.e_means, epochs=epochs), rows, k) for epochs in EPOCHS
        ]
        draw(curves, mean_inertia(curve[1]), work, options.output / "effort.png")


def run(options: Namespace) -> Iterator[Case]:
    for name, k in CASES:
        yield Case(f"{name}, k = {k}", partial(compare, options, name, k))
