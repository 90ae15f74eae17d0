"""What the estimators made of the rows, in words."""

import datetime

import numpy as np

from nearfit._runtime.messages import counted, listing
from nearfit._stats.ties import held_readings
from nearfit.monitor.inputs import InputTest
from nearfit.table.dataset import Dataset
from nearfit.table.encoding import Column
from nearfit.table.thresholds import MAX_LISTED
from nearfit.validation.scores import LAST, MEAN, UPDATED, Score
from nearfit.workbench.parts import GroupModel, split


def coding_notes(data: Dataset, columns: list[Column]) -> list[str]:
    """Say what was done to the columns beyond reading them."""
    missing = np.isnan(data.inputs.data[data.usable]).sum(axis=0)
    notes = []
    if blank := int((~np.isnan(data.y) & np.isnan(data.inputs.data).all(axis=1)).sum()):
        notes.append(f"Left {counted(blank, 'row')} out of the fit, for want of any predictor.")
    treatment = (
        "marked for the model" if data.times is None else "filled in from the others and the past"
    )
    if incomplete := [column.name for column, count in zip(columns, missing, strict=True) if count]:
        rows = int(np.isnan(data.inputs.data[data.usable]).any(axis=1).sum())
        where = counted(rows, "row") + " with a reading" * bool(np.isnan(data.y).any())
        notes.append(f"Gaps in {listing(incomplete)} ({where}) are {treatment}.")
    return notes + [
        f"{column.name!r} is read as categories: {listing(column.categories, 5)}."
        for column in columns
        if column.kind == "category"
    ]


def target_notes(data: Dataset, groups: list[GroupModel]) -> list[str]:
    """Say which readings were taken for typos or for repeats, and which bounds are kept to."""
    typos = np.zeros(data.y.size, bool)
    repeats = 0
    usable = data.usable
    for group, rows in split(groups, data):
        rows = rows[usable[rows]]
        if group.fit.tuned is not None:
            typos[rows] = np.isin(data.y[rows], group.fit.tuned.prepared.winsorized)
        if group.record is not None and (starts := held_readings(data.y[rows])) is not None:
            repeats += int((~starts).sum())
    notes = []
    if typos.any():
        notes.append(
            f"Winsorized {data.target!r} in {counted(int(typos.sum()), 'row')} "
            f"({listing(data.rows[typos].tolist(), 5)}), far from all similar rows. To fit it "
            'as it is, set family="gaussian" (local models) or loss="squared" (piecewise).'
        )
    if repeats:
        notes.append(
            f"{data.target!r} is held from the row before in {counted(repeats, 'row')}, which "
            "count as no new reading."
        )
    limits = [group.fit.bounds for group in groups]
    bounds = {"below": min(b.floor for b in limits), "above": max(b.ceiling for b in limits)}
    y = data.y[usable]  # A bound that lies further off than their range changes nothing near them.
    near = {side: end for side, end in bounds.items() if np.abs(y - end).min() <= np.ptp(y)}
    if sides := [f"{side} {end:.6g}" for side, end in near.items()]:
        notes.append(f"{data.target!r} is taken never to go {' or '.join(sides)}.")
    return notes


def history_notes(data: Dataset, groups: list[GroupModel]) -> list[str]:
    """Say which inputs of a record are held or delayed, and whether it has a trend."""
    names = data.inputs.display_names
    held = dict[str, None]()
    delays = dict[str, None]()
    notes = []
    for group in groups:
        if group.record is None:
            continue
        history = group.record.history
        held |= {names[j]: None for j in np.flatnonzero(history.sampling.holds)}
        for source, steps in zip(history.delayed, history.dead_times, strict=True):
            where = f" for {group.label!r}" * bool(data.by)
            length = counted(steps, "row" if data.time is None else "step")
            if data.time_kind == "date":
                length += (
                    f" ({datetime.timedelta(seconds=round(steps * history.sampling.step * 86400))})"
                )
            delays[f"{names[history.sources[source]]!r} by {length}{where}"] = None
        if history.has_trend:
            notes = [f"{data.target!r} has a trend in {data.time!r}, which the model follows."]
    if held:
        notes.append(
            f"A blank in {listing(list(held))} takes the last value: such tags are seldom logged."
        )
    if delays:
        notes.append(
            f"Dead time: {data.target!r} is delayed after {', '.join(list(delays)[:MAX_LISTED])}."
        )
    return notes


def relation_notes(data: Dataset, groups: list[GroupModel]) -> list[str]:
    """Name the tags that the monitor holds against a local fit."""
    names = dict.fromkeys(
        data.tags.display_names[test.columns[relation.tag]]
        for group in groups
        for test in group.monitor.tests
        if isinstance(test, InputTest)
        for relation in test.agreement.relations
    )
    note = f"Local fits beat the linear relation to the other tags for {listing(list(names))}."
    return [note] * bool(names)


def baseline_notes(target: str, scores: list[Score]) -> list[str]:
    """Say so if a record's model does not beat the mean, or the last known value."""
    errors = {score.method: score.rmse for score in scores if score.rmse is not None}
    if MEAN not in errors:
        return []
    own = errors[scores[0].method]
    rivals = {"the mean": errors[MEAN], "the last known value": errors[LAST]}
    better = [f"{name} ({error:.4g})" for name, error in rivals.items() if error <= own > 0]
    note = (
        f"On later rows, the model (RMSE {own:.4g}) predicts {target!r} no better than "
        f"{' or '.join(better)}. Given each reading through `update`, it has {errors[UPDATED]:.4g}."
    )
    return [note] * bool(better)


def notes_on_lost_inputs(groups: list[GroupModel], data: Dataset) -> list[str]:
    """Name a record's inputs that have no value in these rows, or one too far out to follow."""
    dead = dict[str, None]()
    far = dict[str, None]()
    for group, rows in split(groups, data, in_time=False) if data.times is not None else []:
        if group.record is None or (filler := group.record.history.filler) is None:
            continue
        history = group.record.history
        values = data.inputs.data[rows][:, history.sources]
        names = np.array(data.inputs.display_names, object)[history.sources]
        is_held = history.sampling.holds[history.sources] > 0
        if not np.isnan(values).all():
            dead |= dict.fromkeys(names[np.isnan(values).all(axis=0) & ~is_held])
        far |= dict.fromkeys(names[filler.is_far(values).any(axis=0)])
    problems = {"No value of": dead, "Values far beyond the training range in": far}
    return [
        f"{what} {listing(list(names))}: the intervals are wider."
        for what, names in problems.items()
        if names
    ]
