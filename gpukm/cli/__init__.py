"""The command line: parse, call the library, print.

Commands import the library only when they run, which keeps `--help` quick.
"""

import sys
import warnings
from concurrent.futures import BrokenExecutor
from typing import Annotated

import typer

from gpukm.cli import choose_k, dedup, demo, fit, info, predict, quantize, report, sample, tune
from gpukm.cli.output import complain
from gpukm.errors import DeviceError, describe
from gpukm.version import __version__

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    fit.fit,
    predict.predict,
    choose_k.choose_k,
    report.report,
    dedup.dedup,
    sample.sample,
    quantize.quantize,
    info.info,
    tune.tune,
    demo.demo,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Exact, repeatable k-means for NVIDIA GPUs, with a NumPy backend."""
    if version or context.invoked_subcommand is None:
        print(f"gpukm {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A fault of the input or the machine is one line, not a traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            status = app(arguments, prog_name="gpukm", standalone_mode=False)
        except typer.TyperException as error:
            complain("error", error.format_message())
            status = 2
        except (OSError, ValueError, TypeError, MemoryError, DeviceError, BrokenExecutor) as error:
            complain("error", describe(error))
            status = 1
    sys.exit(status)
