"""The frozen dataclasses that fitted models are made of."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, Generic, TypeVar

import numpy as np

Value = TypeVar("Value")


def cached_on(state: object, name: str, compute: Callable[[], Value]) -> Value:
    """Return compute(), which is kept with the state but is no part of it.

    Unlike `functools.cached_property` in Python 3.11, this takes no lock shared by all instances:
    two threads may compute the same value, but neither waits and a fork cannot strand it.
    """
    cache = vars(state)
    return cache[name] if name in cache else cache.setdefault(name, compute())


class derived(Generic[Value]):
    """A value computed from a state's fields on first use."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute

    def __get__(self, state: Any, owner: type | None = None) -> Value:
        if state is None:
            return self  # type: ignore[return-value]
        return cached_on(state, self.compute.__name__, lambda: self.compute(state))


class State:
    """A frozen dataclass whose fields are its whole state: derived values are never pickled.

    An array field is annotated with the names of its dimensions; those of one name are equal.
    """

    def is_consistent(self) -> bool:
        """Check, for a loaded state, what its fields' types and shapes do not."""
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            # Read-only arrays (memory maps, buffers off the wire) would recompile every kernel.
            read_only = isinstance(value, np.ndarray) and not value.flags.writeable
            vars(self)[name] = np.array(value) if read_only else value
