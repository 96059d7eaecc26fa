"""With a shape, prints one JSON object for a default fit. With none, runs the whole table."""

import argparse
import json
from functools import partial
from pathlib import Path

from bench.dry_run import measure, run
from bench.dry_run.cases import default_fit
from bench.results_file import as_record, as_row, save


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.dry_run", description=__doc__)
    for name in ("--rows", "--columns", "--clusters"):
        parser.add_argument(name, type=int)
    parser.add_argument("--only", default="", help="print the lines with this text, and save none")
    parser.add_argument("--output", type=Path, default=Path("bench/results"))
    options = parser.parse_args(arguments)
    shape = options.rows, options.columns, options.clusters
    if shape != (None, None, None):
        if None in shape or min(shape) < 1 or options.rows < options.clusters:
            parser.error("give positive --rows, --columns and --clusters, with a row a cluster")
        print(json.dumps(measure(partial(default_fit, *shape))))
        return
    records = []
    for line in run(options):
        records.append(as_record(line))
        print(as_row(records[-1]), flush=True)
    if not options.only:
        options.output.mkdir(parents=True, exist_ok=True)
        save("dry_run", records, options.output)


if __name__ == "__main__":
    main()
