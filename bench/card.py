"""Everything that needs a card, in one command: the GPU tests, the benchmarks and the sanitizer.
It rewrites card.json and card.md after every line of results.

Each step is a process of its own, since a fault in one kernel spoils a whole CUDA context.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bench.gpu_step import MARK, MEASURES
from bench.results_file import as_table, machine

# In the order of running. A step gets its share of the time that is left.
SHARES = {
    "tests": 60,
    "default": 80,
    "lloyd": 80,
    "batched": 30,
    "bandwidth": 15,
    "streamed": 20,
    "image": 15,
    "duplicates": 70,
    "memcheck": 25,
    "racecheck": 25,
    "large": 20,
    "plans": 20,
    "others": 20,
}
SECONDS = 470  # start-up and saving take some of the eight minutes
TOY_TESTS = "tests/test_card_bench.py"
PASSED = "passed"


def command(step: str, seconds: float, is_toy: bool) -> list[str]:
    if step in MEASURES:
        return [sys.executable, "-m", "bench.gpu_step", step, str(seconds), *["--toy"] * is_toy]
    pytest = [sys.executable, "-m", "pytest", "-q", "-m"]
    if step == "large":
        return [*pytest, "gpu and large"]
    pytest.append("gpu and not large")
    if step == "tests":
        return [*pytest, TOY_TESTS] if is_toy else [*pytest, "-n", "8"]
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--tool", step]
    return [*sanitizer, *pytest, TOY_TESTS if is_toy else "tests/backends"]


def attempt(
    arguments: list[str], seconds: float, log: Path, on_record: Callable[[dict], None]
) -> str:
    """Run one step to its end or its limit, and give the outcome."""
    if not shutil.which(arguments[0]):
        return f"skipped: {arguments[0]} is not installed"
    child = subprocess.Popen(
        arguments,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        process_group=0,
    )
    is_late = threading.Event()

    def end_step() -> None:
        try:
            child.wait(seconds)
        except subprocess.TimeoutExpired:
            is_late.set()
        kill_group()

    def kill_group() -> None:  # a worker left behind would hold the card, and the pipe
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)

    with child, log.open("w", encoding="utf-8") as kept:
        (watcher := threading.Thread(target=end_step)).start()
        try:
            for text in child.stdout:
                kept.write(text)
                if MARK in text and text.endswith("\n"):
                    on_record(json.loads(text.partition(MARK)[2]))
            watcher.join()
        finally:
            kill_group()
    if is_late.is_set():
        return "ran out of time"
    return f"exit status {child.returncode}" if child.returncode else PASSED


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.card", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"any of {list(SHARES)}; default: all")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for all steps together")
    parser.add_argument("--toy", action="store_true", help="tiny inputs, to try the command out")
    parser.add_argument("--output", type=Path, default=Path("bench/results"))
    options = parser.parse_args(arguments)
    deadline = time.monotonic() + options.seconds
    if unknown := set(options.steps) - SHARES.keys():
        parser.error(f"no such step: {', '.join(sorted(unknown))}")
    steps = options.steps or [step for step in SHARES if not (options.toy and step == "large")]
    results: dict = {"machine": machine("cuda"), "toy": options.toy, "steps": {}, "lines": []}
    (logs := options.output / "card_logs").mkdir(parents=True, exist_ok=True)
    records: dict[str, dict] = {}

    def keep(record: dict) -> None:
        records[record["work"]] = record  # a peer's time adds to an earlier line
        results["lines"] = list(records.values())
        _save(results, options.output)

    for index, step in enumerate(steps):
        started = time.monotonic()
        limit = max(0, deadline - started) * SHARES[step] / sum(map(SHARES.get, steps[index:]))
        results["steps"][step] = own = {"outcome": "unfinished", "limit": round(limit, 1)}
        own["outcome"] = attempt(
            command(step, limit, options.toy), limit, logs / f"{step}.log", keep
        )
        own["seconds"] = round(time.monotonic() - started, 1)
        print(f"{step}: {own['outcome']} ({own['seconds']} s)", flush=True)
        _save(results, options.output)
    return int(any(own["outcome"] != PASSED for own in results["steps"].values()))


def _save(results: dict, folder: Path) -> None:
    outcomes = [f"- {step}: {own['outcome']}" for step, own in results["steps"].items()]
    heading = "{card} Kernel digest: {kernels}.".format(**results["machine"])
    heading += " **Toy sizes: the times mean nothing.**" * results["toy"]
    page = "\n".join([heading, "", *outcomes, "", as_table(results["lines"])])
    for name, text in (("card.json", json.dumps(results, indent=1) + "\n"), ("card.md", page)):
        (draft := folder / f".{name}").write_text(text, encoding="utf-8")
        draft.replace(folder / name)


if __name__ == "__main__":
    sys.exit(main())
