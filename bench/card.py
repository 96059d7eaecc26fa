"""Everything that needs a card, in one command: the GPU tests, the sanitizer, the sweep of tile
plans, and the benchmarks. It writes card.json and card.md after each step.

Each step is a process of its own, since a fault in one kernel spoils a whole CUDA context.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.gpu import PEERS
from bench.results_file import as_table, machine

TESTS = [sys.executable, "-m", "pytest", "-q", "-m"]
SANITIZED = ["tests/backends"]


def steps(folder: Path, seconds: float) -> dict[str, list[str]]:
    def bench(name: str, *arguments: str) -> list[str]:
        output = ["--output", str(folder / name), "--seconds", str(0.8 * seconds)]
        return [sys.executable, "-m", "bench", *arguments, *output]

    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--tool"]
    return {
        "tests": [*TESTS, "gpu and not large", "-n", "8"],
        "large": [*TESTS, "gpu and large"],
        **{
            tool: [*sanitizer, tool, *TESTS, "gpu", *SANITIZED]
            for tool in ("memcheck", "racecheck")
        },
        **{peer: bench(peer, "gpu", "--peer", peer) for peer in PEERS},
        **{name: bench(name, name) for name in ("plans", "gpu_others")},
    }


def attempt(command: list[str], seconds: float) -> dict[str, object]:
    if not shutil.which(command[0]):
        return {"outcome": f"{command[0]} is not installed", "seconds": 0, "output": ""}
    started = time.perf_counter()
    try:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=seconds
        )
        outcome, output = (
            f"exit status {done.returncode}" if done.returncode else "passed",
            done.stdout,
        )
    except subprocess.TimeoutExpired as expired:
        outcome, output = "ran out of time", expired.stdout or b""
    tail = output.decode(errors="replace")[-3000:]
    return {"outcome": outcome, "seconds": round(time.perf_counter() - started), "output": tail}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.card", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"any of {list(steps(Path(), 0))}; default: all")
    parser.add_argument("--seconds", type=float, default=150, help="the most for each step")
    parser.add_argument("--output", type=Path, default=Path("bench/results"))
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as name:
        commands = steps(Path(name), options.seconds)
        if unknown := set(options.steps) - commands.keys():
            parser.error(f"no such step: {', '.join(sorted(unknown))}")
        results: dict = {"machine": machine("cuda"), "steps": {}, "lines": []}
        options.output.mkdir(parents=True, exist_ok=True)
        for step in options.steps or commands:
            results["steps"][step] = outcome = attempt(commands[step], options.seconds)
            print(f"{step}: {outcome['outcome']}", flush=True)
            for written in Path(name, step).glob("*.json"):  # whatever it got through
                results["lines"] += json.loads(written.read_text(encoding="utf-8"))["lines"]
            _save(results, options.output)
    return any(own["outcome"] != "passed" for own in results["steps"].values())


def _save(results: dict, folder: Path) -> None:
    (folder / "card.json").write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    outcomes = [f"- {step}: {own['outcome']}" for step, own in results["steps"].items()]
    heading = "{card} Kernel digest: {kernels}.".format(**results["machine"])
    page = "\n".join([heading, "", *outcomes, "", as_table(results["lines"])])
    (folder / "card.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    sys.exit(main())
