"""Compiled code trusts its arrays, so a loaded model's types and shapes are verified."""

import types
import typing
from functools import cache
from typing import Any

import numpy as np

from nearfit._runtime.state import State
from nearfit._runtime.types import Ints
from nearfit.models.fit import Fit
from nearfit.storage.schema import LAYOUTS, TAGS

_INHERITED = "features", "used"  # Dimensions that a state shares with those inside it.


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field: hints[field] for field in LAYOUTS[TAGS[kind]].fields.values()}


def _outer_type(hint: Any) -> Any:
    origin = typing.get_origin(hint)
    return np.ndarray if origin is typing.Annotated else origin or hint


def check_types(value: Any, hint: Any, sizes: dict[str, int]) -> None:
    """Raise unless the value is of this type, with its named dimensions of these sizes."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is typing.Annotated:
        dtype = np.int64 if arguments[0] == Ints else np.float64
        if not isinstance(value, np.ndarray) or value.dtype != dtype:
            raise TypeError("an array is missing or has the wrong type")
        for name, size in zip(arguments[1].split(), value.shape, strict=True):
            if name != "_" and size != (
                int(name) if name.isdigit() else sizes.setdefault(name, size)
            ):
                raise ValueError("an array has the wrong shape")
    elif origin in (types.UnionType, typing.Union):
        fitting = [a for a in arguments if isinstance(value, _outer_type(a))]
        check_types(value, (fitting or arguments)[0], sizes)
    elif hint is Any:  # An estimator was checked when it was read.
        if isinstance(value, State):
            check_types(value, State, sizes)
    elif isinstance(hint, typing.TypeVar):
        check_types(value, State, sizes)
    elif not isinstance(value, int | float if hint is float else origin or hint):
        raise TypeError(f"found {type(value).__name__} in place of {hint.__name__}")
    elif origin is list:
        for item in typing.cast(list[Any], value):
            check_types(item, arguments[0], sizes)
    elif isinstance(value, State):
        sizes = {name: size for name, size in sizes.items() if name in _INHERITED}
        if isinstance(value, Fit):
            sizes = {"features": value.encoder.order.size}
        for name, field_type in _field_types(typing.cast(Any, type(value))).items():
            check_types(getattr(value, name), field_type, sizes)
        if not value.is_consistent():
            raise ValueError(f"its {type(value).__name__} is inconsistent")
