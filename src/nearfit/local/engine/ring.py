"""The engine for one predictor that wraps around, such as an angle or the hour of the day."""

import numpy as np

from nearfit._runtime.types import Floats
from nearfit.local.engine.least_squares import LocalFits
from nearfit.local.engine.line import Line
from nearfit.local.engine.summaries import Summaries


class Ring(Line):
    """Rows within one period, with a copy on either side. No radius exceeds half the period."""

    def __init__(self, points: Floats, period: float) -> None:
        super().__init__(np.concatenate([points - period, points, points + period]))
        self.period = period

    def load(self, channels: Floats) -> Summaries:
        return super().load(np.tile(channels, 3))

    def fit(
        self,
        rows: Summaries,
        queries: Floats,
        radii: Floats,
        window: int,
        degree: int,
        term: int = 0,
    ) -> LocalFits:
        return super().fit(rows, queries, np.minimum(radii, self.period / 2), window, degree, term)
