"""What a check found, as a table of events and in words."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nearfit._runtime.messages import counted, listing
from nearfit._stats.sampling import MIN_SAMPLE
from nearfit.monitor.events import EventLog
from nearfit.monitor.findings import KINDS
from nearfit.table.labels import label_columns
from nearfit.table.thresholds import RARE
from nearfit.table.values import as_times
from nearfit.workbench.signature import Signature

SYMPTOMS = {
    "range": "is outside its usual range",
    "relation": "does not fit the other columns",
    "frozen": "is frozen",
    "dead": "has no value",
    "label": "has a value that training never had",
    "drift": "has drifted from its prediction",
}


def event_table(signature: Signature, logs: dict[str, EventLog]) -> pd.DataFrame:
    """Return each unit's events, by their start."""
    logs = logs or {"": EventLog()}
    events = np.concatenate([log.events for log in logs.values()])
    ends = np.column_stack([events["start"], events["end"]])
    if signature.clock is not None and signature.clock.kind == "date":
        ends = (as_times(ends, "date") + np.timedelta64(500, "us")).astype("M8[ms]")
    elif (ends % 1 == 0).all():
        ends = ends.astype(np.int64)
    with np.errstate(invalid="ignore"):
        sizes = np.round(events["total"] / events["sized"], 1)
    table = pd.DataFrame(
        {
            "start": ends[:, 0],
            "end": ends[:, 1],
            "rows": events["rows"].sum(axis=1).astype(np.int64),
            "cause": np.array(signature.causes, object)[events["cause"].astype(np.int64)],
            "size": sizes,
            "kind": np.array(KINDS, object)[events["rows"].argmax(axis=1)],
            "ongoing": np.concatenate([log.ongoing for log in logs.values()]),
        }
    )
    units = [label for label, log in logs.items() for _ in log.events]
    for place, (name, labels) in enumerate(label_columns(signature.by, units).items()):
        table.insert(place, name + "_" * (name in table), labels)
    return table.iloc[np.argsort(events["start"], kind="stable")].reset_index(drop=True)


def made_whole(events: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """Replace each event that carries on one of the `known` with all of that one."""
    keys = [*events.columns[: events.columns.get_loc("start")], "cause"]
    own, whole = (
        table[[*keys, "start", "end"]].reset_index(names="event number")
        for table in (events, known)
    )
    pairs = own.merge(whole, on=keys, suffixes=("", " known"))
    pairs = pairs[(pairs["start known"] < pairs["start"]) & (pairs["end"] <= pairs["end known"])]
    parts = events.drop(pairs["event number"]), known.loc[pairs["event number known"].unique()]
    return pd.concat(parts).sort_values("start", kind="stable", ignore_index=True)


@dataclass
class Tally:
    """What became of a check's rows."""

    flagged: int = 0
    checked: int = 0
    readings: int = 0  # Among those checked.
    unwatched: int = 0  # Their model has no test of the inputs.
    excluded: int = 0  # By `where`. The rest could not be tested:
    blank: int = 0
    alone: int = 0  # A reading without inputs.
    unmodelled: int = 0
    new_groups: dict[str, None] = field(default_factory=dict)

    def is_incomplete(self, is_kept: bool) -> bool:
        """Say whether too much went untested to call the rows healthy.

        A model that `is_kept` keeps a reading until its inputs come.
        """
        missed = self.blank + self.alone * (not is_kept)
        return self.unmodelled > 0 or missed > RARE * (missed + self.checked)

    def untested(self, by: list[str]) -> str:
        """Say how many rows could not be tested, and why."""
        reasons = {
            "with no value to test": self.blank,
            "with a reading but no inputs": self.alone,
            f"of {listing(list(self.new_groups), 5)}, a new {', '.join(by)!r}": self.unmodelled,
        }
        parts = [f"{counted(count, 'row')} {why}" for why, count in reasons.items() if count]
        return f"Not tested: {'; '.join(parts)}." * bool(parts)


def verdict(tally: Tally, signature: Signature, events: pd.DataFrame) -> str:
    """Say what was found, and what was not looked at."""
    target = signature.target.name
    untested = tally.untested(signature.by)
    unwatched = (
        f"The inputs of {counted(tally.unwatched, 'row')} were not tested, as the model has no "
        f"limits for them: those come from `fit`, on at least {MIN_SAMPLE} rows."
    ) * bool(tally.unwatched)
    if not tally.checked:
        why = (
            unwatched
            or untested
            or ("`where=` left none." if tally.excluded else "There were none.")
        )
        return f"No row was checked. {why}"
    is_all_read = tally.readings == tally.checked
    what = f"{counted(tally.checked, 'reading')} of {target!r}"
    text = f"Flagged {tally.flagged:,} of {what if is_all_read else counted(tally.checked, 'row')}"
    if len(events):
        cause, kind = events.groupby(["cause", "kind"], sort=False)["rows"].sum().idxmax()
        text += f", in {counted(len(events), 'event')}. Most often, {cause!r} {SYMPTOMS[kind]}."
    else:
        text += "." if untested or tally.unwatched else ": all is as it was in training."
    if target and not tally.readings:
        text += f" There were no readings of {target!r}, so only the inputs were checked."
    elif target and not is_all_read:
        text += f" They hold {counted(tally.readings, 'reading')} of {target!r}."
    return " ".join(filter(None, [text, unwatched, untested]))
