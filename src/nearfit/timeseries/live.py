"""Carry a record on by some rows, in steps. The monitor has its say between them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearfit._runtime.types import Floats, Ints
from nearfit.calibration.distribution import Distribution
from nearfit.table.frame import Frame
from nearfit.timeseries.correction import Facts
from nearfit.timeseries.history import InputRows
from nearfit.timeseries.journal import INHERITED, JOURNAL_ROWS, Plan, fields, hashed_rows, plan_rows
from nearfit.timeseries.record import Progress, RecordModel
from nearfit.timeseries.sampling import Sampling


class Arrivals(NamedTuple):
    """Rows in their order of arrival. Any of them may lack its inputs or its reading."""

    numbers: Floats
    times: Floats
    offsets: Floats
    y: Floats
    watched: Floats  # The columns that only the monitor takes.

    def take(self, rows: Any) -> "Arrivals":
        return Arrivals(*(part[rows] for part in self))


class Admitted(NamedTuple):
    """Rows that have been sorted out."""

    plan: Plan
    table: Floats  # The journal, the waiting readings and the arrivals, in a journal's columns.
    new: InputRows  # The rows of `plan.new`,
    places: Ints  # and their places among the arrivals.


def admit(sampling: Sampling, progress: Progress, rows: Arrivals) -> Admitted:
    """Find which rows are new, which were sent before, and whose inputs each reading has."""
    logged = len(progress.journal)
    start = logged + len(progress.waiting)
    table = np.full((start + rows.y.size, progress.journal.shape[1]), np.nan)
    table[:logged] = progress.journal
    entries = fields(table)
    entries["time"][logged:] = np.r_[progress.waiting[:, 0], rows.times]
    entries["key"][logged:] = np.r_[np.zeros(start - logged), hashed_rows(rows.numbers)]
    entries["y"][logged:] = np.r_[progress.waiting[:, 1], rows.y]
    plan = plan_rows(entries, logged, start, progress.position.time, sampling)
    places = plan.new - start
    return Admitted(plan, table, InputRows(*(part[places] for part in rows[:3])), places)


def hold(sampling: Sampling, progress: Progress, rows: InputRows) -> tuple[Floats, Progress]:
    """Return the values that hold for new rows, and the progress of a record that needs no more."""
    state = progress.position.held.copy()
    held = sampling.held(rows.numbers, rows.times, progress.position.time, state)
    time = float(rows.times.max(initial=progress.position.time))
    return held, replace(progress, position=replace(progress.position, time=time, held=state))


class Answered(NamedTuple):
    """The frozen model's answers for the rows of `Plan.order`."""

    readings: Floats  # NaN if there is none, or it is only held.
    frozen: Distribution
    progress: Progress
    is_cold: bool  # The first new row is too far from the record's end to follow on.


def answer(
    model: RecordModel, progress: Progress, rows: Admitted, errors: Floats, like: Frame
) -> Answered:
    """Answer the new rows from the inputs before them.

    The monitor takes their inputs to be wrong by `errors`, or by an unknown amount where NaN.
    """
    history = model.history
    plan = rows.plan
    entries = fields(rows.table)
    is_cold = False
    if plan.new.size:
        extended = history.doubting(history.extended(rows.new, progress.position), errors)
        frozen = model.frozen(history.frame(extended.features, like))
        unknown = progress.unknown.copy()
        extra = model.sensitivity.variances(extended, unknown)
        entries["moment"][plan.new] = extended.moments
        entries["value"][plan.new] = frozen.values
        entries["extra"][plan.new] = frozen.extra + np.maximum(extra - model.usual_extra, 0)
        entries["scores"][plan.new] = frozen.scores
        progress = replace(progress, position=extended.position, unknown=unknown)
        is_cold = extended.steps[0] >= history.half_lives.max(initial=1)
    for name in (*INHERITED, "scores"):
        entries[name][plan.order] = entries[name][plan.parents]

    readings = entries["y"][plan.order]
    if (known := np.flatnonzero(~np.isnan(readings))).size:
        values = np.r_[progress.last_reading, readings[known]]
        readings[known[model.holds_readings & (np.diff(values) == 0)]] = np.nan
        progress = replace(progress, last_reading=float(values[-1]))
    values = entries["value"][plan.order]
    distribution = model.fit.bounds.applied(model.fit.errors.about(np.nan_to_num(values)))
    return Answered(readings, distribution, progress, is_cold and model.fit.predictor.remembers)


class Corrected(NamedTuple):
    """For the rows of `Plan.order`, what their readings say against the corrected prediction."""

    p_values: Floats
    errors: Floats  # In sds.
    onsets: Floats  # In steps.
    progress: Progress


def correct(model: RecordModel, admitted: Admitted, rows: Answered, cutoff: float) -> Corrected:
    """Enter each row's answer, and learn from the readings whose p-values reach the cutoff."""
    order = admitted.plan.order
    entries = fields(admitted.table)
    own = entries[order]
    frozen = rows.frozen
    share = max(cutoff, 1e-300) / 2
    law = model.correction.law()
    limits = np.full(order.size, -frozen.errors.quantile(share) / frozen.errors.sd)
    later_limits = limits if law is None else np.full(order.size, -law.quantile(share))
    facts = Facts(own["moment"], own["value"], frozen.sd, own["extra"], own["scores"])
    estimates, filters = model.correction.follow(
        facts, rows.readings, own["alarm"], (limits, later_limits), rows.progress.filters
    )
    bounds = model.fit.bounds
    entries["predicted"][order] = bounds.clipped(own["value"] + estimates.corrections)
    entries["sd"][order] = estimates.sds
    entries["is_informed"][order] = estimates.is_informed
    p_values = rows.readings
    if not np.isnan(rows.readings).all():
        # The prediction that a reading was held against: the old level's, if it went back to that.
        with np.errstate(invalid="ignore"):
            nearest = rows.readings - estimates.errors * estimates.sds
        is_back = np.abs(nearest - own["value"] - estimates.corrections) > 1e-3 * estimates.sds
        values = np.where(is_back, bounds.clipped(nearest), entries["predicted"][order])
        distribution = model.about(own["value"], values, estimates.sds, estimates.is_informed > 0)
        p_values = distribution.p_values(rows.readings)
    progress = replace(rows.progress, filters=filters)
    return Corrected(p_values, estimates.errors, estimates.onsets, progress)


def logged(progress: Progress, rows: Admitted) -> Progress:
    """Return the progress with the answered rows in its journal."""
    kept = np.r_[: len(progress.journal), rows.plan.order][-JOURNAL_ROWS:]
    waiting = fields(rows.table)[rows.plan.waiting[-JOURNAL_ROWS:]]
    return replace(
        progress,
        journal=rows.table[kept],
        waiting=np.column_stack([waiting["time"], waiting["y"]]),
        is_updated=True,
    )


def leap(sampling: Sampling, progress: Progress, rows: Arrivals) -> int | None:
    """Return the place of the last row with inputs, if it alone lies far ahead of the record."""
    places = np.flatnonzero(~np.isnan(rows.numbers).all(axis=1))
    times = np.maximum.accumulate(np.r_[progress.position.time, rows.times[places]])
    return int(places[-1]) if places.size and times[-1] - times[-2] > sampling.outage else None


def settled(progress: Progress, rows: Arrivals) -> Progress:
    """Let the next rows confirm a leap, or show that it was misdated and take it back."""
    if (before := progress.before_leap) is None:
        return progress
    times = rows.times[~np.isnan(rows.numbers).all(axis=1)]
    times = times[(times > before.position.time) & (times != progress.position.time)]
    if not times.size:
        return progress
    if times[0] > progress.position.time:
        return replace(progress, before_leap=None)
    journal = progress.journal[fields(progress.journal)["time"] < progress.position.time]
    return replace(before, journal=journal, is_updated=True)
