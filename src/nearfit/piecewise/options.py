"""`PiecewiseSVR`'s parameters."""

from dataclasses import dataclass

from nearfit._stats.spectra import Spectrum


@dataclass(frozen=True)
class Options:
    """The checked parameters, with a seed drawn."""

    partition: str
    preselect: str | None
    loss: str
    seed: int
    spectra: tuple[Spectrum, ...] = ()  # Among the features; they are the last.
    has_views: bool = True  # Otherwise only the cells of y and the trend are blended.
