"""Progress bars on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

Report = Callable[[float], None]


def silent(share: float) -> None:
    """Ignore a progress report."""


def part_of(report: Report, start: float, size: float) -> Report:
    """Return the report for one stretch of the work."""
    return silent if report is silent else lambda share: report(start + size * share)


def is_watched() -> bool:
    """Say whether someone sees standard error as it comes: on a terminal, or in a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def in_steps(report: Report, count: int) -> list[Report]:
    """Return a report for each of so many equal jobs, which may run in any order."""
    shares = [0.0] * count

    def update(job: int, share: float) -> None:
        shares[job] = share
        report(sum(shares) / count)

    return [silent if report is silent else partial(update, job) for job in range(count)]


@contextmanager
def progress(label: str, verbose: bool | int, patience: float = 0.0) -> Iterator[Report]:
    """Yield a function that takes the share of the work that is done.

    A terminal shows a bar that vanishes at the end; a log gets a line for each fifth, once the
    work has taken so many seconds of `patience`.
    """
    if not verbose:
        yield silent
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=1)
            yield lambda share: bar.update(task, completed=share)
    else:
        shown = -1
        due = time.monotonic() + patience

        def log(share: float) -> None:
            nonlocal shown
            if int(5 * share) > shown and time.monotonic() >= due:
                shown = int(5 * share)
                print(f"{label}: {share:.0%}", file=sys.stderr)

        yield log
        log(1)


@contextmanager
def counter(label: str, verbose: bool) -> Iterator[Callable[[int], object]]:
    """Yield a function that adds to a running count, for work whose size is not known."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn

    columns = SpinnerColumn(), "{task.completed:,.0f} " + label
    console = Console(stderr=True)
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=verbose,
        disable=not verbose,
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda count: bar.advance(task, count)
