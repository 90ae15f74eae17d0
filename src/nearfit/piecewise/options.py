"""`PiecewiseSVR`'s parameters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """The checked parameters, with a seed drawn."""

    partition: str
    preselect: str | None
    loss: str
    seed: int
