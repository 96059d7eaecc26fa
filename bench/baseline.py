"""Default fits by another checkout of gpukm, in a child process that runs this file.

The child cannot import `bench`, since the checkout that comes first on its path has its own.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

Timed = tuple[tuple[np.ndarray, np.ndarray], float]  # centres and labels, seconds


def fits(checkout: Path, X: np.ndarray, k: int, seeds: Sequence[int]) -> tuple[str, list[Timed]]:
    """The checkout's version, and its fit for each seed."""
    checkout = checkout.resolve()
    if not (checkout / "gpukm/__init__.py").is_file():  # the installed one would stand in
        raise ValueError(f"{checkout} is not a checkout of gpukm")
    output = subprocess.check_output(
        [sys.executable, "-P", __file__],
        input=pickle.dumps((X, k, seeds)),
        env=os.environ | {"PYTHONPATH": str(checkout)},
    )
    return pickle.loads(output)


def main() -> None:
    import gpukm

    X, k, seeds = pickle.load(sys.stdin.buffer)
    gpukm.KMeans(8, device="cpu").fit(X[:1000])  # imports and thread pools
    found = []
    for seed in seeds:
        started = time.perf_counter()
        model = gpukm.KMeans(k, random_state=seed, device="cpu").fit(X)
        found.append(((model.cluster_centers_, model.labels_), time.perf_counter() - started))
    pickle.dump((gpukm.__version__, found), sys.stdout.buffer)


if __name__ == "__main__":
    main()
