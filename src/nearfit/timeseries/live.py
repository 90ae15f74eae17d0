"""Carry a record on by some rows, in three steps. The monitor has its say between them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Floats
from nearfit.calibration.distribution import Distribution
from nearfit.table.frame import Frame
from nearfit.timeseries.correction import Facts
from nearfit.timeseries.history import InputRows
from nearfit.timeseries.journal import JOURNAL_ROWS, Plan, fields, hashed_rows, plan_rows
from nearfit.timeseries.record import Progress, RecordModel


class Arrivals(NamedTuple):
    """Rows in their order of arrival. Any of them may lack its inputs or its reading."""

    numbers: Floats
    times: Floats
    offsets: Floats
    y: Floats


class Admitted(NamedTuple):
    """Rows that have the frozen model's answers."""

    plan: Plan
    table: Floats  # The journal, the waiting readings and the arrivals, in a journal's columns.
    inputs: Floats  # The next three are for the rows of `plan.order`. NaN unless the row is new.
    readings: Floats  # NaN if there is none, or it is only held.
    frozen: Distribution
    progress: Progress
    first_step: float  # From the record's end to the first new row.


def admit(model: RecordModel, progress: Progress, rows: Arrivals, like: Frame) -> Admitted:
    """Sort out the rows, and answer the new ones from the inputs before them."""
    history = model.history
    logged = len(progress.journal)
    start = logged + len(progress.waiting)
    table = np.full((start + rows.y.size, progress.journal.shape[1]), np.nan)
    table[:logged] = progress.journal
    entries = fields(table)
    entries["time"][logged:] = np.r_[progress.waiting[:, 0], rows.times]
    entries["key"][logged:] = np.r_[np.zeros(start - logged), hashed_rows(rows.numbers)]
    entries["y"][logged:] = np.r_[progress.waiting[:, 1], rows.y]
    plan = plan_rows(entries, logged, start, progress.position.time, history.sampling)

    inputs = np.full((plan.order.size, rows.numbers.shape[1]), np.nan)
    first_step = 0.0
    if plan.new.size:
        new = InputRows(*(part[plan.new - start] for part in rows[:3]))
        extended = history.extended(new, progress.position)
        frozen = model.frozen(history.frame(extended.features, like))
        unknown = progress.unknown.copy()
        extra = model.sensitivity.variances(extended, unknown)
        entries["moment"][plan.new] = extended.moments
        entries["value"][plan.new] = frozen.values
        entries["extra"][plan.new] = frozen.extra + np.maximum(extra - model.usual_extra, 0)
        entries["scores"][plan.new] = frozen.scores
        inputs[plan.order == plan.parents] = extended.held
        progress = replace(progress, position=extended.position, unknown=unknown)
        first_step = float(extended.steps[0])
    for name in "moment", "value", "extra", "scores":
        entries[name][plan.order] = entries[name][plan.parents]

    readings = entries["y"][plan.order]
    if (known := np.flatnonzero(~np.isnan(readings))).size:
        values = np.r_[progress.last_reading, readings[known]]
        readings[known[model.holds_readings & (np.diff(values) == 0)]] = np.nan
        progress = replace(progress, last_reading=float(values[-1]))
    values = entries["value"][plan.order]
    distribution = model.fit.bounds.applied(model.fit.errors.about(np.nan_to_num(values)))
    return Admitted(plan, table, inputs, readings, distribution, progress, first_step)


class Corrected(NamedTuple):
    """For the rows of `Plan.order`, what their readings say against the corrected prediction."""

    p_values: Floats
    errors: Floats  # In sds.
    onsets: Floats  # In steps.
    progress: Progress


def correct(model: RecordModel, rows: Admitted, cutoff: float) -> Corrected:
    """Enter each row's answer, and learn from the readings whose p-values reach the cutoff."""
    order = rows.plan.order
    entries = fields(rows.table)
    entries["alarm"][order] = entries["alarm"][rows.plan.parents]
    own = entries[order]
    frozen = rows.frozen
    share = max(cutoff, 1e-300) / 2
    law = model.correction.law(1)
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
