"""`LocalRegressor`'s parameters."""

import math
from dataclasses import dataclass

from nearfit.local.bandwidths import Bandwidth, FixedRadius, FixedSpan
from nearfit.local.engine.terms import affordable_degrees
from nearfit.local.engine.windows import UNIFORM, WINDOWS


@dataclass(frozen=True)
class Options:
    """The parameters as the user gave them. None leaves the choice to the data."""

    span: float | str | None
    bandwidth: float | str | None
    degree: int | None
    window: str
    robust_iter: int
    normalize: bool
    noise: str
    solver: str
    family: str | None
    period: float | None
    monotone: str | None
    is_category: tuple[bool, ...]  # For each feature.
    is_binned: bool = False  # The search found that the means of bins can stand in for the rows.

    @property
    def adapts(self) -> bool:
        """Whether this is the default smoother, which chooses a span for each place."""
        return self.span is None and self.bandwidth is None

    @property
    def guesses_family(self) -> bool:
        return self.adapts and self.family is None and not self.robust_iter

    @property
    def pools(self) -> bool:
        """Whether tied rows along one predictor may be fitted as their mean."""
        return self.adapts and self.noise == "auto" and not self.robust_iter

    @property
    def may_use_splines(self) -> bool:
        """Whether nothing that was given asks for a polynomial, or for its windows."""
        is_open = self.degree is None and self.window == "tricube" and self.solver == "direct"
        return is_open and self.pools and self.normalize

    @property
    def given_bandwidth(self) -> Bandwidth | type[FixedSpan] | type[FixedRadius]:
        """The bandwidth if it is given, or else the type of bandwidth to choose."""
        if self.bandwidth is not None:
            return FixedRadius if self.bandwidth == "cv" else FixedRadius(float(self.bandwidth))
        return FixedSpan if self.span in (None, "cv") else FixedSpan(float(self.span))

    @property
    def window_code(self) -> int:
        return UNIFORM if self.bandwidth == math.inf else WINDOWS.index(self.window)

    def degrees(self, n_features: int) -> list[int]:
        """Return the degrees to try."""
        if self.degree is not None or self.bandwidth == math.inf:
            return [1 if self.degree is None else int(self.degree)]
        # A span that varies leaves a cubic little to add, and it diverges beyond the data.
        return affordable_degrees([1, 2] if self.adapts else [1, 2, 3], n_features)
