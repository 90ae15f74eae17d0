"""Numba's compiler, less the work that kernels do not need: users wait for it on a first call."""

from typing import Any

from llvmlite import binding, ir
from numba.core import codegen, compiler


class _KernelLibrary(codegen.JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        # Code that is written in vectors gains nothing from being unrolled or vectorised again.
        for function in module.functions:
            steps = (step for block in function.blocks for step in block.instructions)
            if any(isinstance(step.type, ir.VectorType) for step in steps):
                function.attributes.add("optsize")
        super().add_ir_module(module)


def _set_linkage(module: Any, linkage: Any) -> None:
    visible = binding.Linkage.external, binding.Linkage.linkonce_odr
    for function in module.functions:
        if not function.is_declaration and function.linkage in visible:
            function.linkage = linkage


class _HelperLibrary(_KernelLibrary):
    """A helper is optimised, and turned into machine code, only as part of its kernels."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # What callers link.
        _set_linkage(self._shared_module, binding.Linkage.linkonce_odr)
        _set_linkage(self._final_module, binding.Linkage.available_externally)


class Compiler(compiler.Compiler):
    """The usual passes, into one of the libraries above."""

    def define_pipelines(self) -> Any:
        state = self.state
        kind = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()
