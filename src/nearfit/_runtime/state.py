"""The plain records that fitted models are made of."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, Generic, TypeVar

import numpy as np

Value = TypeVar("Value")


class derived(Generic[Value]):
    """A value computed from a record's fields on first use.

    Unlike `functools.cached_property` in Python 3.11, it takes no lock shared by all instances:
    two threads may compute the same value, but neither waits and a fork cannot strand it.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute

    def __get__(self, record: Any, owner: type | None = None) -> Value:
        if record is None:
            return self  # type: ignore[return-value]
        return vars(record).setdefault(self.compute.__name__, self.compute(record))


class State:
    """A dataclass whose fields are its whole state: derived values are never pickled or saved.

    An array field is annotated with the names of its dimensions; those of one name are equal.
    """

    def is_consistent(self) -> bool:
        """Check, for a loaded record, what its fields' types and shapes do not."""
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            # Read-only arrays (memory maps, buffers off the wire) would recompile every kernel.
            read_only = isinstance(value, np.ndarray) and not value.flags.writeable
            vars(self)[name] = np.array(value) if read_only else value
