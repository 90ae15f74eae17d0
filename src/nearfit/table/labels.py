"""Columns of labels, and which of their spellings may stand for one level."""

import csv
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from nearfit._runtime.types import Ints
from nearfit.table.text import MISSING
from nearfit.table.values import Values

_BLANKS = MISSING - {"none", "nil"}  # Those two are usual answers.
_REMEMBERED = 1 << 12  # Spellings of labels, which come again in each block and each call.
_PADDING = re.compile("^0+(?=[0-9]+$)")
_WHOLE = re.compile(r"^(-?[0-9]+)\.0+$")


def label_key(label: str) -> str:
    """Return what the spellings of a level share: lower case, 7 for 007, and "" if missing."""
    key = " ".join(normalize("NFKC", label).split()).casefold()
    return "" if key in _BLANKS else _PADDING.sub("", key)


@lru_cache(maxsize=_REMEMBERED)
def _spelled(cell: str) -> tuple[str, str]:
    # What a label is sorted by, and the label.
    label = _WHOLE.sub(r"\1", " ".join(normalize("NFC", cell).split()))
    return label_key(label) and label.casefold(), label


def _factorized(column: pd.Series) -> tuple[Ints, list[Any]]:
    # Each row's place among the distinct cells, of which None is the missing one.
    if isinstance(column.dtype, pd.StringDtype) and column.dtype.storage == "pyarrow":
        cells = column.array.__arrow_array__().combine_chunks()
        coded = cells.dictionary_encode(null_encoding="encode")
        return coded.indices.to_numpy(), coded.dictionary.to_pylist()
    codes, distinct = pd.factorize(column)
    return codes, [*distinct, *[None] * bool((codes < 0).any())]


def read_labels(column: pd.Series) -> Values:
    """Read any column as labels. A run of white space is one space, 7.0 is 7, missing is ""."""
    codes, distinct = _factorized(column)
    spelled = [_spelled("" if value is None else str(value)) for value in distinct]
    texts = [text for _, text in spelled]
    labels = [label for _, label in sorted(set(spelled))]
    places = {label: place for place, label in enumerate(labels)}
    return Values("category", np.array([places[text] for text in texts], float)[codes], labels)


class Levels:
    """A model's levels. A new label is its own level, or else the only one with its key."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.exact = {label: place for place, label in enumerate(labels)}
        self.by_key: dict[str, int] = {}
        for place, label in enumerate(labels):
            if key := label_key(label):
                self.by_key[key] = -1 if key in self.by_key else place
        self.by_key[""] = self.exact.get("", -1)  # So a blank is never taken for the country NA.

    def find(self, label: str) -> int:
        """Return the label's place, or -1 if it is unseen."""
        return self.exact[label] if label in self.exact else self.by_key.get(label_key(label), -1)

    def positions(self, values: Values) -> Ints:
        """Return each row's place, or -1 for an unseen label."""
        places = np.array([self.find(label) for label in values.labels], np.int64)
        return places[values.numbers.astype(np.int64)]


def spelling_sets(values: Values) -> list[list[int]]:
    """Return the places of the labels in use that share a key, where there are several."""
    sets: dict[str, list[int]] = {}
    for place in np.flatnonzero(np.bincount(values.numbers.astype(np.int64))).tolist():
        sets.setdefault(label_key(values.labels[place]), []).append(place)
    return [places for places in sets.values() if len(places) > 1]


def differs_in_each_row(values: Values) -> str | None:
    """Return an example if nearly every label is unique, so that none can predict another row."""
    counts = np.bincount(values.numbers.astype(np.int64), minlength=len(values.labels))
    counts = counts * np.array([bool(label) for label in values.labels])
    is_unique = counts.sum() > 8 and np.count_nonzero(counts) > 0.9 * counts.sum()
    return values.labels[np.flatnonzero(counts)[-1]] if is_unique else None


def relabelled(values: Values, names: Mapping[str, str]) -> Values:
    """Return the column with some labels replaced."""
    renamed = read_labels(
        pd.Series([names.get(label, label) for label in values.labels], dtype=object)
    )
    return renamed._replace(numbers=renamed.numbers[values.numbers.astype(np.int64)])


def joined_label(labels: Sequence[str]) -> str:
    """Return the label of a combination: "a, b", with quotes where a comma would mislead."""
    if len(labels) == 1:
        return labels[0]
    quoted = ('"' + one.replace('"', '""') + '"' if {*one} & {*',"'} else one for one in labels)
    return ", ".join(quoted)


def split_label(label: str, count: int) -> list[str]:
    """Return the labels that were joined, of so many columns."""
    if count == 1:
        return [label]
    return [*next(csv.reader([label], skipinitialspace=True)), *[""] * count][:count]


def crossed(columns: Sequence[Values]) -> Values | None:
    """Return one column with a label for each combination that occurs; None without columns."""
    if len(columns) < 2:
        return columns[0] if columns else None
    table = np.column_stack([column.numbers for column in columns]).astype(np.int64)
    combinations, numbers = np.unique(table, axis=0, return_inverse=True)
    labels = [
        joined_label([column.labels[place] for column, place in zip(columns, row, strict=True)])
        for row in combinations
    ]
    return Values("category", numbers.ravel().astype(float), labels)


def label_columns(names: Sequence[str], labels: Sequence[str]) -> dict[str, list[str]]:
    """Return joined labels as the columns that they came from."""
    rows = [split_label(label, len(names)) for label in labels]
    return {name: [row[j] for row in rows] for j, name in enumerate(names)}
