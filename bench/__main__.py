"""Runs benchmark sets. Each writes SET.json and SET.md, rewritten after every line."""

import argparse
import os
import time
from importlib import import_module
from pathlib import Path

from bench.measure import Case
from bench.results_file import as_record, as_row, load, save

CPU_SETS = [
    "default_fit",
    "effort",
    "same_result",
    "same_work",
    "small",
    "color",
    "color_size",
    "scale",
    "codebooks",
    "recall",
    "judging",
    "one_column",
    "other_centers",
    "shapes",
    "files",
    "curation",
    "dry_run",
    "sweep",
]


def run_set(name: str, options: argparse.Namespace, deadline: float) -> None:
    """A set yields lines, or cases of lines. Only cases can be skipped, and so resumed."""
    module, records = import_module(f"bench.{name}"), []
    if options.resume and (options.output / f"{name}.json").exists():
        records = [record for record in load(name, options.output) if "case" in record]
    finished = {record["case"] for record in records}
    for item in module.run(options):
        is_case = isinstance(item, Case)
        if is_case and item.name in finished:
            continue
        if is_case and time.monotonic() > deadline:
            print(f"{name} stopped before {item.name!r}; --resume goes on from there")
            return
        first = len(records)
        for line in item.lines() if is_case else [item]:
            records.append(as_record(line))
            print(as_row(records[-1]), flush=True)
            save(name, records, options.output)
        if is_case:
            records[first:] = [record | {"case": item.name} for record in records[first:]]
            if hasattr(module, "order"):
                records.sort(key=module.order)
            save(name, records, options.output)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"any of {CPU_SETS}; default: all")
    parser.add_argument("--embeddings", type=Path, help="the folder that bench.embed wrote")
    parser.add_argument("--public", type=Path, help="a folder with the public small sets")
    parser.add_argument("--output", type=Path, default=Path("bench/results"))
    parser.add_argument("--baseline", type=Path, help="a checkout of gpukm to compare fits with")
    parser.add_argument("--resume", action="store_true", help="keep the cases already finished")
    parser.add_argument("--minutes", type=float, default=1e9, help="start no CPU case after this")
    options = parser.parse_args()
    if unknown := set(options.sets) - set(CPU_SETS):
        parser.error(f"no such set: {', '.join(sorted(unknown))}")
    options.output.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + 60 * options.minutes
    os.environ["GPUKM_DEVICE"] = "cpu"
    for name in options.sets or CPU_SETS:
        run_set(name, options, deadline)


if __name__ == "__main__":
    main()
