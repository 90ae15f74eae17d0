"""The command line. Commands import their machinery when they run, so that help is instant."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from nearfit import __version__
from nearfit.cli import check, compare, demo, fit, predict, smooth
from nearfit.cli.options import note

app = typer.Typer(
    help="Nonlinear regression that fits near the point you ask about.",
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in smooth.smooth, fit.fit, predict.predict, check.check, compare.compare, demo.demo:
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"nearfit {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Bad usage or input costs one line and status 2."""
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.__stdout__.fileno())  # type: ignore[union-attr]
        return 141  # As if ended by SIGPIPE; status 1 would say that `check` flagged a row.
    except typer.TyperException as error:
        message = f"{error.format_message()} See --help."
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except MemoryError:
        message = "There is not enough memory. Use fewer rows or columns, or a larger machine."
    except ValueError as error:
        message = str(error)
    note(f"error: {message}")
    return 2


def main() -> None:
    """Run the `nearfit` program."""
    sys.exit(run())
