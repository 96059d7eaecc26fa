"""The command line: parse, call the library, print.

Commands import the library only when they run, which keeps `--help` quick.
"""

import sys
import warnings
from typing import Annotated, Any

import typer

from gpukm import __version__
from gpukm.cli import demo, fit, info
from gpukm.errors import DeviceError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (fit.fit, info.info, demo.demo):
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


def _say(kind: str, message: object, *_: Any) -> None:
    print(f"gpukm: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A fault of the input or the machine is one line, not a traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            status = app(arguments, prog_name="gpukm", standalone_mode=False)
        except typer.TyperException as error:
            _say("error", error.format_message())
            status = 2
        except OSError as error:
            _say("error", f"{error.filename}: {error.strerror}" if error.filename else error)
            status = 1
        except (ValueError, TypeError, MemoryError, DeviceError) as error:
            _say("error", error)
            status = 1
    sys.exit(status)
