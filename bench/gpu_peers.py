"""The GPU peers. They take torch tensors, which share the memory of gpukm's input."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

ITERATIONS = 25
SCORED_ROWS = 200_000
MODULES = {"e_means": "faiss"}


def missing(peer: str) -> str | None:
    """Why a peer cannot run here."""
    for module in (MODULES.get(peer, peer), "torch", "triton"):
        if not find_spec(module):
            return f"{module} is not installed"
    return None if import_module("torch").cuda.is_available() else "torch sees no GPU"


def as_tensor(array: Any) -> Any:
    return import_module("torch").from_dlpack(array)


def release_memory() -> None:
    import_module("torch").cuda.empty_cache()


def flashlib(X: Any, k: int) -> None:
    import_module("flashlib").flash_kmeans(
        X, k, max_iters=ITERATIONS, tol=0.0, init_centroids=X[:k].clone(), backend="triton"
    )


def flash_kmeans(X: Any, k: int) -> None:
    batch = X if X.ndim == 3 else X[None]
    import_module("flash_kmeans").batch_kmeans_Euclid(
        batch, k, max_iters=ITERATIONS, tol=0.0, init_centroids=batch[:, :k].clone()
    )


def cuml(X: Any, k: int) -> None:
    options = {"init": X[:k].float(), "n_init": 1, "max_iter": ITERATIONS, "tol": 0.0}
    import_module("cuml").KMeans(n_clusters=k, **options).fit(X.float())


def e_means(X: Any, k: int, epochs: float) -> Any:
    model = import_module("faiss.contrib.e_means").Emeans(
        X.shape[1], k, nepochs=epochs, assignment_backend="triton"
    )
    centers = model.train(X)[0]
    model.assign(X)
    return centers


def inertia(X: Any, centers: Any) -> float:
    """In float64, on an even sample of the rows."""
    torch = import_module("torch")
    centers = torch.as_tensor(centers, device=X.device).double()
    parts = X[:: max(1, len(X) // SCORED_ROWS)].split(4096)
    return sum(float(torch.cdist(own.double(), centers).amin(1).square().sum()) for own in parts)
