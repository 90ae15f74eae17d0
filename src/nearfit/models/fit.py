"""One target's model, and the three stages that make it.

    tune(rows, options)                   -> Settings     the only stage that searches
    solve(rows, settings)                 -> Predictor    what predictions need
    calibrate(rows, settings, predictor)  -> ErrorModel   from held-out residuals

Each family has these as plain functions, in its `stages.py`. Results are frozen.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from nearfit._runtime.progress import Report, silent
from nearfit._runtime.state import State, derived
from nearfit._runtime.threads import threads_for
from nearfit._runtime.types import Floats, Ints
from nearfit._stats.curves import Curve
from nearfit._stats.rows import Origins, Prepared, Training
from nearfit.calibration.bounds import Bounds
from nearfit.calibration.distribution import Distribution
from nearfit.calibration.widening import widened
from nearfit.table.encoding import Encoded, Encoder
from nearfit.table.imputation import Imputed, impute, pick_donors


class Predictor(Protocol):
    """A function of the features."""

    def predict(self, X: Floats) -> Floats: ...


class ErrorModel(Protocol):
    """What intervals need, besides the predictor."""

    def distribution(
        self, predictor: Any, X: Floats, levels: Ints | None = None
    ) -> Distribution: ...


class Stages(NamedTuple):
    """A family's stages, and the step that puts rows in the form that they take."""

    prepare: Callable[..., Prepared]
    tune: Callable[..., Any]
    solve: Callable[..., Any]
    calibrate: Callable[..., ErrorModel]


Model = TypeVar("Model", bound=Predictor)


@dataclass(frozen=True)
class Tuned:
    """One target after the first stage. Settings of any family hold their `options`."""

    stages: Stages
    encoder: Encoder
    prepared: Prepared
    settings: Any
    bounds: Bounds

    def on_rows(self, rows: Training) -> Tuned:
        """Return the same settings, for other encoded rows."""
        return replace(self, prepared=self.stages.prepare(rows, self.settings.options))


@dataclass(frozen=True)
class KeptRows(State):
    """The prepared rows, for fitted attributes that name rows. Predictions never use them."""

    rows: Training
    origins: Origins

    def is_consistent(self) -> bool:
        return bool(len(self.rows) and self.origins.row.max() < len(self.rows))


@dataclass(frozen=True)
class Fit(State, Generic[Model]):
    """An encoder, a predictor and an error model, and perhaps the training rows."""

    encoder: Encoder
    donors: Annotated[Floats, "donors features"]  # A sample of the rows, to impute from.
    predictor: Model
    bounds: Bounds
    calibrated: Any = None  # The `ErrorModel`, unless it is to be made from `tuned`.
    widening: Curve | None = None  # A factor on the intervals, by their remoteness.
    kept: Any = None  # `KeptRows`, or a summary that stands for them in a file.
    tuned: Tuned | None = None  # Not in a model file.

    @property
    def training(self) -> KeptRows:
        if not isinstance(self.kept, KeptRows):
            raise AttributeError("This model does not keep its training rows.")
        return self.kept

    @derived
    def errors(self) -> Any:
        """The error model. It is made on first use, so that plain predictions never pay for it."""
        if self.calibrated is not None or (tuned := self.tuned) is None:
            return self.calibrated
        with threads_for(tuned.prepared.rows.X.size):
            return tuned.stages.calibrate(tuned.prepared.rows, tuned.settings, self.predictor)

    def complete(self, encoded: Encoded) -> Imputed:
        return impute(encoded, self.donors)

    def at(self, encoded: Encoded, compute: Callable[[Model, Floats], Floats]) -> Floats:
        """Return compute(predictor, features), with missing values at their likeliest."""
        rows = self.complete(encoded)
        values = compute(self.predictor, rows.X[: rows.size])
        if rows.blank.size:
            values[rows.blank] = np.nan if values.dtype.kind == "f" else -1
        return values

    def predict(self, encoded: Encoded) -> Floats:
        if encoded.unknown is encoded.blank is None:
            return self.bounds.clipped(self.predictor.predict(encoded.X))
        rows = self.complete(encoded)
        return rows.combine(self.bounds.clipped(self.predictor.predict(rows.X)))[0]

    def distribution(self, encoded: Encoded) -> Distribution:
        rows = self.complete(encoded)
        distribution = self.errors.distribution(self.predictor, rows.X[: rows.size], encoded.levels)
        if self.widening is not None:
            distribution = widened(distribution, self.widening)
        draws = self.predictor.predict(rows.X[rows.size :]) if rows.rows.size else np.empty(0)
        return with_imputation(distribution, rows, draws, self.bounds)


def with_imputation(
    distribution: Distribution, rows: Imputed, draws: Floats, bounds: Bounds
) -> Distribution:
    """Allow for the bounds, and for missing values, given the predictions at their draws."""
    value, sd = rows.combine(bounds.clipped(np.concatenate([distribution.value, draws])))
    return bounds.applied(distribution.plus_error(value, sd))


def solve_target(tuned: Tuned, report: Report = silent, **hints: Any) -> Fit[Any]:
    """Run the second stage, and leave the third for when it is needed."""
    rows, origins, _ = tuned.prepared
    return Fit(
        tuned.encoder,
        pick_donors(rows.X),
        tuned.stages.solve(rows, tuned.settings, report, **hints),
        tuned.bounds,
        kept=None if origins is None else KeptRows(rows, origins),
        tuned=tuned,
    )


def with_held_out(fit: Fit[Model], predictions: Floats) -> Fit[Model]:
    """Offer the given rows' cross-validated predictions, to save its calibration nested folds."""
    tuned = fit.tuned
    if tuned is None or (origins := tuned.prepared.origins) is None or np.isnan(predictions).any():
        return fit
    rows = tuned.prepared.rows
    # Equal replicates follow the one row that `origins` names.
    named, sources = np.unique(origins.row, return_index=True)
    own = predictions[sources[np.searchsorted(named, np.arange(len(rows)), "right") - 1]]
    prepared = tuned.prepared._replace(rows=replace(rows, held_out=own))
    return replace(fit, tuned=replace(tuned, prepared=prepared))
