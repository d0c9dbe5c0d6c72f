"""Numba's pipeline without its needless work, which saves a fifth of the first k-means fit.

Numba optimises a function and makes machine code of it, and does both again inside each caller.
Here they are done once for each kernel.
"""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

from numba.core import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NativeLowering

_UNUSED_PASSES = ("inline_closure_likes", "inline_overloads", "nopython_rewrites")
"""Numba's passes for inner functions, `inline="always"` overloads and array expressions."""


class _KernelLibrary(JITCodeLibrary):
    """A kernel's LLVM IR, which is optimised only after that of its callees is linked in."""

    def _optimize_functions(self, module: Any) -> None:
        pass


class _CalleeLibrary(_KernelLibrary):
    """A callee's, which is neither optimised nor made machine code on its own."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Lower(Lower):
    """Emits fewer loads and stores of whole tuples, which LLVM would take apart field by field."""

    def _find_singly_assigned_variable(self) -> None:
        """These get no stack slot. Add the arguments, and all else that only the entry sets."""
        super()._find_singly_assigned_variable()
        targets = {
            label: [each.target.name for each in block.find_insts(ir.Assign)]
            for label, block in self.blocks.items()
        }
        counts = Counter(itertools.chain(*targets.values()))
        slotless: set[str] = getattr(self, "_singly_assigned_vars", set())
        slotless.update(name for name in targets[self.firstblk] if counts[name] == 1)

    def delvar(self, name: str) -> None:
        """Without Numba's runtime there is no reference to release."""


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name, lowering_class = "fastcluster_engine_lowering", _Lower


class KernelCompiler(Compiler):
    """Numba's pipeline with the classes above, and without the `_UNUSED_PASSES`."""

    library: Any = _KernelLibrary

    def define_pipelines(self) -> Any:
        state, (pipeline,) = self.state, super().define_pipelines()
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, description)
            for step, description in pipeline.passes
            if step.name() not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


class CalleeCompiler(KernelCompiler):
    library = _CalleeLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers look a function up by its entry point. There is none, so the library stands in.
        return result._replace(entry_point=result.library)


class CalleeDispatcher(CPUDispatcher):
    """Keeps the results of `CalleeCompiler`, which have no machine code."""

    def add_overload(self, result: Any) -> None:
        self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        self.overloads[result.signature.args] = result
