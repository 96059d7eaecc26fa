"""gpukm beside the GPU peers, on data that is already on the card. Needs torch for CUDA."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import gpukm
from bench import data
from bench.measure import Line, nearest, timed
from bench.trials import time_to_reach

ITERATIONS = 25
PEERS = ("flashlib", "flash_kmeans", "cuml", "e_means")
LLOYD_SHAPES = [
    (10**6, 128, 1024),
    (10**6, 768, 4096),
    (10**6, 64, 64),
    (8192, 128, 1024),
    (16 * 10**6, 3, 64),
    (10**6, 1024, 16_384),
]
DEFAULT_SHAPES = [
    (10**6, 128, 1024),
    (10**6, 768, 4096),
    (10**6, 1024, 16_384),
    (10**7, 96, 65_536),
]
CHECKED_ROWS = 2048


def flashlib(X: Any, start: Any) -> None:
    import_module("flashlib").flash_kmeans(
        X, len(start), max_iters=ITERATIONS, tol=0.0, init_centroids=start.clone(), backend="triton"
    )


def flash_kmeans(X: Any, start: Any) -> None:
    import_module("flash_kmeans").batch_kmeans_Euclid(
        X[None], len(start), max_iters=ITERATIONS, tol=0.0, init_centroids=start[None].clone()
    )


def cuml(X: Any, start: Any) -> None:
    options = {"init": start.float(), "n_init": 1, "max_iter": ITERATIONS, "tol": 0.0}
    import_module("cuml").KMeans(n_clusters=len(start), **options).fit(X.float())


def e_means(X: Any, k: int, epochs: float) -> Any:
    model = import_module("faiss.contrib.e_means").Emeans(
        X.shape[1], k, nepochs=epochs, assignment_backend="triton"
    )
    centers = model.train(X)[0]
    model.assign(X)
    return centers


class Card:
    def __init__(self, where: str, deadline: float) -> None:
        """No new case starts after `deadline` seconds."""
        self.torch, self.where, self.deadline = import_module("torch"), where, deadline
        self.started = time.perf_counter()

    def cases(
        self, shapes: list[tuple[int, int, int]], share: float
    ) -> Iterator[tuple[str, Any, int]]:
        for n, d, k in shapes:
            if time.perf_counter() - self.started > share * self.deadline:
                print(f"out of time before {n:,} x {d}, k = {k:,}")
                continue
            base = self.torch.from_numpy(data.like_embeddings(min(n, 100_000), d)).to(self.where)
            self.torch.manual_seed(0)
            X = base[self.torch.randint(len(base), (n,), device=self.where)]
            X += 0.7 * base.std(dim=0) * self.torch.randn_like(X)
            for rows in (X, X.half()):
                yield f"{n:,} x {d}, k = {k:,}, {str(rows.dtype)[6:]}", rows, k

    def timed(self, call: Callable[[], Any]) -> tuple[Any, float, float]:
        """The result, the warm time, and the first call's time, which includes compiling."""

        def finished() -> Any:
            result = call()
            if self.where == "cuda":
                self.torch.cuda.synchronize()
            return result

        first = timed(finished, 1e-9)[1]
        return *timed(finished, 1), first

    def against(self, work: str, peer: str, seconds: float, call: Callable[[], Any]) -> Line:
        try:
            return Line(work, peer, seconds, self.timed(call)[1])
        except Exception as error:
            return Line(work, peer, seconds, np.nan, note=f"failed: {error!r:.120}")

    def inertia(self, X: Any, centers: Any) -> float:
        """In float64, on every row of an even sample."""
        centers = self.torch.as_tensor(centers, device=self.where).double()
        parts = X[:: max(1, len(X) // 200_000)].split(4096)
        return sum(
            float(self.torch.cdist(p.double(), centers).amin(1).square().sum()) for p in parts
        )

    def fit(self, X: Any, k: int, **settings: Any) -> tuple[Any, float, str]:
        model = gpukm.KMeans(k, random_state=0, device=self.where, **settings)
        _, seconds, first = self.timed(lambda: model.fit(X))
        expected = nearest(X[-CHECKED_ROWS:].cpu().numpy(), model.cluster_centers_)[0]
        np.testing.assert_array_equal(model.labels_[-CHECKED_ROWS:], expected)
        return model, seconds, f"first call {first:.2g} s"

    def lloyd(self, work: str, X: Any, k: int, peers: list[Callable]) -> Iterator[Line]:
        start = X[:k].clone()
        model, seconds, note = self.fit(X, k, init=start, max_iter=ITERATIONS, tol=0)
        work, note = f"Lloyd: {work}", f"{note}; {model.n_iter_} iterations"
        yield Line(work, "", seconds, np.nan, note=note)
        for peer in peers:
            yield self.against(work, peer.__name__, seconds, partial(peer, X, start))

    def default(self, work: str, X: Any, k: int) -> Iterator[Line]:
        model, seconds, note = self.fit(X, k)
        target = self.inertia(X, model.cluster_centers_)

        def trial(epochs: float) -> tuple[float, float]:
            centers, their_seconds, _ = self.timed(partial(e_means, X, k, epochs))
            return their_seconds, self.inertia(X, centers)

        try:
            theirs, outcome, _ = time_to_reach(target, (1, 3, 8), trial)
        except Exception as error:
            theirs, outcome = np.nan, f"failed: {error!r:.120}"
        yield Line(f"default: {work}", "e-means", seconds, theirs, note=f"{note}; {outcome}")


def run(options: Namespace) -> Iterator[Line]:
    card, only = Card("cuda", options.seconds), options.peer
    peers = [own for own in (flashlib, flash_kmeans, cuml) if only in (None, own.__name__)]
    peers = [own for own in peers if find_spec(own.__name__)]
    if peers or only in (None, PEERS[0]):  # gpukm's own times are wanted once in any case
        for case in card.cases(LLOYD_SHAPES, 1 if only else 0.6):
            yield from card.lloyd(*case, peers)
    if only in (None, "e_means"):
        for case in card.cases(DEFAULT_SHAPES, 1):
            yield from card.default(*case)
