"""Reading speed against pyarrow alone, and each command's peak memory under --memory-limit.

It writes up to 1.4 GB at a time to the temporary folder.
"""

import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from bench.measure import Line

FILE_BYTES = 10**9
LIMIT_MB = 300
MEMORY_CASES = [
    ("long.npy", "20M x 2", "--outlier-factor 2"),
    ("wide.npy", "500,000 x 384", "--scale robust"),
    ("t.csv", "100 MB of CSV", "--scale robust --missing median"),
    ("t.parquet", "300 MB of Parquet vectors", "--metric cosine"),
]
TIMED = """
import sys, time, pandas, pyarrow.compute, pyarrow.csv, pyarrow.dataset, pyarrow.parquet
from gpukm import open_dataset
path, started = sys.argv[1], time.perf_counter()
rows = {}
print(time.perf_counter() - started, len(rows))
"""
# The peak of the process itself. What the system gives a parent includes the parent's own size.
MEASURED = """
import atexit, re, sys
from gpukm.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main(sys.argv[1:])
"""


def numbers(rows: int, columns: int) -> pa.Table:
    values = np.random.default_rng(0).normal(size=(columns, rows)).round(6)
    return pa.table({f"x{index}": own for index, own in enumerate(values)})


def customers(rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    words = np.array(["Oslo", "Rome, Lazio", "São Paulo", "Bern"])
    table = numbers(rows, 8).append_column("city", [words[rng.integers(4, size=rows)]])
    table = table.append_column("orders", [rng.poisson(20, rows)])
    return table.add_column(0, "id", [np.char.mod("c%07d", np.arange(rows))])


def embeddings(rows: int) -> pa.Table:
    values = np.random.default_rng(0).standard_normal(rows * 384, np.float32)
    offsets = np.arange(0, len(values) + 1, 384, dtype=np.int32)
    return pa.table({"id": np.arange(rows), "vector": pa.ListArray.from_arrays(offsets, values)})


def write_repeated(path: Path, table: pa.Table, size: int) -> None:
    """As many copies of the table's rows as make `size` bytes."""
    if path.suffix == ".parquet":
        with pq.ParquetWriter(path, table.schema) as writer:
            while path.stat().st_size < size:
                writer.write_table(table)
        return
    pyarrow.csv.write_csv(table, path)
    rows = path.read_bytes().split(b"\n", 1)[1]
    with path.open("ab") as file:
        file.writelines([rows] * (size // len(rows)))


def read_once(call: str, path: Path) -> tuple[float, int]:
    """The seconds and the rows. A new process has no memory left over from an earlier read."""
    printed = subprocess.check_output([sys.executable, "-c", TIMED.format(call), path]).split()
    return float(printed[0]), int(printed[1])


def reading(folder: Path, size: int = FILE_BYTES) -> Iterator[Line]:
    for what, name, table in [
        ("20 columns of numbers", "t.csv", numbers(100_000, 20)),
        ("384 columns of numbers", "t.csv", numbers(5000, 384)),
        ("IDs, quoted text and numbers", "t.csv", customers(100_000)),
        ("vectors of 384", "t.parquet", embeddings(32_768)),
        ("20 columns of numbers", "t.parquet", numbers(500_000, 20)),
    ]:
        write_repeated(path := folder / name, table, size)
        read = "parquet.read_table" if path.suffix == ".parquet" else "csv.read_csv"
        calls = f"pyarrow.{read}(path)", "open_dataset(path).load()"
        runs = [[read_once(call, path) for call in calls] for _ in range(2)]
        theirs, ours = map(min, zip(*runs, strict=True))
        assert ours[1] == theirs[1]
        work = f"reading {path.stat().st_size / 1e9:.1f} GB of {path.suffix[1:]}: {what}"
        yield Line(work, f"pyarrow.{read}", ours[0], theirs[0])
        path.unlink()


def peak_megabytes(folder: Path, command: str) -> float:
    arguments = [*command.split(), "--memory-limit", f"{LIMIT_MB}MB", "--quiet"]
    done = subprocess.run(
        [sys.executable, "-c", MEASURED, *arguments], cwd=folder, stdout=subprocess.PIPE, check=True
    )
    return int(done.stdout.split()[-1]) * 1024 / 1e6


def memory(folder: Path, cases: list[tuple[str, str, str]] = MEMORY_CASES) -> Iterator[Line]:
    rng = np.random.default_rng(0)
    np.save(folder / "long.npy", rng.standard_normal((20_000_000, 2), np.float32))
    np.save(folder / "wide.npy", rng.standard_normal((500_000, 384), np.float32))
    write_repeated(folder / "t.csv", customers(100_000), 10**8)
    write_repeated(folder / "t.parquet", embeddings(32_768), 3 * 10**8)
    for name, what, options in cases:
        for command in (
            f"fit {name} -k 16 {options} -o fit",
            f"predict fit/model.npz {name} -o new",
            f"report fit/model.npz {name} -o report.html",
            f"choose-k {name} --k 2:3",
        ):
            verb = command.split()[0]
            work = f"memory: {verb} on {what}" + f", {options}" * (verb == "fit")
            yield Line(work, "--memory-limit", peak_megabytes(folder, command), LIMIT_MB, "MB")


def run(options: Namespace) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        yield from reading(Path(folder))
        yield from memory(Path(folder))
