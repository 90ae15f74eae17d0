"""What each predictor does to a table model's prediction, as a table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit._runtime.types import Floats
from nearfit.table.dataset import Dataset
from nearfit.table.effects import Effect, local_effects
from nearfit.table.frame import Frame
from nearfit.table.labels import split_label
from nearfit.workbench.parts import GroupModel, split
from nearfit.workbench.signature import Signature


def effects_table(signature: Signature, groups: list[GroupModel], data: Dataset) -> pd.DataFrame:
    """Return what `TableModel.effects` does, averaged over these rows."""
    inputs = data.inputs
    frames = []
    for group, rows in split(groups, data):
        for effect in frame_effects(group, inputs.take(rows)):
            by = signature.by
            columns: dict[str, Any] = dict(zip(by, split_label(group.label, len(by)), strict=True))
            columns |= _effect_columns(effect, inputs, signature.predictors)
            frames.append(pd.DataFrame(columns).astype({"value": object}))
    return pd.concat(frames, ignore_index=True)


def _effect_columns(effect: Effect, inputs: Frame, names: list[str]) -> dict[str, Any]:
    lead, *others = own = [names[j] for j in effect.columns]
    keys = "predictor", "value", "effect", "importance", "together_with"
    cells: tuple[Any, ...] = own, None, np.nan, effect.values, f"{lead} to {own[-1]}"
    if not effect.is_spectrum:
        shown = inputs.shown(effect.columns[0], effect.grid).tolist()
        cells = lead, shown, effect.values, effect.importance, ", ".join(others)
    return dict(zip(keys, cells, strict=True))


def frame_effects(group: GroupModel, frame: Frame) -> list[Effect]:
    """Return the effect of each of a frame's columns; in a record, once it has settled."""

    def predict(data: Floats) -> Floats:
        return group.predict(group.steady(replace(frame, data=data)))

    return local_effects(predict, frame.data, [kind == "category" for kind in frame.kinds])
