"""The command line. Commands import their machinery when they run, so that help is instant."""

import errno
import gc
import io
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from nearfit import __version__
from nearfit.cli import check, compare, decompose, demo, fit, predict, smooth, update
from nearfit.cli.options import note

app = typer.Typer(
    help="Nonlinear regression that fits near the point you ask about.",
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in (
    smooth.smooth,
    decompose.decompose,
    fit.fit,
    predict.predict,
    check.check,
    update.update,
    compare.compare,
    demo.demo,
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    trace: Annotated[
        bool, typer.Option("--traceback", help="Show where an unexpected error arose.")
    ] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"nearfit {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for bad usage or input, 3 for the unexpected."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            status = int(app(arguments, prog_name="nearfit", standalone_mode=False) or 0)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except (SystemExit, BrokenPipeError) as stop:  # Typer turns the second into the first.
        if isinstance(stop, SystemExit) and not isinstance(stop.__context__, BrokenPipeError):
            raise
        return _pipe_closed()
    except typer.TyperException as error:
        message = f"{error.format_message()} See --help."
    except OSError as error:
        if os.name == "nt" and error.errno == errno.EINVAL and not error.filename:
            return _pipe_closed()  # That is how Windows reports it.
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except MemoryError:
        message = "There is not enough memory. Use fewer rows or columns, or a larger machine."
    except ValueError as error:
        message = str(error)
    except Exception as error:
        if "--traceback" in arguments:
            traceback.print_exc()
        note(
            f"unexpected error: {type(error).__name__}: {error} (nearfit --traceback ... says more)"
        )
        return 3
    note(f"error: {message}")
    return 2


def _pipe_closed() -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.__stdout__.fileno())  # type: ignore[union-attr]
    return 141  # As if ended by SIGPIPE; status 1 would say that `check` flagged a row.


def main() -> None:
    """Run the `nearfit` program."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that partial files are removed.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many lasting objects, which the collector would walk again and again.
    gc.set_threshold(200_000)
    status = run()
    gc.freeze()
    sys.exit(status)
