"""A command's output files: checked before the work, and in place only once all are written."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from nearfit._runtime.atomic import replacing
from nearfit.io.writer import Write, open_writer, table_format


class Outputs:
    """The temporary files that stand for the outputs while a command runs."""

    def __init__(self, names: dict[str, str], paths: dict[str, Path]) -> None:
        self.names = names
        self.paths = paths

    @property
    def may_show_progress(self) -> bool:
        """Whether standard error is a terminal that the table does not also go to."""
        return sys.stderr.isatty() and ("table" in self.names or not sys.stdout.isatty())

    def table(self) -> AbstractContextManager[Write]:
        """Open the output table: the file of -o, or standard output."""
        return open_writer(self.paths.get("table"), table_format(self.names.get("table", "-")))

    def draw(self, make: Callable[[], Any]) -> None:
        """Make and save the figure, if --plot was given."""
        if "plot" in self.paths:
            from nearfit.report.style import save_figure, styled

            with styled():
                save_figure(make(), self.paths["plot"], Path(self.names["plot"]).suffix)

    def publish(self, make: Callable[[], str]) -> None:
        """Make and save the page, if --report was given."""
        if "report" in self.paths:
            self.paths["report"].write_text(make(), encoding="utf-8")


def _is_same(output: str, other: str) -> bool:
    if other == "-":
        try:
            return os.path.samestat(os.stat(output), os.fstat(sys.stdin.fileno()))
        except (OSError, ValueError):
            return False
    if os.path.exists(output) and os.path.exists(other):
        return os.path.samefile(output, other)
    return os.path.realpath(output) == os.path.realpath(other)


def _is_part_of(output: str, source: str) -> bool:
    # Whatever lies in a Parquet folder, or is linked from it, is read as one of its parts.
    if not os.path.isdir(source):
        return False
    inside = Path(os.path.realpath(output)).is_relative_to(os.path.realpath(source))
    return inside or any(_is_same(output, str(part)) for part in Path(source).rglob("*"))


@contextmanager
def outputs(inputs: list[str], **wanted: str | None) -> Iterator[Outputs]:
    """Reserve the files named `table`, `plot`, `report` and `model`."""
    names = {role: name for role, name in wanted.items() if name is not None}
    if names.get("table") == "-":
        del names["table"]
    table_format(names.get("table", "-"))
    if names.get("model", "").lower().endswith(("-", ".csv", ".tsv", ".xlsx", ".parquet")):
        raise ValueError("-o names the model file, not a table. Try -o model.nearfit.")
    for role, suffixes in {"plot": (".png", ".svg", ".pdf"), "report": (".html", ".htm")}.items():
        if role in names and Path(names[role]).suffix.lower() not in suffixes:
            raise ValueError(f"End the name given to --{role} in {' or '.join(suffixes)}.")
    for i, name in enumerate(names.values()):
        if os.path.isfile(name) and any(_is_same(name, source) for source in inputs):
            raise ValueError(f"{name!r} is an input, and would be lost. Choose another name.")
        if any(_is_part_of(name, source) for source in inputs):
            raise ValueError(f"{name!r} is part of an input folder. Write it somewhere else.")
        if any(_is_same(name, other) for other in list(names.values())[:i]):
            raise ValueError(f"Two outputs are both named {name!r}. Give each its own name.")
    with ExitStack() as stack:
        yield Outputs(names, {r: stack.enter_context(replacing(n)) for r, n in names.items()})
