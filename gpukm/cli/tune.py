"""gpukm tune"""

from typing import TYPE_CHECKING, Annotated

import typer

from gpukm.errors import DeviceError

if TYPE_CHECKING:
    from gpukm.backends.cuda.trials import Result
    from gpukm.backends.cuda.tuning import Tuning


def tune(
    device: Annotated[str, typer.Option(help="cuda or cuda:N.")] = "cuda",
    seconds: Annotated[float, typer.Option(min=1, help="Stop after this long.")] = 180,
    reset: Annotated[
        bool, typer.Option("--reset", help="Forget every card's timings and verdicts.")
    ] = False,
) -> None:
    """Check and time every filter kernel on a GPU, and use the fastest from now on.

    Results stay the same, byte for byte.
    """
    from gpukm.backends.cuda import records
    from gpukm.backends.cuda.tuning import Tuning
    from gpukm.backends.select import gpu_index

    if reset:
        print(f"Removed {records.forget_all()} record(s) from {records.folder()}")
        return
    tuning = Tuning(gpu_index(device))
    try:
        tuning.run(seconds, lambda result: _print_result(tuning, result))
    except DeviceError as error:
        raise DeviceError(f"cannot tune: {error}") from None
    _print_winners(tuning)
    if not tuning.is_complete:
        print("The time ran out before every kernel was tried; --seconds allows more.")
    print(f"Saved in {tuning.save()}; `gpukm tune --reset` undoes this.")


def _print_result(tuning: "Tuning", result: "Result") -> None:
    (columns, tiles), rate = result.candidate, result.tflops
    if len(tuning.results) == 1:
        print(f"{tuning.card.identity.card} (sm_{tuning.card.limits.capability})")
        print(f"{'columns':>7}  {'kernel':<56}{'TFLOP/s':>8}  of ceiling")
    name = tiles.name if columns else f"{tiles.name.partition(',')[0]}, products alone"
    if not rate:
        figures = f"FAILED: {result.outcome}"
    elif columns and (ceiling := tuning.ceiling(tiles.int8)):
        figures = f"{rate:8.1f}  {rate / ceiling:10.0%}"
    else:
        figures = f"{rate:8.1f}"
    print(f"{columns or '':>7}  {name:<56}{figures}", flush=True)


def _print_winners(tuning: "Tuning") -> None:
    from gpukm.backends.cuda import plan, tuned

    timings, limits = tuning.timings, tuning.card.limits
    for d in sorted({timing.columns for timing in timings}):
        default = plan.tensor_plan(d, limits)
        assert default
        if default.name in tuning.failures:
            print(f"At {d} columns: direct differences, since the default kernel failed")
            continue
        half, int8, _ = tuned.choose_filters(timings, default, d, tuning.sizes.clusters, limits)
        print(f"At {d} columns: {half.name}" + (f"; first {int8.name}" if int8 else ""))
