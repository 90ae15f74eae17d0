"""What `fit`, `compare` and `check` share: notes and printed scores."""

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
    from nearfit.report.scores import aligned, score_table

    print(*aligned(score_table(scores, level)), sep="\n")


def print_json(summary: dict[str, Any]) -> None:
    """Print a summary as JSON."""
    print(json.dumps(summary, indent=2, allow_nan=False, default=asdict))
