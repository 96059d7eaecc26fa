"""Rewrite the README's speed table from bench/results: `python -m bench.readme`."""

from pathlib import Path
from typing import Any

from bench.results_file import amount, load, ratio

RESULTS = Path(__file__).parent / "results"
README = RESULTS.parent.parent / "README.md"
HEADER = "| Work | gpukm | Against | Ratio | Result |"

# The set, the start of its line's work, and the peer.
HEADLINES = [
    ("same_result", "resnet", "scikit-learn"),
    ("default_fit", "resnet, 32,089 x 1,024, k = 1,024", "e-means"),
    ("default_fit", "descriptors, 128,401 x 96, k = 1,024", "e-means"),
    ("codebooks", "descriptors, 24 codebooks", "faiss ProductQuantizer"),
    ("color", "a folder of 1,000 images, 256 colours, undithered", "pngquant"),
    ("color", "a folder of 1,000 images, 256 colours, dithered", "pngquant"),
    ("curation", "near-duplicates: sentences, 60,000 x 384, at 0.95", "faiss IVF range search"),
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
    clause = next(clause for clause in clauses if "%" in clause)
    return f"faiss, with {clause}" if "pairs" in clause else clause


def table() -> str:
    rows = [HEADER, "|---|--:|---|--:|---|"]
    for name, work, against in HEADLINES:
        line = only_line(name, work, against)
        cells = [
            line["work"],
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
