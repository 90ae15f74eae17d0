"""Every use of Numba's internals. Each only saves time, and is dropped if Numba has changed it.

With none of them, a kernel is a plain `njit` function that each process compiles anew. Numba's
documented `cache=True` is no substitute: it misses a change to a helper in another file.
"""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import binding, ir

from nearfit._runtime.atomic import replacing


@cache
def cpu_features() -> str:
    """Return the instruction sets that Numba compiles for, such as "+avx2,-avx512f", if known."""
    with suppress(Exception):
        from numba.core import codegen, config

        chosen = config.CPU_FEATURES
        return str(codegen.get_host_cpu_features() if chosen is None else chosen)
    return ""


def on_compile(callback: Callable[[str], None]) -> None:
    """Call back with the name of its module whenever any function starts to compile."""
    with suppress(Exception):
        from numba.core import event

        class Listener(event.Listener):
            def on_start(self, started: Any) -> None:
                with suppress(Exception):  # Nor may a notice that cannot be written stop a fit.
                    callback(started.data["dispatcher"].__module__)

            def on_end(self, ended: Any) -> None:
                pass

        event.register("numba:compile", Listener())


def lean_options(is_helper: bool = False, is_inlined: bool = False) -> dict[str, Any]:
    """Return those options of `njit`, for less compiling and faster code, that this Numba knows."""
    wanted = {
        "_nrt": False,  # Arrays are not reference-counted: callers supply all memory.
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": is_helper,
        "forceinline": is_inlined,
    }
    options: dict[str, Any] = {}
    with suppress(Exception):
        from numba.core.registry import cpu_target

        options |= {
            name: value for name, value in wanted.items() if hasattr(cpu_target.options, name)
        }
    if (compiler := _lean_compiler()) is not None:
        options["pipeline_class"] = compiler
    return options


def _set_linkage(module: Any, linkage: Any) -> None:
    visible = binding.Linkage.external, binding.Linkage.linkonce_odr
    for function in module.functions:
        if not function.is_declaration and function.linkage in visible:
            function.linkage = linkage


@cache
def _lean_compiler() -> type | None:
    # Numba's compiler, less the work that kernels do not need: users wait for it on a first call.
    with suppress(Exception):
        from numba.core import codegen, compiler

        class KernelLibrary(codegen.JITCodeLibrary):
            def add_ir_module(self, module: Any) -> None:
                # Code that is written in vectors gains nothing from being unrolled or vectorised.
                for function in module.functions:
                    steps = (step for block in function.blocks for step in block.instructions)
                    if any(isinstance(step.type, ir.VectorType) for step in steps):
                        function.attributes.add("optsize")
                super().add_ir_module(module)

        class HelperLibrary(KernelLibrary):
            # A helper is optimised, and turned into machine code, only as part of its kernels.
            def _optimize_final_module(self) -> None:
                self.for_callers = self._shared_module = self._final_module.clone()
                _set_linkage(self.for_callers, binding.Linkage.linkonce_odr)
                _set_linkage(self._final_module, binding.Linkage.available_externally)

        class Compiler(compiler.Compiler):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options)
                self.make_plain = partial(compiler.Compiler, *arguments, **options)

            def compile_extra(self, function: Any, *arguments: Any, **options: Any) -> Any:
                with suppress(Exception):  # An error in the function itself is raised again below.
                    state = self.state
                    is_helper = state.flags.no_cpython_wrapper
                    kind = HelperLibrary if is_helper else KernelLibrary
                    library = state.library = kind(state.targetctx.codegen(), function.__qualname__)
                    library.enable_object_caching()
                    result = super().compile_extra(function, *arguments, **options)
                    # A caller that linked any other module would jump to code that was never made.
                    if not is_helper or library._get_module_for_linking() is library.for_callers:
                        return result
                return self.make_plain().compile_extra(function, *arguments, **options)

        if "pipeline_class" in inspect.signature(numba.jit).parameters:
            return Compiler
    return None


def cache_on_disk(dispatcher: Any, source_digest: bytes) -> None:
    """Store a kernel's machine code between runs, where Numba would, under its source's digest."""
    with suppress(Exception):  # Also if no folder can be written.
        dispatcher._cache = _disk_cache()(dispatcher.py_func, source_digest)


def is_cold(dispatcher: Any) -> bool:
    """Say whether a kernel has a cache on disk, with none of its code in it yet."""
    with suppress(Exception):
        return not dispatcher._cache.has_code()
    return False


@cache
def _disk_cache() -> type:
    # Numba's own cache writes an index and then the code. If the disk fills between the two, the
    # new index points at old code. Here one file holds the code and a checksum of all it came from.
    from numba.core import caching, serialize

    counts_references = "_nrt" not in lean_options()
    toolchain = numba.__version__, llvmlite.__version__, cpu_features(), sorted(lean_options())

    class DiskCache(caching.NullCache):
        def __init__(self, function: Any, source_digest: bytes) -> None:
            self.name = f"{function.__module__}.{function.__name__}"
            self.codec = caching.CompileResultCacheImpl(function)
            self.stamp = source_digest + repr(toolchain).encode()

        def path(self, signature: Any, codegen: Any) -> Path:
            variant = repr((signature, codegen.magic_tuple(), sys.implementation.cache_tag))
            suffix = hashlib.sha256(variant.encode()).hexdigest()[:16]
            return Path(self.codec.locator.get_cache_path(), f"{self.name}.{suffix}.nbc")

        def checksum(self, code: bytes) -> bytes:
            return hashlib.sha256(self.stamp + code).hexdigest().encode()

        def read(self, path: Path) -> bytes | None:
            checksum, _, code = path.read_bytes().partition(b"\n")
            return code if checksum == self.checksum(code) else None

        def has_code(self) -> bool:
            folder = Path(self.codec.locator.get_cache_path())
            return any(map(self.read, folder.glob(f"{self.name}.*.nbc")))

        def load_overload(self, *arguments: Any, **options: Any) -> Any:
            with suppress(Exception):
                signature, context = arguments
                if code := self.read(self.path(signature, context.codegen())):
                    if counts_references:  # Loads Numba's runtime, in a third of a second.
                        context.refresh()
                    return self.codec.rebuild(context, pickle.loads(code))
            return None

        def save_overload(self, *arguments: Any, **options: Any) -> None:
            with suppress(Exception):  # A full disk costs only the next start.
                signature, result = arguments
                if self.codec.check_cachable(result):
                    code = serialize.dumps(self.codec.reduce(result))
                    with replacing(self.path(signature, result.codegen)) as file:
                        file.write_bytes(self.checksum(code) + b"\n" + code)

    return DiskCache
