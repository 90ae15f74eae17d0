"""Count what a model meets in a new table that it did not meet in training."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from nearfit._words import counted, listing
from nearfit.table.values import Values
from nearfit.workbench.dataset import Dataset
from nearfit.workbench.model import TableModel
from nearfit.workbench.parts import split

_MOST_EXAMPLES = 5


class Novelties:
    """Tallies over the blocks of a file."""

    def __init__(self, model: TableModel) -> None:
        self.model = model
        self.counts: Counter[tuple[str, str]] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)

    def add(self, data: Dataset) -> None:
        homeless = np.ones(data.y.size, bool)
        for group, rows in split(self.model.groups, data.parts, data.y.size):
            homeless[rows], frame = False, data.inputs.take(rows)
            for j, (name, column) in enumerate(zip(frame.names or [], group.columns, strict=False)):
                values = frame.column(j)
                if column.kind == "category":
                    self._unseen("category", name, values, column.positions(values) < 0)
                    continue
                slack, cells = 0.05 * (column.highest - column.lowest), values.numbers
                outside = (cells < column.lowest - slack) | (cells > column.highest + slack)
                self.counts["range", name] += outside.sum()
                self.counts["gap", name] += np.isnan(cells).sum()
        if data.parts is not None:
            self._unseen("group", str(self.model.by), data.parts, homeless)

    def _unseen(self, kind: str, name: str, values: Values, rows: np.ndarray) -> None:
        self.counts[kind, name] += rows.sum()
        labels = [values.labels[int(i)] for i in np.unique(values.numbers[rows])[:_MOST_EXAMPLES]]
        self.examples[name] = list(dict.fromkeys([*self.examples[name], *labels]))[:_MOST_EXAMPLES]

    def messages(self) -> Iterator[str]:
        for (kind, name), count in (+self.counts).items():
            rows, such = counted(count, "row"), listing(self.examples[name])
            yield {
                "gap": f"{name!r} is missing in {rows}: judged from the other columns, if any.",
                "category": f"{name!r} has unseen categories ({such}) in {rows}: less certain.",
                "range": f"{name!r} is beyond the training range in {rows}: extrapolated.",
                "group": f"{name!r} has groups with no model ({such}) in {rows}: no prediction.",
            }[kind]
