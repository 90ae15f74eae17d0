"""What `fit`, `compare` and `check` share: notes that are kept, and scores that are printed."""

import json
from typing import TYPE_CHECKING, Any

from nearfit.cli.options import note

if TYPE_CHECKING:
    from nearfit.workbench.dataset import Dataset
    from nearfit.workbench.holdout import Assessment


class Notes(list[str]):
    """Prints each message once, and keeps it for the report and the JSON summary."""

    def __call__(self, message: str) -> None:
        if message not in self:
            self.append(message)
            note(message)


def training_sentence(model: str, target: str, predictors: list[str], rows: str) -> str:
    """Say what was fitted."""
    from nearfit.io.table import listing

    return f"{model} predicts {target!r} from {listing(predictors)}, trained on {rows}."


def held_out_sentence(data: "Dataset", found: "Assessment") -> str:
    """Say what the scores were measured on."""
    from nearfit.io.table import counted

    if not found.answered.any():
        return "There are too few distinct rows to hold any out."
    rows = counted(int(found.answered.sum()), "row")
    text = f"Errors are on {rows} held out at random, a fifth at a time."
    if any(predictor.kind == "date" for predictor in data.predictors):
        text += " They measure filling in between dates, not forecasting."
    return text


def print_scores(scores: list[dict[str, Any]], level: float) -> None:
    """Print the scores in aligned columns."""
    from nearfit.report.scores import score_table

    rows = score_table(scores, level)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


def print_json(summary: dict[str, Any]) -> None:
    """Print a summary as JSON."""
    print(json.dumps(summary, indent=2, allow_nan=False))
