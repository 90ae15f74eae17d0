"""The model of a record: a blend in which every choice is made on later rows.

Its members are the mean, ridge regression with and without the history, and the nonlinear
estimator on y and on each ridge's residuals.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from sklearn.base import clone

from nearfit._runtime.state import State
from nearfit._runtime.threads import map_threads
from nearfit._runtime.types import Bools, Floats, Ints
from nearfit._stats.averaging import blend_shares
from nearfit._stats.folds import Split, forward_splits, out_of_fold, stretches
from nearfit._stats.rows import Training
from nearfit._stats.scaling import moments, relative_weights
from nearfit._stats.serial import inflation
from nearfit.calibration.calibration import MAX_ROWS, Calibration, calibrate
from nearfit.calibration.distribution import Distribution
from nearfit.models.base import Fit, Regressor
from nearfit.models.linear import LinearRegressor
from nearfit.table.encoding import Coding, learn_encoder
from nearfit.table.frame import Frame, as_frame
from nearfit.table.imputation import pick_donors

_RIDGES = np.geomspace(1e-6, 30, 16)  # Per row, on standardised features.
_STRETCHES = 30  # The nonlinear members choose their parameters for a new one of so many.
_REACH = 0.5  # Ridge follows a feature for so many ranges beyond the rows.
_MIN_FOR_CURVES = 60
_MIN_IN_FOLDS = 1000
# These were set on the 13 public records of docs/figures.md.
_SHRINKAGE = 0.1  # Of the shares toward equal ones: a few folds of time say little.
_QUIETEST = 0.8  # Of the typical error: where a record was quiet, it may drift next.
_LATER = 1.1  # New rows lie further from the training rows than a fold did.


@dataclass
class Ridge(State):
    """A linear function of all features; those that it does not use have slope 0."""

    slopes: Annotated[Floats, "features"]
    intercept: float

    def predict(self, X: Floats) -> Floats:
        return np.einsum("ij,j->i", X, self.slopes) + self.intercept  # The same in any block.


@dataclass
class ForwardMember(State):
    """A ridge, plus perhaps a nonlinear fit to its residuals."""

    ridge: Ridge
    curved: Fit | None = None
    share: float = 1.0

    def seen(self, X: Floats, present: Ints) -> Floats:
        """Return what the nonlinear fit sees."""
        return np.column_stack([X[:, present], self.ridge.predict(X)])


@dataclass
class ForwardModel(State):
    """The members' blend. Nonlinear ones see no value beyond those that they were fitted to."""

    X: Annotated[Floats, "sample features"]
    ranges: Annotated[Floats, "2 features"]
    present: Annotated[Ints, "present"]  # The features that are not running means.
    members: list[ForwardMember]
    calibration: Calibration | None = None

    def values(self, X: Floats) -> Floats:
        """Return each member's predictions, shape (members, rows)."""
        inside = np.clip(X, *self.ranges)
        reach = _REACH * np.ptp(self.ranges, axis=0)
        X = np.clip(X, self.ranges[0] - reach, self.ranges[1] + reach)
        values = np.array([member.ridge.predict(X) for member in self.members])
        for own, member in zip(values, self.members, strict=True):
            if (fit := member.curved) is not None:
                own += fit.predict(fit.encoder.encode(as_frame(member.seen(inside, self.present))))
        return values

    def predict(self, X: Floats) -> Floats:
        shares = np.array([member.share for member in self.members])
        return (shares[:, None] * self.values(X)).sum(axis=0)

    def calibrate(self) -> Calibration:
        assert self.calibration is not None
        return self.calibration

    def distribution(self, X: Floats) -> Distribution:
        return self.about(self.predict(X))

    def about(self, values: Floats) -> Distribution:
        """Return the distribution of later readings around these predictions."""
        calibration = self.calibrate()
        noise = calibration.noise(np.empty((values.size, 0)), values)
        noise = np.maximum(noise, _QUIETEST * calibration.spread * calibration.scale.level)
        # Errors that last cannot be told from a shifted curve, so the band takes half of them.
        found = calibration.distribution(values, noise, 0 * noise)
        return replace(found, std=noise / 2)

    @property
    def remembers(self) -> bool:
        """Whether any running mean has a say."""
        past = np.setdiff1d(np.arange(self.X.shape[1]), self.present)
        return any(member.ridge.slopes[past].any() for member in self.members)


class RecordRegressor(Regressor[ForwardModel]):
    """The fitted blend for a record; `nearfit.fit` makes it. Its X has the history's columns.

    Parameters
    ----------
    method : str
        The name of the nonlinear estimator.
    """

    def __init__(self, method: str = "", n_jobs: int | None = None, verbose: bool = False) -> None:
        self.method = method
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _bounds(self) -> str | None:
        return "predictions"


def _ridges(data: Training, used: Bools) -> list[Ridge]:
    weights = data.weights / data.weights.sum()
    center, spread = moments(data.X, weights)
    level = float(weights @ data.y)
    spread = np.where(used & (spread > 0), spread, np.inf)
    Z = ((data.X - center) / spread)[:, used]
    sizes, axes = np.linalg.eigh(Z.T @ (Z * weights[:, None]))
    slopes = np.zeros((_RIDGES.size, used.size))
    pulls = (weights * (data.y - level)) @ Z @ axes
    slopes[:, used] = pulls / (np.maximum(sizes, 0) + _RIDGES[:, None]) @ axes.T
    return [Ridge(own, level - float(own @ center)) for own in slopes / spread]


def _untrained(data: Training, present: Ints, members: list[ForwardMember]) -> ForwardModel:
    return ForwardModel(data.X[:0], np.stack([data.X.min(0), data.X.max(0)]), present, members)


def _best_ridge(data: Training, used: Bools, splits: list[Split]) -> int:
    def errors(kept: Ints, held: Ints) -> Floats:
        members = [ForwardMember(ridge) for ridge in _ridges(data.take(kept), used)]
        return data.y[held] - _untrained(data.take(kept), kept[:0], members).values(data.X[held])

    rows, found = out_of_fold(errors, splits)
    return int(np.argmin(found**2 @ data.weights[rows])) if splits else _RIDGES.size // 2


def _trained(
    data: Training, present: Ints, plans: list[tuple[Bools, int, bool]], estimator: Any, most: int
) -> ForwardModel:
    # A plan is the features of a ridge, its strength, and whether a nonlinear fit follows.
    def member(plan: tuple[Bools, int, bool]) -> ForwardMember:
        own = ForwardMember(_ridges(data, plan[0])[plan[1]])
        if plan[2]:
            few = data.sample(most)
            y = few.y - own.ridge.predict(few.X)
            groups = stretches(len(few), _STRETCHES)
            fitted = clone(estimator).fit(own.seen(few.X, present), y, few.weights, groups)
            own.curved = fitted.fits_[0]
        return own

    return _untrained(data, present, [member(plan) for plan in plans])


def fit_record(
    frame: Frame, y: Floats, weights: Floats, past: Bools, inputs: int, estimator: Regressor[Any]
) -> tuple[RecordRegressor, Floats]:
    """Fit extended rows in time order; also return each one's prediction from earlier rows.

    `past` marks the columns that are running means, and the first `inputs` are the row's own.
    """
    encoder, given = learn_encoder(frame, y, weights, stretches(y.size, _STRETCHES), Coding())
    rows = np.flatnonzero(given.weights)
    owners = encoder.owners[encoder.order]
    data = Training(given.X[rows], y[rows], relative_weights(given.weights[rows]))
    present = np.flatnonzero(~past[owners])
    splits = forward_splits(rows.size)
    estimator._check_width(present.size + 1)  # With the calendar, and a ridge's prediction.
    choices = [np.zeros(owners.size, bool), owners < inputs, np.ones(owners.size, bool)]
    plans = [(used, _best_ridge(data, used, splits), False) for used in choices]
    if not isinstance(estimator, LinearRegressor) and rows.size >= _MIN_FOR_CURVES:
        plans += [(used, strength, True) for used, strength, _ in plans]
    most = max(_MIN_IN_FOLDS, rows.size // 4)  # Neighbouring rows say much the same.
    quiet = clone(estimator).set_params(verbose=False)

    def answers(kept: Ints, held: Ints) -> Floats:
        return _trained(data.take(kept), present, plans, quiet, most).values(data.X[held])

    held, values = out_of_fold(answers, splits)
    if not splits:  # Too short to hold anything out.
        held = np.arange(rows.size)
        values = np.full((len(plans), rows.size), data.y.mean())
    errors = (data.y[held] - values).T
    folds = np.cumsum([0] + [s.held.size for s in splits])

    def shares(some: Any) -> Floats:
        return blend_shares(errors[some], data.weights[held][some], 0, 0, _SHRINKAGE)

    blended = errors @ (final := shares(slice(None)))
    for start, stop in pairwise(folds):  # Each fold is blended as the others would have it.
        blended[start:stop] = errors[start:stop] @ shares(np.r_[:start, stop : held.size])
    final = np.where(final > 0.02, final, 0) / final[final > 0.02].sum()
    parts = map_threads(
        lambda k: _trained(data, present, [plans[k]], quiet, rows.size),
        np.flatnonzero(final).tolist(),
    )
    members = [
        replace(p.members[0], share=float(s)) for p, s in zip(parts, final[final > 0], strict=True)
    ]
    model = replace(parts[0], X=pick_donors(data.X), members=members)
    model.calibration = _calibration(data.y[held] - blended, blended)
    record = RecordRegressor(type(estimator).__name__, estimator.n_jobs)
    predicted = np.full(y.size, np.nan)
    predicted[rows[held]] = (data.y[held] - blended) if splits else np.nan
    return record.with_fits([record.bounded(Fit(encoder, model), data)]), predicted


def _calibration(values: Floats, errors: Floats) -> Calibration:
    # A drift that went one way may next go the other, so every error counts with both signs.
    sizes = np.abs(errors) - np.abs(errors).mean()
    rho = np.clip(sizes[1:] @ sizes[:-1] / (sizes @ sizes or 1), 0, 0.99)
    every = 1 + 2 * errors.size // MAX_ROWS
    blocks = (np.arange(errors.size) // int(inflation(rho)))[::every]
    values = np.tile(values[::every], 2)
    errors = _LATER * np.r_[errors[::every], -errors[::every]]
    return calibrate(np.empty((errors.size, 0)), values, errors, blocks=np.tile(blocks, 2))
