"""Near-duplicates and balanced samples on the CPU. It writes 4 GB to the temporary folder."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil

import gpukm
from bench import data
from bench.measure import Line, timed

BLOCK = 2048
LARGE_ROWS = 2_000_000
SHARD_ROWS = 100_000
LARGE_THRESHOLD = 0.98
LEVELS = 2000, 400, 100
SAMPLE_ROWS = 3000


def greedy(X: np.ndarray, pairs: np.ndarray, threshold: float) -> tuple[np.ndarray, int]:
    """The rows to keep, from candidate pairs (earlier, later); and how many pairs truly match."""
    first, second = X[pairs.T].astype(np.float64)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    pairs = np.unique(pairs[(first * second).sum(axis=1) >= threshold * lengths], axis=0)
    keep = np.ones(len(X), bool)
    for earlier, later in pairs.tolist():
        keep[later] &= not keep[earlier]
    return keep, len(pairs)


def unit(X: np.ndarray) -> np.ndarray:
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def brute_force(X: np.ndarray, threshold: float) -> tuple[np.ndarray, int]:
    """The upper triangle in float32 blocks, then float64 for the pairs that come close."""
    rows, pairs = unit(X), []
    for start in range(0, len(X), BLOCK):
        for other in range(start, len(X), BLOCK):
            near = rows[start : start + BLOCK] @ rows[other : other + BLOCK].T >= threshold - 1e-4
            first, second = np.divmod(np.flatnonzero(near), near.shape[1])
            pairs.append(np.column_stack([first + start, second + other]))
    found = np.concatenate(pairs)
    return greedy(X, found[found[:, 0] < found[:, 1]], threshold)


def faiss_ivf(X: np.ndarray, threshold: float, lists: int, probes: int) -> tuple[np.ndarray, int]:
    import faiss

    rows = unit(X)
    index = faiss.index_factory(X.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(rows)
    index.add(rows)
    index.nprobe = probes
    limits, _, found = index.range_search(rows, threshold - 1e-4)
    pairs = np.sort(np.column_stack([np.arange(len(X)).repeat(np.diff(limits.astype(int))), found]))
    return greedy(X, pairs[pairs[:, 0] < pairs[:, 1]], threshold)


def fastest_faiss(X: np.ndarray, threshold: float, pairs: int) -> tuple[float, str]:
    """The quickest of three sizes of index, each with the fewest probes that find 99% of pairs."""
    results = []
    for lists in (128, 256, 512):
        for probes in range(1, lists):
            (_, found), seconds = timed(lambda a=lists, b=probes: faiss_ivf(X, threshold, a, b), 1)
            if found >= 0.99 * pairs:
                note = f"{lists} lists, {probes} probed, finds {found / pairs:.1%} of the pairs"
                results.append((seconds, note))
                break
    return min(results)


def semhash(X: np.ndarray, threshold: float) -> np.ndarray:
    from semhash import SemHash

    index = SemHash.from_embeddings(X, [str(row) for row in range(len(X))], model=None)
    return np.isin(np.arange(len(X)), list(map(int, index.self_deduplicate(threshold).selected)))


def against_peers(name: str, X: np.ndarray, threshold: float, peers: bool) -> Iterator[Line]:
    work = f"near-duplicates: {name}, {len(X):,} x {X.shape[1]}, at {threshold}"
    found, ours = timed(lambda: gpukm.find_duplicates(X, threshold))
    (keep, pairs), theirs = timed(lambda: brute_force(X, threshold))
    np.testing.assert_array_equal(found.keep, keep)
    note = f"the same {np.count_nonzero(~keep):,} rows removed"
    yield Line(work, "a blocked brute-force product", ours, theirs, note=note)
    if peers and find_spec("faiss"):
        theirs, note = fastest_faiss(X, threshold, pairs)
        yield Line(work, "faiss IVF range search", ours, theirs, note=note)
    if peers and find_spec("semhash"):
        kept, theirs = timed(lambda: semhash(X, threshold))
        note = f"semhash differs on {np.count_nonzero(kept != keep):,} rows"
        yield Line(work, "semhash", ours, theirs, note=note)


def crowds(base: np.ndarray) -> Iterator[Line]:
    rng = np.random.default_rng(0)
    X = np.tile(base[0], (10**6, 1))
    for kind in ("copies of one row", "noisy copies of one row"):
        (found, whole), (_, tenth) = (
            timed(lambda rows=rows: gpukm.find_duplicates(rows), 1) for rows in (X, X[: 10**5])
        )
        note = f"{found.keep.sum():,} kept"
        yield Line(f"a million {kind}", "10 x a tenth of the rows", whole, 10 * tenth, note=note)
        for part in np.split(X, 10):
            part += rng.standard_normal(part.shape, np.float32) * (0.15 / math.sqrt(X.shape[1]))


def write_shards(folder: Path, base: np.ndarray) -> list[Path]:
    """Blends of two real embeddings. One row in twenty is a noisy copy of another."""
    rng, paths = np.random.default_rng(0), []
    for number in range(LARGE_ROWS // SHARD_ROWS):
        rows = sum(w * base[rng.integers(len(base), size=SHARD_ROWS)] for w in (1, 0.6))
        copies = rng.integers(SHARD_ROWS, size=(2, SHARD_ROWS // 20))
        rows[copies[0]] = rows[copies[1]] + 0.2 * base[copies[0] % len(base)]
        paths.append(folder / f"part_{number}.npy")
        np.save(paths[-1], unit(rows))
    return paths


def dedup_command(paths: list[Path], limit: str) -> tuple[dict, float, float]:
    """The command's summary, its CPU seconds over all cores, and its peak resident memory in MB."""
    output, started = paths[0].parents[1] / "out", sum(os.times()[2:4])
    options = ["-o", output, "--memory-limit", limit, "--device", "cpu", "--quiet"]
    options += ["--threshold", LARGE_THRESHOLD]
    command = [sys.executable, "-m", "gpukm", "dedup", *map(str, [*paths, *options])]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0, command
    seconds = sum(os.times()[2:4]) - started
    return json.loads((output / "summary.json").read_text()), seconds, peak / 1e6


def larger_than_memory(base: np.ndarray) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "shards").mkdir()
        paths = write_shards(Path(folder, "shards"), base)
        _, tenth, _ = dedup_command(paths[: len(paths) // 10], "1GB")
        summary, seconds, peak = dedup_command(paths, "1GB")
    work = f"gpukm dedup: {LARGE_ROWS:,} x {base.shape[1]} float32, at {LARGE_THRESHOLD}"
    yield Line(f"memory: {work}", "the 1 GB limit", peak, 1000, "MB")
    note = f"{seconds / tenth:.0f} times a tenth's {tenth:.1f} s; {summary['removed']:,} removed"
    yield Line(
        f"CPU time: {work}",
        "100 x a tenth, as all pairs would grow",
        seconds,
        100 * tenth,
        note=note,
    )


def labelled_sets(folder: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng, shares = np.random.default_rng(1), np.arange(1, 101) ** -1.5
    topics = rng.choice(100, 100_000, p=shares / shares.sum())
    X = rng.normal(size=(100, 64))[topics] + rng.normal(size=(len(topics), 64))
    yield "generated topics", (X / np.sqrt(np.arange(4, 68))).astype(np.float32), topics
    if folder:
        names = (folder / "names.txt").read_text(encoding="utf-8").split("\n")
        words = np.array([name.split()[0] for name in names])
        _, classes, sizes = np.unique(words, return_inverse=True, return_counts=True)
        is_used = sizes[classes] >= 50
        codes = np.unique(words[is_used], return_inverse=True)[1]
        yield "Unicode names by first word", np.load(folder / "names.npy")[is_used], codes


def effective_classes(labels: np.ndarray) -> float:
    """How many classes of equal size would have the same entropy."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return math.exp(-shares @ np.log(shares))


def flatness(name: str, X: np.ndarray, labels: np.ndarray) -> Iterator[Line]:
    def classes(levels: tuple[int, ...]) -> float:
        model = gpukm.HierarchicalKMeans(levels, random_state=0).fit(X)
        return effective_classes(labels[model.sample(SAMPLE_ROWS)])

    total, ours = labels.max() + 1, classes(LEVELS)
    rng = np.random.default_rng(0)
    others = {
        "a random sample": effective_classes(rng.choice(labels, SAMPLE_ROWS, replace=False)),
        f"flat k-means, k = {LEVELS[0]:,}": classes(LEVELS[:1]),
        f"flat k-means, k = {LEVELS[-1]}": classes(LEVELS[-1:]),
    }
    work = f"imbalance of {SAMPLE_ROWS:,} rows: {name}, {len(X):,} x {X.shape[1]}, {total} classes"
    for against, theirs in others.items():
        note = f"{ours:.1f} effective classes against {theirs:.1f}"
        yield Line(work, against, total / ours, total / theirs, "x", note)


def run(options: Namespace) -> Iterator[Line]:
    folder = options.embeddings
    base = np.load(folder / "sentences.npy") if folder else data.like_embeddings(60_000, 384)
    for threshold in (0.9, 0.95):
        yield from against_peers("sentences" if folder else "generated", base, threshold, True)
    for name in ("names", "gpt2") if folder else ():
        yield from against_peers(name, np.load(folder / f"{name}.npy"), 0.95, False)
    yield from crowds(base)
    yield from larger_than_memory(base)
    for labelled in labelled_sets(folder):
        yield from flatness(*labelled)
