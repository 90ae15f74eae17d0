"""What the estimators made of the rows, in words."""

import numpy as np

from nearfit._runtime.messages import counted, listing
from nearfit._stats.ties import held_readings
from nearfit.table.dataset import Dataset
from nearfit.table.encoding import Column
from nearfit.workbench.parts import GroupModel, split


def coding_notes(data: Dataset, columns: list[Column]) -> list[str]:
    """Say what was done to the columns beyond reading them."""
    missing = np.isnan(data.inputs.data[data.usable]).sum(axis=0)
    notes = []
    if incomplete := [column.name for column, count in zip(columns, missing, strict=True) if count]:
        rows = int(np.isnan(data.inputs.data[data.usable]).any(axis=1).sum())
        notes.append(
            f"Gaps in {listing(incomplete)} ({counted(rows, 'row')}) are marked for the model."
        )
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
