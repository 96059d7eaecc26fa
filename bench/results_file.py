"""What goes into a results file: the machine, and a table of lines."""

import hashlib
import json
import math
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

import gpukm
from bench.measure import Line
from gpukm.backends.cuda.sources import kernel_folder
from gpukm.backends.select import choose_backend

PACKAGES = (
    "numpy", "scipy", "scikit-learn", "faiss", "superkmeans", "bkmeans", "k-means-constrained",
    "kmedoids", "kmodes", "imagequant", "pillow", "cupy", "torch", "triton", "flash", "cuml",
    "semhash", "ckmeans", "dbscan",
)  # fmt: skip


def machine(device: str = "auto") -> dict[str, Any]:
    digest = hashlib.sha256()
    for path in sorted(kernel_folder().rglob("*.cu*")):
        digest.update(path.read_bytes())
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    fields = ("internal_api", "version", "architecture", "num_threads")
    backend, finding = choose_backend(device)
    return {
        "cpu": f"{platform.machine()}, {os.cpu_count()} cores",
        "card": None if backend.name == "cpu" else finding,
        "libraries": [{key: pool.get(key) for key in fields} for pool in threadpool_info()],
        "versions": {"gpukm": gpukm.__version__}
        | {name: own for name, own in sorted(installed.items()) if name.startswith(PACKAGES)},
        "kernels": digest.hexdigest()[:16],
    }


def as_record(line: Line) -> dict[str, Any]:
    return line._asdict() | ({"theirs": None} if math.isnan(line.theirs) else {})


def amount(value: float, unit: str) -> str:
    return f"{value:{',.0f' if value >= 100 else '.3g'}} {unit}"


def ratio(ours: float, theirs: float) -> str:
    return f"{theirs / ours:.{1 if theirs >= ours else 2}f}x"


def as_row(record: dict[str, Any]) -> str:
    line = Line(**{key: value for key, value in record.items() if key != "case"})
    cells = [line.work, line.against, amount(line.ours, line.unit), "", "", line.note]
    if line.theirs is not None:
        cells[3:5] = amount(line.theirs, line.unit), ratio(line.ours, line.theirs)
    return f"| {' | '.join(cells)} |"


def as_table(records: list[dict[str, Any]]) -> str:
    header = ["| Work | Against | gpukm | Theirs | Ratio | Notes |", "|---|---|--:|--:|--:|---|"]
    return "\n".join([*header, *map(as_row, records), ""])


def load(name: str, folder: Path) -> list[dict[str, Any]]:
    return json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))["lines"]


def save(name: str, records: list[dict[str, Any]], folder: Path) -> None:
    (folder / f"{name}.md").write_text(as_table(records), encoding="utf-8")
    text = json.dumps({"machine": machine(), "lines": records}, indent=1)
    (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")
