"""Numba's compiler, without the work that kernels have no use for. It takes under half the time.

Numba optimises every function and makes machine code of it, then inlines it and does both again.
Here only a whole kernel goes to LLVM's optimiser, with Numba's own settings.

This and ``lowering`` only subclass Numba, so other code's functions are compiled as ever.
"""

import gc
from functools import cache
from typing import Any

from numba.core import codegen, compiler, typed_passes, types, typing, untyped_passes
from numba.core.targetconfig import ConfigStack
from numba.extending import models, register_model

from linrank.kernels.jit.lowering import Lowering

# Kernels have no closures, `with` blocks, array expressions or references to count.
_NEEDLESS = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    typed_passes.NopythonRewrites,
    typed_passes.NoPythonSupportedFeatureValidation,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
)


class KernelCompiler(compiler.CompilerBase):
    def compile_extra(self, function: Any) -> Any:
        """Garbage is collected after a kernel, since most of what it makes lives that long."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        state = self.state
        context = state.targetctx  # A copy, made for this function.
        state.typingctx = context.typing_context = _remembering(state.typingctx)
        library = _InlineLibrary if state.flags.forceinline else _KernelLibrary
        state.library = library(context.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()

        # A callee is compiled once for each set of flags that its callers have, so they get one.
        as_caller = ConfigStack().top()
        as_caller.forceinline = as_caller.no_cpython_wrapper = as_caller.release_gil = True

        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [
            (Lowering if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
            if step not in _NEEDLESS
        ]
        pipeline.finalize()
        return [pipeline]


class _Function(types.Function):
    """Numba tries dozens of templates each time that it meets an operator. This does so once."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, arguments: Any, named: Any) -> Any:
        call = *arguments, *dict(named).items()
        if call not in self._signatures:
            self._signatures[call] = super().get_call_type(context, arguments, named)
        return self._signatures[call]


register_model(_Function)(models.OpaqueModel)


class _Typing(typing.Context):
    """Numba's own context, but for the class of its functions."""

    def __init__(self, shared: Any) -> None:
        self.__dict__ = shared.__dict__

    def resolve_value_type(self, value: Any) -> Any:
        kind = super().resolve_value_type(value)
        return _function(kind.templates) if type(kind) is types.Function else kind


_function: Any = cache(_Function)
_remembering: Any = cache(_Typing)


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole kernel include these."""


class _InlineLibrary(_Library):
    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":  # It only unpacks arguments, but is often the longer part.
            for function in module.functions:
                if not function.is_declaration:
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)

    def add_linking_library(self, library: Any) -> None:
        """A caller comes before its callees, since what nothing calls yet is not linked."""
        super().add_linking_library(library)
        if isinstance(library, _InlineLibrary):
            for callee in dict.fromkeys(library._linking_libraries):
                self.add_linking_library(callee)
