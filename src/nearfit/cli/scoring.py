"""What `fit`, `compare` and `check` share: notes that are kept, and scores that are printed."""

import json
from dataclasses import asdict
from typing import Any

from nearfit.cli.options import as_flags, note


class Notes(list[str]):
    """Prints each message once, and keeps it for the report and the JSON summary."""

    def __call__(self, *messages: str) -> None:
        for message in map(as_flags, messages):
            if message not in self:
                self.append(message)
                note(message)


def print_scores(scores: list[Any], level: float) -> None:
    """Print the scores in aligned columns."""
    from nearfit.report.scores import score_table

    rows = score_table(scores, level)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


def print_json(summary: dict[str, Any]) -> None:
    """Print a summary as JSON."""
    print(json.dumps(summary, indent=2, allow_nan=False, default=asdict))
