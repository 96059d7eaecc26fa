"""Runs benchmark sets. Each writes SET.json and SET.md, rewritten after every line."""

import argparse
import hashlib
import json
import math
import os
import platform
from importlib import import_module, metadata
from pathlib import Path

from threadpoolctl import threadpool_info

import gpukm
from bench.measure import Line
from gpukm.backends.cuda.sources import kernel_folder
from gpukm.backends.select import choose_backend

CPU_SETS = [
    "same_work",
    "same_result",
    "small",
    "color",
    "scale",
    "codebooks",
    "judging",
    "shapes",
    "sweep",
]
PACKAGES = (
    "numpy",
    "scikit-learn",
    "faiss",
    "superkmeans",
    "bkmeans",
    "k-means-constrained",
    "kmedoids",
    "kmodes",
    "scipy",
    "imagequant",
    "pillow",
    "cupy",
    "torch",
    "flash",
    "cuml",
)


def machine() -> dict[str, object]:
    digest = hashlib.sha256()
    for path in sorted(kernel_folder().glob("*.cu*")):
        digest.update(path.read_bytes())
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    fields = ("internal_api", "version", "architecture", "num_threads")
    return {
        "cpu": f"{platform.machine()}, {os.cpu_count()} cores",
        "device": choose_backend("auto").backend.name,
        "libraries": [{key: pool.get(key) for key in fields} for pool in threadpool_info()],
        "versions": {"gpukm": gpukm.__version__}
        | {
            name: version
            for name, version in sorted(installed.items())
            if name.startswith(PACKAGES)
        },
        "kernels": digest.hexdigest()[:16],
    }


def amount(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def as_row(line: Line) -> str:
    cells = [line.work, line.against, amount(line.ours, line.unit), "", "", line.note]
    if not math.isnan(line.theirs):
        cells[3:5] = amount(line.theirs, line.unit), f"{line.theirs / line.ours:.1f}x"
    return f"| {' | '.join(cells)} |"


def save(name: str, lines: list[Line], folder: Path) -> None:
    header = ["| Work | Against | gpukm | Theirs | Ratio | Notes |", "|---|---|--:|--:|--:|---|"]
    (folder / f"{name}.md").write_text(
        "\n".join([*header, *map(as_row, lines), ""]), encoding="utf-8"
    )
    known = [
        line._asdict() | {"theirs": None} if math.isnan(line.theirs) else line._asdict()
        for line in lines
    ]
    (folder / f"{name}.json").write_text(
        json.dumps({"machine": machine(), "lines": known}, indent=1) + "\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument(
        "sets", nargs="*", help=f"gpu, or any of {CPU_SETS}; default: gpu if there is one"
    )
    parser.add_argument("--embeddings", type=Path, help="the folder that bench.embed wrote")
    parser.add_argument("--public", type=Path, help="a folder with the public small sets")
    parser.add_argument("--output", type=Path, default=Path("bench/results"))
    options = parser.parse_args()
    if unknown := set(options.sets) - {"gpu", *CPU_SETS}:
        parser.error(f"no such set: {', '.join(sorted(unknown))}")
    options.output.mkdir(parents=True, exist_ok=True)
    for name in options.sets or (CPU_SETS if machine()["device"] == "cpu" else ["gpu"]):
        lines = []
        for line in import_module(f"bench.{name}").run(options):
            lines.append(line)
            print(as_row(line), flush=True)
            save(name, lines, options.output)


if __name__ == "__main__":
    main()
