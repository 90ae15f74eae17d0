"""A record's model: its history, and the fit to its extended rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.threads import threads
from nearfit._runtime.types import Floats
from nearfit._stats.folds import stretches
from nearfit._stats.rows import Training
from nearfit._stats.scaling import relative_weights
from nearfit._stats.ties import held_readings
from nearfit.calibration.bounds import natural_bounds
from nearfit.calibration.distribution import Distribution
from nearfit.models.base import Regressor, check_width
from nearfit.models.fit import Fit
from nearfit.models.linear import LinearRegressor
from nearfit.models.methods import method_name
from nearfit.models.parameters import check_parameters
from nearfit.table.dataset import Dataset
from nearfit.table.encoding import Coding, learn_encoder
from nearfit.table.frame import Frame
from nearfit.table.imputation import pick_donors
from nearfit.timeseries import stages
from nearfit.timeseries.blend import ForwardBlend, ForwardErrors
from nearfit.timeseries.history import History, learn_history


@dataclass(frozen=True)
class RecordModel(State):
    """Its methods take rows that `history` has extended."""

    method: str  # The name of the nonlinear estimator.
    history: History
    fit: Fit
    n_jobs: int | None = None

    def is_consistent(self) -> bool:
        is_forward = isinstance(self.fit.predictor, ForwardBlend)
        return is_forward and isinstance(self.fit.errors, ForwardErrors)

    def predict(self, extended: Frame) -> Floats:
        with threads(self.n_jobs):
            return self.fit.predict(self.fit.encoder.encode(extended))

    def predict_distribution(self, extended: Frame) -> Distribution:
        with threads(self.n_jobs):
            return self.fit.distribution(self.fit.encoder.encode(extended))


def fit_record(data: Dataset, estimator: Regressor[Any]) -> tuple[RecordModel, Floats]:
    """Fit rows in time order; also return each one's prediction from earlier rows alone."""
    assert data.times is not None
    check_parameters(estimator)
    history, frame = learn_history(data.inputs, data.times, data.time_kind == "date")
    weights = data.weights * data.usable
    usable = np.flatnonzero(data.usable)
    if (changes := held_readings(data.y[usable])) is not None:  # Only a new value is evidence.
        weights[usable[~changes]] = 0
    blocks = stretches(weights.size, stages.STRETCHES)
    encoder, given = learn_encoder(frame, np.nan_to_num(data.y), weights, blocks, Coding())
    used = np.flatnonzero(given.weights)
    rows = Training(given.X[used], given.y[used], relative_weights(given.weights[used]))

    columns = encoder.owners[encoder.order]
    inputs = len(data.inputs.kinds)
    current = np.flatnonzero((columns < inputs) | (columns >= inputs + history.averages))
    check_width(estimator, current.size + 1)  # With the calendar, and a ridge's prediction.
    nonlinear = None if isinstance(estimator, LinearRegressor) else estimator
    settings = stages.tune(rows, stages.Options(nonlinear, columns < inputs, current))
    predictor = stages.solve(rows, settings)
    errors = stages.calibrate_forward(rows, settings)

    fit = Fit(encoder, pick_donors(rows.X), predictor, natural_bounds(rows, clips=True), errors)
    predicted = np.full(weights.size, np.nan)
    predicted[used[settings.tested]] = settings.predicted
    return RecordModel(method_name(estimator), history, fit, estimator.n_jobs), predicted
