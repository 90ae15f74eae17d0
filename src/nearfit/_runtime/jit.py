"""The decorators behind every compiled function, and the notice shown while they compile."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import caching, event

from nearfit._runtime.compiler import Compiler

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
    "pipeline_class": Compiler,
}


@cache
def _source_digest() -> str:
    # A kernel holds the helpers and constants of every module that its own imports, at any remove.
    root = Path(__file__).parents[1]
    sources = {
        ".".join(path.relative_to(root).with_suffix("").parts).encode(): path.read_bytes()
        for path in root.rglob("*.py")
    }
    used = {
        name for name, text in sources.items() if b"_runtime.jit" in text or b"from numba" in text
    }
    waiting = list(used)
    while waiting:
        for name in re.findall(rb"\nfrom nearfit\.([\w.]+) import", sources[waiting.pop()]):
            if name in sources and name not in used:
                used.add(name)
                waiting.append(name)
    return hashlib.sha256(b"".join(sources[name] for name in sorted(used))).hexdigest()


class _Cache(caching.FunctionCache):
    """Numba's disk cache, which is stale once any kernel source changes, or if it is damaged."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = caching.IndexDataCacheFile(
            self.cache_path, self._impl.filename_base, _source_digest()
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:  # Numba would first import all that it can compile, which takes a third of a second.
            return self._load_overload(signature, context)
        except Exception:  # Unpickling a cut file may raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk costs only the next start.
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, release the GIL in it and cache it on disk."""
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Neither the package's folder nor the user's can be written.
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a small helper straight into its callers."""
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


class _CompileNotice(event.Listener):
    shown = False

    def on_start(self, started: Any) -> None:
        # Every compilation in the process comes by here, and others' may have no module.
        module = str(getattr(started.data["dispatcher"], "__module__", ""))
        if not self.shown and module.startswith("nearfit."):
            self.shown = True
            print(
                "nearfit: compiling for this machine; each routine needs this once.",
                file=sys.stderr,
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
