"""Count what a model meets in a new table that it did not meet in training."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from nearfit._runtime.messages import counted, listing
from nearfit.table.dataset import Dataset
from nearfit.table.thresholds import MAX_LISTED
from nearfit.table.values import Values
from nearfit.workbench.model import TableModel
from nearfit.workbench.parts import split

_WORDS = {
    "gap": ("is missing", "judged from the other columns, if any"),
    "category": ("has unseen categories", "less certain"),
    "range": ("is beyond the training range", "extrapolated"),
    "group": ("has groups with no model", "no prediction"),
}


class Novelties:
    """Tallies over the blocks of a file."""

    def __init__(self, model: TableModel) -> None:
        self.model = model
        self.counts: Counter[tuple[str, str]] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)

    def add(self, data: Dataset) -> None:
        homeless = np.ones(data.y.size, bool)
        for group, rows in split(self.model.groups, data):
            homeless[rows] = False
            frame = data.inputs.take(rows)
            for j, (name, column) in enumerate(zip(frame.names or [], group.columns, strict=False)):
                values = frame.column(j)
                if column.kind == "category":
                    self._unseen("category", name, values, column.positions(values) < 0)
                    continue
                slack = 0.05 * (column.highest - column.lowest)
                cells = values.numbers
                outside = (cells < column.lowest - slack) | (cells > column.highest + slack)
                self.counts["range", name] += outside.sum()
                self.counts["gap", name] += np.isnan(cells).sum()
        if data.parts is not None:
            self._unseen("group", ", ".join(data.by), data.parts, homeless)

    def _unseen(self, kind: str, name: str, values: Values, rows: np.ndarray) -> None:
        self.counts[kind, name] += rows.sum()
        labels = [values.labels[int(i)] for i in np.unique(values.numbers[rows])[:MAX_LISTED]]
        self.examples[name] = list(dict.fromkeys([*self.examples[name], *labels]))[:MAX_LISTED]

    def messages(self) -> Iterator[str]:
        """Yield one for each kind of novelty."""
        for kind, (what, result) in _WORDS.items():
            counts = {
                name: count for (other, name), count in (+self.counts).items() if other == kind
            }
            names = sorted(counts, key=lambda name: -counts[name])
            if names:
                such = f" ({listing(self.examples[names[0]])})" * (kind in ("category", "group"))
                others = f", and so for {listing(names[1:], 4)}" * (len(names) > 1)
                rows = counted(counts[names[0]], "row")
                yield f"{names[0]!r} {what}{such} in {rows}{others}: {result}."
