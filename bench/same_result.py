"""The default fit on the CPU: time from an array to centres and every label, and the inertia."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import gpukm
from bench import data, peers
from bench.measure import Line, change, checked_inertia, inertia, timed

EPOCHS = (1, 2, 3, 5, 8, 12)
EFFORTS = (0.35, 0.67, 1, 2, 4)
Point = tuple[float, float]  # seconds, inertia


def default_fit(X: Any, k: int, effort: float = 1) -> tuple[np.ndarray, Point]:
    model = gpukm.KMeans(k, effort=effort, random_state=0, device="cpu")
    seconds = timed(lambda: model.fit(X))[1]
    return model.cluster_centers_, (seconds, checked_inertia(X, model))


def time_to_reach(
    target: float, budgets: tuple[float, ...], trial: Callable[[float], Point]
) -> tuple[float, str]:
    """A peer's time to `target`, interpolated between the budgets on either side of it."""
    previous = None
    for budget in budgets:
        seconds, reached = trial(budget)
        if reached <= target:
            if previous is None:
                return seconds, f"reached at once, by {budget} epoch(s)"
            share = (previous[2] - target) / (previous[2] - reached)
            return previous[1] + share * (
                seconds - previous[1]
            ), f"{previous[0]} to {budget} epochs"
        previous = budget, seconds, reached
    return seconds, f"not reached by {budget} epochs ({change(reached, target)})"


def compare(
    rows: data.Data, k: int, rivals: dict[str, Any], plot: Path | None = None
) -> Iterator[Line]:
    X, (centers, ours) = rows.X, default_fit(rows.X, k)
    curves: dict[str, list[Point]] = {}

    def held_out(theirs: np.ndarray) -> str:
        if rows.held_out is None:
            return ""
        return (
            f"; held out {change(inertia(rows.held_out, centers), inertia(rows.held_out, theirs))}"
        )

    for name, fit in rivals.items():
        theirs, seconds = timed(lambda fit=fit: fit(X, k))
        curves[name] = [(seconds, inertia(X, theirs))]
        note = f"inertia {change(ours[1], curves[name][0][1])}{held_out(theirs)}"
        yield Line(rows.work(k), name, ours[0], seconds, note=note)
    if rows.held_out is None or not find_spec("faiss"):
        return
    tried: dict[float, tuple[np.ndarray, Point]] = {}

    def e_means(epochs: float) -> Point:
        if epochs not in tried:
            theirs, seconds = timed(lambda: peers.e_means(X, k, epochs))
            tried[epochs] = theirs, (seconds, inertia(X, theirs))
        return tried[epochs][1]

    budgets = EPOCHS if k <= 1024 else EPOCHS[2:5]
    seconds, note = time_to_reach(ours[1], budgets, e_means)
    note += held_out(tried[max(tried)][0])
    yield Line(rows.work(k), "e-means, to equal inertia", ours[0], seconds, note=note)
    if plot:
        curves["e-means, 1 to 12 epochs"] = [e_means(epochs) for epochs in EPOCHS]
        curves["gpukm, effort 0.35 to 4"] = [default_fit(X, k, effort)[1] for effort in EFFORTS]
        draw(curves, rows.work(k), plot)


def draw(curves: dict[str, list[Point]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    baseline = curves["scikit-learn"][0][1]
    for (name, points), marker in zip(reversed(curves.items()), "os^vDPX*", strict=False):
        seconds, inertias = np.array(points).T
        axes.semilogx(seconds, 100 * (inertias / baseline - 1), marker=marker, label=name)
    axes.set(
        title=title, xlabel="seconds, with final labels", ylabel="inertia against scikit-learn, %"
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def run(options: Namespace) -> Iterator[Line]:
    plot = options.output / "effort.png" if find_spec("matplotlib") else None
    sentences = data.embeddings(options.embeddings, "sentences")
    yield from compare(sentences, 1024, peers.installed(), plot)
    yield from compare(data.embeddings(options.embeddings, "mbert"), 1024, peers.installed())
    yield from compare(sentences, 8192, {})
    scikit_learn = {"scikit-learn": peers.scikit_learn}
    yield from compare(data.pixels(), 64, scikit_learn)
    yield from compare(data.table(), 10, scikit_learn)
    if options.embeddings:
        yield from compare(data.tfidf(options.embeddings), 100, scikit_learn)
