"""Host time, launches, waits and bytes of GPU calls at full size, with no GPU."""

import gc
import math
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

from bench.dry_run import card, first_fit
from bench.dry_run.cases import CASES, FIRST_FIT, Call
from bench.measure import Line

COUNTS = "waits", "graphs", "uploads", "bytes_to_host", "bytes_to_device"


def measure(maker: Callable[[Any], Call], repeats: int = 3) -> dict[str, Any]:
    """The figures of a warm call. Its host time is the best of `repeats`."""
    meter, seconds = card.METER, []
    with card.inserted() as cupy:
        call = maker(cupy)
        for _ in range(1 + repeats):
            gc.collect()
            meter.reset()
            call()
            seconds.append(meter.host_seconds)
    return {
        "host_seconds": min(seconds[1:]),
        "launches": len(meter.launches),
        **{name: meter.counts[name] for name in COUNTS},
        "kernels": _by_kernel(meter.launches),
    }


def _by_kernel(launches: list[card.Launched]) -> list[dict[str, Any]]:
    """Each kind of launch once, with how often it is made."""
    return [
        launch._asdict() | {"blocks": math.prod(launch.grid), "times": times}
        for launch, times in Counter(launches).items()
    ]


def run(options: Any) -> Iterator[Line]:
    only = getattr(options, "only", "")
    if only in FIRST_FIT.name and find_spec("cupy_backends"):  # first, while the process is new
        first = first_fit.measure(FIRST_FIT.maker)
        note = f"{first.files} files, in {first.compiling_seconds:.1f} s of NVRTC's time"
        yield Line(FIRST_FIT.name, "", first.extra_seconds, math.nan, "s", note)
    for case in CASES:
        if only in case.name:
            found = measure(case.maker)
            note = (
                f"{found['launches']:,} launches, {found['waits']} waits, "
                f"{found['bytes_to_host'] / 1e6:.1f} MB to the host, "
                f"{found['bytes_to_device'] / 1e6:.1f} MB to the device"
            )
            milliseconds = 1e3 * found["host_seconds"]
            yield Line(f"host time: {case.name}", "", milliseconds, math.nan, "ms", note)
