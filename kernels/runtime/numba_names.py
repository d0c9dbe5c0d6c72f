"""The private names of Numba that `compiler` and `pipeline` use, checked before they are used."""

import warnings
from pkgutil import resolve_name

import numba

_ADVICE = "Install a Numba from 0.61 to 0.68, or a newer fastcluster-engine."

_ESSENTIAL = (
    "llvmlite.binding.ffi:lib._lock._lock",
    "numba._dispatcher:compute_fingerprint",
    "numba.core.base:BaseContext.populate_array",
    "numba.core.caching:NullCache",
    "numba.core.ccallback:CFunc.compile",
    "numba.core.compiler:Compiler",
    "numba.core.compiler_lock:global_compiler_lock._lock",
    "numba.core.registry:CPUDispatcher.get_call_template",
    "numba.core.registry:CPUDispatcher.get_overload",
    "numba.core.sigutils:normalize_signature",
)
_FOR_DISK_CACHE = (
    "numba.core.bytecode:FunctionIdentity._unique_ids",
    "numba.core.caching:CompileResultCacheImpl._locator_classes",
    "numba.core.caching:CompileResultCacheImpl.locator",
    "numba.core.codegen:JITCPUCodegen.magic_tuple",
    "numba.core.codegen:JITCodeLibrary.has_dynamic_globals",
    "numba.core.compiler:CompileResult._rebuild",
    "numba.core.compiler:CompileResult._reduce",
    "numba.core.serialize:dumps",
)
_FOR_PIPELINE = (
    "numba.core.base:BaseContext.insert_user_function",
    "numba.core.codegen:JITCodeLibrary._finalize_final_module",
    "numba.core.codegen:JITCodeLibrary._finalized",
    "numba.core.codegen:JITCodeLibrary._optimize_final_module",
    "numba.core.codegen:JITCodeLibrary._optimize_functions",
    "numba.core.codegen:JITCodeLibrary.enable_object_caching",
    "numba.core.compiler:Compiler.compile_extra",
    "numba.core.compiler:Compiler.define_pipelines",
    "numba.core.compiler:Flags.no_compile",
    "numba.core.compiler_machinery:register_pass",
    "numba.core.ir:Assign",
    "numba.core.lowering:Lower._find_singly_assigned_variable",
    "numba.core.lowering:Lower.delvar",
    "numba.core.registry:CPUDispatcher.add_overload",
    "numba.core.typed_passes:NativeLowering.lowering_class",
)


def _complaint(names: tuple[str, ...], consequence: str) -> str | None:
    for name in names:
        try:
            resolve_name(name)
        except (ImportError, AttributeError):
            lack = f"Numba {numba.__version__} lacks {name.replace(':', '.')}"
            return f"{lack}, so fastcluster-engine {consequence}. {_ADVICE}"
    return None


def _present(names: tuple[str, ...], consequence: str) -> bool:
    if complaint := _complaint(names, consequence):
        warnings.warn(complaint, RuntimeWarning, stacklevel=2)
    return not complaint


if _fatal := _complaint(_ESSENTIAL, "cannot compile its kernels"):
    raise ImportError(_fatal)
CAN_CACHE = _present(_FOR_DISK_CACHE, "compiles its kernels again in each process")
HAS_PIPELINE = _present(_FOR_PIPELINE, "compiles its kernels more slowly")
