"""A record's model: its history, the frozen fit, the correction, and how far it has come."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import numpy as np

from nearfit._runtime.state import State, derived
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Bools, Floats
from nearfit.calibration.distribution import Distribution
from nearfit.calibration.laws import Either
from nearfit.models.fit import Fit
from nearfit.table.frame import Frame
from nearfit.timeseries.blend import ForwardBlend, ForwardErrors
from nearfit.timeseries.correction import Correction, Facts
from nearfit.timeseries.history import History, Position
from nearfit.timeseries.journal import WIDTH, fields
from nearfit.timeseries.kalman import LASTING_STEPS, Filters
from nearfit.timeseries.sampling import Sampling
from nearfit.timeseries.sensitivity import Sensitivity


@dataclass(frozen=True)
class Progress(State):
    """All that changes as rows come in. Its size is bounded."""

    position: Position
    unknown: Annotated[Floats, "channels half_lives"]  # The state of `Sensitivity.variances`.
    filters: Filters
    journal: Annotated[Floats, "rows width"]
    waiting: Annotated[Floats, "waiting 2"]  # The times and readings that came before their inputs.
    last_reading: float = math.nan
    is_updated: bool = False
    # How things stood, less the journal, before a last row that lies far ahead and may be misdated.
    before_leap: "Progress | None" = None


class Frozen(NamedTuple):
    """The frozen fit's answers."""

    values: Floats
    extra: Floats  # The variance from imputed features.
    scores: Floats  # For the correction.


@dataclass(frozen=True)
class RecordModel(State):
    """Its methods take rows that `history` has extended."""

    method: str  # The name of the nonlinear estimator.
    history: History
    fit: Fit
    n_jobs: int | None = None
    correction: Correction = field(default_factory=Correction)
    usual_extra: float = (
        0.0  # The variance from unknown inputs that the folds' errors hold already.
    )
    holds_readings: bool = False  # A reading that equals the one before it is that one, held.
    progress: Progress | None = None
    patience: float = LASTING_STEPS  # For so many steps, a shift of the target is reported.

    def is_consistent(self) -> bool:
        if not (
            isinstance(self.fit.predictor, ForwardBlend)
            and isinstance(self.fit.errors, ForwardErrors)
        ):
            return False
        now = self.now
        cold = self.cold()
        return (
            self.history.fits(now.position)
            and now.unknown.shape == cold.unknown.shape
            and now.filters.means.shape == cold.filters.means.shape
            and now.journal.shape[1] == cold.journal.shape[1]
        )

    @property
    def sampling(self) -> Sampling:
        return self.history.sampling

    @derived
    def sensitivity(self) -> Sensitivity:
        return Sensitivity(self.history, self.fit)

    @property
    def now(self) -> Progress:
        """Where the record stands."""
        return self.progress or replace(self.cold(), position=self.history.end)

    @property
    def latest_correction(self) -> float:
        """What is added to the frozen prediction at the latest inputs, after every reading."""
        entries = fields(self.now.journal)
        last = entries[(entries["key"] != 0) & ~np.isnan(entries["predicted"])][-1:]
        if not last.size:
            return 0.0
        values = last["value"]
        sds = self.fit.errors.about(values).sd
        facts = Facts(last["moment"], values, sds, last["extra"], last["scores"])
        no_limits = np.full(1, np.inf), np.full(1, np.inf)
        estimates, _ = self.correction.follow(
            facts, np.full(1, np.nan), last["alarm"], no_limits, self.now.filters
        )
        return float((self.fit.bounds.clipped(values + estimates.corrections) - values)[0])

    def cold(self) -> Progress:
        """Return the progress of a record of which nothing is known."""
        channels, half_lives = self.history.average_columns.shape
        basis = self.correction.basis
        return Progress(
            self.history.cold(),
            np.zeros((channels + 1, half_lives)),
            Filters.empty(self.correction.width),
            np.empty((0, WIDTH + (0 if basis is None else basis.loadings.shape[1]))),
            np.empty((0, 2)),
        )

    def advanced(self, progress: Progress) -> "RecordModel":
        """Return the model at another point of its record."""
        model = replace(self, progress=progress)
        vars(model).update({name: v for name, v in vars(self).items() if name == "sensitivity"})
        return model

    def frozen(self, extended: Frame) -> Frozen:
        fit = self.fit
        with threads(self.n_jobs):
            rows = fit.complete(fit.encoder.encode(extended))
            values, sds = rows.combine(fit.bounds.clipped(fit.predictor.predict(rows.X)))
        return Frozen(values, sds**2, self.correction.scores(rows.X[: rows.size]))

    def about(
        self, values: Floats, predicted: Floats, sds: Floats, is_informed: Bools
    ) -> Distribution:
        """Return the distribution about corrected predictions, given the frozen `values`."""
        frozen = self.fit.errors.about(np.nan_to_num(values))
        law = self.correction.law() if is_informed.any() else None
        with np.errstate(invalid="ignore"):
            std = np.where(np.isinf(sds), sds, sds * frozen.remoteness)
        errors = Either(frozen.errors, law, is_informed)
        return self.fit.bounds.applied(
            replace(frozen, value=predicted, std=std, scale=sds, errors=errors)
        )

    def predict(self, extended: Frame) -> Floats:
        with threads(self.n_jobs):
            return self.fit.predict(self.fit.encoder.encode(extended))

    def predict_distribution(self, extended: Frame) -> Distribution:
        with threads(self.n_jobs):
            return self.fit.distribution(self.fit.encoder.encode(extended))
