"""gpukm's fits beside the GPU peers', on rows that are already on the card.

All of gpukm's times come first, so that a peer that hangs or faults costs only its own.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import gpukm
from bench import gpu_peers as peers
from bench.gpu_card import Card, Shape, check_labels, judged
from bench.gpu_peers import ITERATIONS
from bench.measure import Line

EMBEDDINGS = [
    Shape(10**6, 128, 1024, 2),
    Shape(10**6, 768, 4096, 2),
    Shape(10**6, 1024, 16_384, 2),
]
DEFAULT_SHAPES = [*EMBEDDINGS, Shape(10**7, 96, 65_536, 2)]
LLOYD_SHAPES = [
    *EMBEDDINGS[:2],
    Shape(10**6, 64, 64, 3),
    Shape(8192, 128, 1024, 3),
    Shape(16 * 10**6, 3, 64, 10),
    EMBEDDINGS[2],
]
BATCHES = [Shape(65_536, 128, 1024, 2, problems=32), Shape(1024, 8, 16, 5, problems=4096)]
EPOCHS = 1, 2, 4, 8

# Each gives seconds and a note. Ours also gives its centres, and theirs is given them.
Ours = Callable[[Any, int], tuple[float, str, Any]]
Theirs = Callable[[Any, int, Any], tuple[float, str]]


def contest(
    card: Card, kind: str, shapes: list[Shape], ours: Ours, theirs: dict[str, Theirs]
) -> Iterator[Line]:
    """A line for each case, which is given again after each peer, against the fastest so far."""

    def rows(shape: Shape, dtype: str) -> Any:
        X = card.rows(shape, dtype)
        return X.reshape(shape.problems, shape.n, shape.d) if shape.problems > 1 else X

    reasons = {name: reason for name in theirs if (reason := peers.missing(name))}
    skipped = "".join(f"; {name} skipped: {reason}" for name, reason in reasons.items())
    cases, lines, centers = card.cases(shapes), {}, {}
    for case in cases:
        shape, dtype = case
        seconds, note, centers[case] = ours(rows(*case), shape.k)
        lines[case] = Line(shape.work(kind, dtype), "", seconds, np.nan, note=note + skipped)
        yield lines[case]
    for case in cases:
        shape, line = case[0], lines[case]
        for name in (name for name in theirs if name not in reasons):
            try:
                seconds, note = theirs[name](peers.as_tensor(rows(*case)), shape.k, centers[case])
                peers.release_memory()
            except Exception as error:
                line = line._replace(note=f"{line.note}; {name} failed: {error!r:.120}")
            else:
                line = line._replace(note=f"{line.note}; {name} {seconds:.3g} s, {note}")
                if not line.against or seconds < line.theirs:
                    line = line._replace(against=name, theirs=seconds)
            yield judged(line, shape.target)


def _fit(card: Card, X: Any, k: int, **settings: Any) -> tuple[Any, float, str]:
    model = gpukm.KMeans(k, random_state=0, device="cuda", **settings)
    _, seconds, first = card.timed(partial(model.fit, X))
    check_labels(X, model.cluster_centers_, model.labels_)
    return model, seconds, f"first call {first:.2g} s"


def _same_work(card: Card, *calls: Callable) -> dict[str, Theirs]:
    def theirs(call: Callable, X: Any, k: int, _: Any) -> tuple[float, str]:
        _, seconds, first = card.timed(partial(call, X, k))
        return seconds, f"first call {first:.2g} s"

    return {call.__name__: partial(theirs, call) for call in calls}


def default(card: Card) -> Iterator[Line]:
    def ours(X: Any, k: int) -> tuple[float, str, Any]:
        model, seconds, note = _fit(card, X, k)
        return seconds, note, model.cluster_centers_

    def e_means(X: Any, k: int, our_centers: np.ndarray) -> tuple[float, str]:
        from bench.trials import time_to_reach  # slow to import, for the other steps

        def trial(epochs: float) -> tuple[float, float]:
            centers, seconds, _ = card.timed(partial(peers.e_means, X, k, epochs))
            return seconds, peers.inertia(X, centers)

        return time_to_reach(peers.inertia(X, our_centers), EPOCHS, trial, start=1)[:2]

    return contest(card, "default fit", DEFAULT_SHAPES, ours, {"e_means": e_means})


def lloyd(card: Card) -> Iterator[Line]:
    def ours(X: Any, k: int) -> tuple[float, str, None]:
        model, seconds, note = _fit(card, X, k, init=X[:k], max_iter=ITERATIONS, tol=0)
        if model.n_iter_ < ITERATIONS:  # the peers never stop early
            note += f"; scaled up from {model.n_iter_} iterations"
        return seconds * ITERATIONS / model.n_iter_, note, None

    theirs = _same_work(card, peers.flashlib, peers.flash_kmeans, peers.cuml)
    return contest(card, f"{ITERATIONS} Lloyd iterations", LLOYD_SHAPES, ours, theirs)


def batched(card: Card) -> Iterator[Line]:
    def ours(X: Any, k: int) -> tuple[float, str, None]:
        fit = partial(gpukm.batched_kmeans, X, k, random_state=0, device="cuda")
        result, seconds, first = card.timed(partial(fit, init=X[:, :k], max_iter=ITERATIONS))
        check_labels(X[-1], result.cluster_centers[-1].get(), result.labels[-1].get())
        return seconds, f"first call {first:.2g} s; default fit {card.timed(fit)[1]:.3g} s", None

    kind = f"batched, up to {ITERATIONS} iterations"
    return contest(card, kind, BATCHES, ours, _same_work(card, peers.flash_kmeans))
