"""Rewrite the README's speed table from bench/results: `python -m bench.readme`."""

from pathlib import Path
from typing import Any

from bench.results_file import amount, load, ratio

RESULTS = Path(__file__).parent / "results"
README = RESULTS.parent.parent / "README.md"
HEADER = "| Work | gpukm | Against | Ratio | Result |"

# The set, the start of its line's work, the peer, and what the README calls the work.
HEADLINES = [
    ("same_result", "speech", "scikit-learn", "{work}"),
    ("default_fit", "speech, 57,026 x 384, k = 1,024", "e-means", "the same"),
    ("default_fit", "resnet, 32,151 x 1,024, k = 256", "e-means", "{work}"),
    ("default_fit", "speech, 57,026 x 384, k = 4,096", "e-means", "{work}"),
    ("codebooks", "speech, 48 codebooks of 50,000", "faiss ProductQuantizer", "{work}"),
    ("judging", "silhouette", "scikit-learn", "the exact {work}"),
    ("color", "a folder of", "pngquant", "{work}, undithered"),
]


def only_line(name: str, work: str, against: str) -> dict[str, Any]:
    found = [
        line
        for line in load(name, RESULTS)
        if line["work"].startswith(work) and line["against"] == against
    ]
    if len(found) != 1:
        raise ValueError(f"{name}.json has {len(found)} lines of {work!r} against {against}")
    return found[0]


def outcome(line: dict[str, Any]) -> str:
    """The first clause of the note that compares the two results."""
    clauses = line["note"].split("; ")
    if line["against"] == "e-means":
        unreached = any(clause.startswith("still") for clause in clauses)
        return "e-means had not reached gpukm's inertia" if unreached else "equal inertia"
    return next(clause for clause in clauses if "%" in clause or "differ" in clause)


def table() -> str:
    rows = [HEADER, "|---|--:|---|--:|---|"]
    for name, work, against, title in HEADLINES:
        line = only_line(name, work, against)
        cells = [
            title.format(work=line["work"]),
            amount(line["ours"], line["unit"]),
            f"{against}, {amount(line['theirs'], line['unit'])}",
            ratio(line["ours"], line["theirs"]),
            outcome(line),
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def page() -> str:
    before, rest = README.read_text(encoding="utf-8").split(HEADER)
    return before + table() + rest[rest.index("\n\n") :]


if __name__ == "__main__":
    README.write_text(page(), encoding="utf-8")
