"""The decorators behind every compiled function, and the notice shown while they compile."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Passed a literal 0, a helper would be compiled a second time, for that one value.
ZERO: Any = np.intp(0)

# Sums may be reordered and fused, so that loops vectorise; NaN and inf keep their meaning.
# Without the runtime (_nrt) arrays are not reference-counted: callers supply all memory.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, release the GIL in it and cache it on disk."""
    try:
        return cast(Function, njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return cast(Function, njit(nogil=True, **_OPTIONS)(function))


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a small helper straight into its callers."""
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


class _CompileNotice(event.Listener):
    shown = False

    def on_start(self, started: Any) -> None:
        if not self.shown and started.data["dispatcher"].__module__.startswith("nearfit."):
            self.shown = True
            print(
                "nearfit: compiling for this machine; each routine needs this once.",
                file=sys.stderr,
            )

    def on_end(self, ended: Any) -> None:
        pass


_notice = _CompileNotice()
event.register("numba:compile", _notice)


def has_compiled() -> bool:
    """Say whether this process found some kernel missing from the cache."""
    return _notice.shown
