"""What `fit` measured, as a model keeps it for its reports."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Floats, Ints
from nearfit.table.dataset import Dataset
from nearfit.table.frame import Frame
from nearfit.validation.scores import Assessment, Score


@dataclass(frozen=True)
class Evidence(State):
    """Some training rows, and the held-out answers for them."""

    inputs: Frame
    parts: Frame | None  # The column `by`.
    rows: Annotated[Ints, "rows"]
    times: Annotated[Floats, "rows"] | None
    answers: Assessment
    corrections: Annotated[Floats, "rows"] | None = None  # In a record, from every earlier reading.

    @classmethod
    def of(
        cls, data: Dataset, answers: Assessment, corrections: Floats | None = None
    ) -> "Evidence":
        parts = data.parts and Frame.of(None, [data.parts])
        return cls(data.inputs, parts, data.rows, data.times, answers, corrections)

    def dataset(self, target: str) -> Dataset:
        parts = None if self.parts is None else self.parts.column(0)
        y = self.answers.y
        return Dataset(
            target, y, self.inputs, np.ones(y.size), self.rows, parts=parts, times=self.times
        )


@dataclass(frozen=True)
class Validation(State):
    """What `fit` measured."""

    trained_rows: int
    held_out_rows: int
    level: float
    method: str  # How rows were held out, in a sentence.
    scores: list[Score]
    evidence: Evidence | None = None  # A sample of the training rows, with held-out answers.

    def sentence(self) -> str:
        """Give the model's error beside linear regression's; nothing if no row was held out."""
        own, *others = self.scores or [Score("")]
        if own.rmse is None:
            return ""
        text = f"Held-out RMSE {own.rmse:.4g}"
        for linear in (score for score in others if score.method == "linear" and score.rmse):
            text += f", against {linear.rmse:.4g} for linear regression"
        return f"{text}; the {100 * self.level:g}% intervals held {own.coverage:.0%}."


def evidence_of(validation: Validation | None) -> Evidence:
    """Return the sample of the training rows, with their held-out answers."""
    if validation is None or validation.evidence is None:
        raise ValueError("This model keeps no sample of its training table. Give a table.")
    return validation.evidence
