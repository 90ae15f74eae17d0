"""Count what a model meets in a new table that it did not meet in training."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from nearfit.io.table import counted, listing
from nearfit.workbench.model import Inputs, TableModel

_MOST_EXAMPLES = 5


class Novelties:
    """Tallies over the blocks of a file."""

    def __init__(self, model: TableModel) -> None:
        self.model = model
        self.counts: Counter[tuple[str, str]] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)

    def add(self, inputs: Inputs) -> None:
        homeless = np.ones(len(inputs.groups), bool)
        for group, rows, values in self.model.split(inputs):
            homeless[rows] = False
            for column, cells in zip(group.columns, values, strict=True):
                self.counts["gap", column.name] += np.isnan(column.encode(cells)).any(axis=1).sum()
                if column.kind == "category":
                    self._unseen(
                        "category",
                        column.name,
                        cells[(column.positions(cells) < 0) & (cells != "")],
                    )
                else:
                    slack = 0.05 * (column.highest - column.lowest)
                    outside = (cells < column.lowest - slack) | (cells > column.highest + slack)
                    self.counts["range", column.name] += outside.sum()
        self._unseen("group", str(self.model.by), inputs.groups[homeless])

    def _unseen(self, kind: str, name: str, labels: np.ndarray) -> None:
        self.counts[kind, name] += len(labels)
        self.examples[name] = list(dict.fromkeys([*self.examples[name], *labels]))[:_MOST_EXAMPLES]

    def messages(self) -> Iterator[str]:
        for (kind, name), count in (+self.counts).items():
            rows, such = counted(count, "row"), listing(self.examples[name])
            yield {
                "gap": f"{name!r} is missing in {rows}: left without a prediction.",
                "category": f"{name!r} has unseen categories ({such}) in {rows}: taken as average.",
                "range": f"{name!r} is beyond the training range in {rows}: extrapolated.",
                "group": f"{name!r} has groups with no model ({such}) in {rows}: no prediction.",
            }[kind]
