"""One measuring step of `bench.card`, which reads the lines that this prints."""

import argparse
import json

from bench import gpu, gpu_others, plans
from bench.gpu_card import Card
from bench.results_file import as_record

MARK = "line of results: "
MEASURES = {
    "default": gpu.default,
    "lloyd": gpu.lloyd,
    "batched": gpu.batched,
    "bandwidth": gpu_others.bandwidth,
    "streamed": gpu_others.streamed,
    "image": gpu_others.image,
    "duplicates": gpu_others.duplicates,
    "plans": plans.run,
    "others": gpu_others.others,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu_step", description=__doc__)
    parser.add_argument("step", choices=MEASURES)
    parser.add_argument("seconds", type=float, help="when the caller will end this process")
    parser.add_argument("--toy", action="store_true")
    options = parser.parse_args()
    for line in MEASURES[options.step](Card(options.seconds, options.toy)):
        print(MARK + json.dumps(as_record(line)), flush=True)


if __name__ == "__main__":
    main()
