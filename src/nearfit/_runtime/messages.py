"""Names and counts in messages."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

Note = Callable[[str], object]


def plain_name(name: str) -> str:
    """Return a column name without its case, spacing and underscores."""
    return re.sub(r"[\s_]+", " ", name).strip().removeprefix("# ").casefold()


def name_words(name: str) -> str:
    """Return a column name as plain words: SampleID as "sample id"."""
    return plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w#.:]", " ", name))


def matches(names: Sequence[str], name: str) -> list[int]:
    """Return the columns of this name, or else those that differ in case or spacing."""
    exact = [j for j, other in enumerate(names) if other.strip() == name.strip()]
    return exact or [j for j, other in enumerate(names) if plain_name(other) == plain_name(name)]


def find(names: Sequence[str], name: str, source: str = "The table") -> int:
    """Return the position of the one column that goes by this name."""
    places = matches(names, name)
    if len(places) > 1:
        raise ValueError(f"{source} has {len(places)} columns named {name!r}. Rename one.")
    if not places:
        close = difflib.get_close_matches(name, names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {listing(names)}."
        raise ValueError(f"{source} has no column {name!r}. {hint}")
    return places[0]


def find_all(names: Sequence[str], wanted: Sequence[str], source: str = "The table") -> list[int]:
    """Return the positions of a model's columns; an error lists all that are missing."""
    if list(names) == list(wanted):
        return list(range(len(names)))
    if missing := [name for name in wanted if not matches(names, name)]:
        raise ValueError(
            f"{source} lacks the model's column{'s' * (len(missing) > 1)} "
            f"{listing(missing, 50)}. It has {listing(names)}."
        )
    places = [find(names, name, source) for name in wanted]
    for name, j in zip(wanted, places, strict=True):  # As when the model has both t and T.
        if names[j] != name and names[j] in wanted:
            raise ValueError(
                f"{source} lacks the model's column {name!r}. It has {listing(names)}."
            )
    return places


def refuse_unknown(
    function: str, given: Iterable[str], synonyms: Mapping[str, str], known: Iterable[str]
) -> None:
    """Raise a TypeError that says what to write in place of the first of these parameters."""
    known = [name for name in known if name != "unknown"]
    for name in given:
        close = [synonyms[name]] if name in synonyms else difflib.get_close_matches(name, known, 1)
        hint = f"Use {close[0]}=." if close else f"It has {listing(known, 20)}."
        raise TypeError(f"{function} has no parameter {name!r}. {hint}")


def shortened(text: str, limit: int = 60) -> str:
    """Cut a long text, for a message or a label."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listing(items: Sequence[Any], limit: int = 12) -> str:
    """Quote the first few items."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(repr(item) for item in items[:limit]) + more


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
