"""The file that a fit in progress is kept in."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.backends.protocol import Rows
from gpukm.io.archive import read_archive, save_archive
from gpukm.io.atomic import check_outputs
from gpukm.kmeans.fit import Settings

FORMAT = 2


class CheckpointFile:
    """Refuses to resume, or to replace, a file that does not belong to this very fit."""

    def __init__(
        self, path: str | os.PathLike[str], rows: Rows, settings: Settings, seed: Any
    ) -> None:
        self.path = Path(path)
        check_outputs([self.path], [])
        init = settings.init
        described = replace(settings, init=init if isinstance(init, str) else type(init).__name__)
        seed = seed if isinstance(seed, int | np.integer) else None
        moments = rows.moments()
        facts = (
            described,
            str(seed),
            rows.n,
            rows.metric.name,
            rows.batch_count(1),
            moments.variance,
        )
        digest = hashlib.sha256(repr(facts).encode())
        for array in (moments.mean, rows.weights, init):
            if isinstance(array, np.ndarray):
                digest.update(np.ascontiguousarray(array).data)
        self.identity = digest.hexdigest()

    def read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        state = read_archive(self.path, "checkpoint", FORMAT)
        if state.get("identity") != self.identity:
            raise ValueError(
                f"{self.path} is the checkpoint of a fit with other data, settings, "
                "memory_limit or device. Delete it, or choose another path."
            )
        return state

    def write(self, state: dict[str, Any]) -> None:
        save_archive(self.path, "checkpoint", FORMAT, {"identity": self.identity, **state})

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
