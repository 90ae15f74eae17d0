"""One step of a record: the monitor and the model take turns on some rows, in a journal's form."""

from typing import NamedTuple

import numpy as np

from nearfit._runtime.types import Bools, Floats
from nearfit.monitor.combined import spoils_reading
from nearfit.monitor.drift import Readings
from nearfit.monitor.events import KEPT_EVENTS, Watch
from nearfit.monitor.findings import (
    DEAD,
    NO_ALARMS,
    RELATION,
    TARGET,
    Alarms,
    alarms_at,
    normal_scores,
)
from nearfit.table.frame import Frame
from nearfit.timeseries import live
from nearfit.timeseries.journal import ALARM_FIELDS, MAX_CAUSES, fields
from nearfit.timeseries.live import Admitted, Answered
from nearfit.timeseries.record import Progress
from nearfit.workbench.parts import GroupModel


class Run(NamedTuple):
    """Where one record and its monitor stand."""

    progress: Progress
    watch: Watch


class Rules(NamedTuple):
    """What is flagged."""

    lasting: float  # The p-value under which a further test flags a row,
    alone: float  # and its own reading does.
    is_muted: Bools  # By tag.
    is_checked: bool  # Otherwise only predictions are wanted.


def judge(
    group: GroupModel, run: Run, rows: Admitted, watched: Floats, like: Frame, rules: Rules
) -> tuple[Run, bool]:
    """Enter the rows' answers in their table. Also say whether they start cold."""
    plan = rows.plan
    entries = fields(rows.table)
    entries["alarm"][plan.new] = 0
    errors = np.zeros((plan.new.size, rules.is_muted.size))
    record = group.record
    if record and not (rules.is_checked or run.progress.filters.is_diverted):
        answered = live.answer(record, run.progress, rows, errors, like)
        progress = live.correct(record, rows, answered, rules.alone).progress
        return run._replace(progress=progress), answered.is_cold

    states = [state.copy() for state in run.watch.states]
    held, progress = live.hold(group.course.sampling, run.progress, rows.new)
    p_values = np.full(plan.order.size, np.nan)
    alarms = NO_ALARMS
    if plan.new.size:
        values = np.hstack([held, watched[rows.places]])
        tested = np.flatnonzero(plan.order == plan.parents)
        p_values[tested], alarms = group.monitor.judge_tags(
            values, rules.is_muted, rows.new.times, states
        )
        alarms = alarms[alarms["p_value"] < rules.lasting]
        entries["alarm"][plan.new] = spoils_reading(alarms, plan.new.size)
        if record and group.monitor.resolution:
            errors = group.monitor.resolution.errors(values)
        wrong = alarms[alarms["kind"] != DEAD]
        errors[wrong["row"], wrong["cause"]] = wrong["error"]
        alarms["row"] = tested[alarms["row"]]

    is_read = np.zeros(plan.order.size, bool)
    is_cold = False
    if record is None:
        entries["predicted"][plan.order] = 0  # This marks a row as answered.
    else:
        answered = live.answer(record, run.progress, rows, errors, like)
        is_read = ~np.isnan(answered.readings)
        is_cold = answered.is_cold
        own, more, progress = _judge_readings(group, rows, answered, rules, states)
        p_values = np.fmin(p_values, own)
        alarms = np.concatenate([alarms, more])

    entries["p_value"][plan.order] = p_values
    entries["is_read"][plan.order] = is_read
    alarms = alarms[np.argsort(alarms["row"], kind="stable")]
    slots = np.arange(alarms.size) - np.searchsorted(alarms["row"], alarms["row"])
    alarms, slots = alarms[slots < MAX_CAUSES], slots[slots < MAX_CAUSES]
    for name in ALARM_FIELDS:
        entries[name][plan.order[alarms["row"]], slots] = alarms[name]
    times = entries["time"][plan.order]
    log = run.watch.log.extended(alarms, times, ~np.isnan(p_values), is_read, KEPT_EVENTS)
    return Run(progress, Watch(states, log)), is_cold


def _judge_readings(
    group: GroupModel, rows: Admitted, answered: Answered, rules: Rules, states: list[Floats]
) -> tuple[Floats, Alarms, Progress]:
    record = group.record
    assert record is not None
    own = fields(rows.table)[rows.plan.order]
    reading = live.correct(record, rows, answered, rules.alone)

    # The drift is held against the frozen model. An unknown input errs alike from row to row, so
    # a score counts only for the share of its variance that the inputs do not add.
    frozen = answered.frozen.plus_error(own["value"], np.sqrt(own["extra"]))
    scores = normal_scores(answered.readings - own["value"], frozen.p_values(answered.readings))
    with np.errstate(invalid="ignore"):
        scores *= np.where(own["alarm"] > 0, np.nan, np.nan_to_num(answered.frozen.sd / frozen.sd))
    is_surprising = reading.p_values < rules.alone
    scored = Readings(scores, own["time"], own["moment"], 1.0 * is_surprising)
    drift = group.monitor.judge_drift(scored, record.patience, states)
    lasting = drift.alarms[drift.alarms["p_value"] < rules.lasting]

    is_surprising[lasting["row"]] = False
    at = np.flatnonzero(is_surprising)
    began = own["time"] - (own["moment"] - reading.onsets) * record.sampling.step
    lone = alarms_at(at, cause=TARGET, kind=RELATION, size=reading.errors[at], onset=began[at])
    return np.fmin(drift.p_values, reading.p_values), np.r_[lasting, lone], reading.progress


def entered_alarms(entries: np.ndarray) -> Alarms:
    """Return the alarms that a journal's rows hold."""
    rows, slots = np.nonzero(~np.isnan(entries["cause"]))
    return alarms_at(rows, **{name: entries[name][rows, slots] for name in ALARM_FIELDS})
