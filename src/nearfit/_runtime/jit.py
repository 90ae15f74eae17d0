"""The decorators behind every compiled function, and the notice shown while they compile."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from nearfit._runtime.numba_hooks import cache_on_disk, lean_options, on_compile
from nearfit._runtime.sources import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# Passed a literal 0, a helper would be compiled a second time, for that one value.
ZERO: Any = np.intp(0)

# Sums may be reordered and fused, so that loops vectorise; NaN and inf keep their meaning.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, release the GIL in it and cache it on disk."""
    dispatcher = njit(nogil=True, **_OPTIONS, **lean_options())(function)
    if function.__closure__ is None:  # The source does not tell what a closure holds.
        with suppress(OSError):  # There is no source file.
            cache_on_disk(dispatcher, source_digest(Path(inspect.getfile(function))))
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, njit(**_OPTIONS, **lean_options(is_helper=True))(function))


def inline(function: Function) -> Function:
    """Compile a small helper straight into its callers."""
    options = lean_options(is_helper=True, is_inlined=True)
    return cast(Function, njit(**_OPTIONS, **options)(function))


@cache
def _show_notice_once() -> None:
    print("nearfit: compiling for this machine; each routine needs this once.", file=sys.stderr)


on_compile(lambda module: _show_notice_once() if module.startswith("nearfit.") else None)
