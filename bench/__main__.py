"""Runs benchmark sets. Each writes SET.json and SET.md, rewritten after every line."""

import argparse
import os
from importlib import import_module
from pathlib import Path

from bench.results_file import as_record, as_row, save

CPU_SETS = [
    "same_work",
    "same_result",
    "small",
    "color",
    "color_size",
    "scale",
    "codebooks",
    "judging",
    "one_column",
    "other_centers",
    "shapes",
    "files",
    "curation",
    "dry_run",
    "sweep",
]
GPU_SETS = ["gpu", "gpu_others", "plans"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"any of {CPU_SETS} (the default) or {GPU_SETS}")
    parser.add_argument("--embeddings", type=Path, help="the folder that bench.embed wrote")
    parser.add_argument("--public", type=Path, help="a folder with the public small sets")
    parser.add_argument("--output", type=Path, default=Path("bench/results"))
    parser.add_argument("--peer", help="for the gpu set: the only peer to run")
    parser.add_argument(
        "--seconds", type=float, default=400, help="when a GPU set stops starting cases"
    )
    options = parser.parse_args()
    if unknown := set(options.sets) - {*GPU_SETS, *CPU_SETS}:
        parser.error(f"no such set: {', '.join(sorted(unknown))}")
    options.output.mkdir(parents=True, exist_ok=True)
    for name in options.sets or CPU_SETS:
        if name in CPU_SETS:
            os.environ["GPUKM_DEVICE"] = "cpu"
        records = []
        for line in import_module(f"bench.{name}").run(options):
            records.append(as_record(line))
            print(as_row(records[-1]), flush=True)
            save(name, records, options.output)
        os.environ.pop("GPUKM_DEVICE", None)


if __name__ == "__main__":
    main()
