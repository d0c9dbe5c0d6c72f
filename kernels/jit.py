"""The decorators that compile Python for the CPU."""

import gc
import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite.binding import ffi
from numba.core import sigutils
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.misc import unliteral
from numba.extending import overload, register_jitable

from fastcluster_engine.kernels.runtime import forking

forking.long_locks.append(global_compiler_lock._lock)
forking.brief_locks.append(ffi.lib._lock._lock)

_ROOT = Path(__file__).parent

# With no runtime there is no reference counting, and no allocation: callers pass scratch in.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_INLINED = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
_compile = partial(numba.jit, no_cfunc_wrapper=True, **_OPTIONS)


@cache
def _digest(folder: Path) -> str:
    sources = (
        path for home in (folder, _ROOT / "cpu", _ROOT) for path in sorted(home.glob("*.py"))
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def _tag(function: Callable[..., Any]) -> None:
    # Numba's cache notices a change only in the function's own file, so the cached name carries a
    # digest of all that it may call: the files of its own folder, of `cpu/` and of this one.
    digest = _digest(Path(function.__code__.co_filename).parent)
    function.__qualname__ = f"{function.__name__}_{digest}"


def _uncollected(compile_: Callable[..., Any], *signature: Any) -> Any:
    """Compile without collecting garbage meanwhile, which would add a sixth to the time."""
    with global_compiler_lock:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return compile_(*signature)
        finally:
            if collecting:
                gc.enable()


def _cached(compiled: Any) -> Any:
    compiled.compile = partial(_uncollected, compiled.compile)
    try:
        compiled.enable_caching()
    except RuntimeError:  # Nowhere is writable, so each process compiles.
        return compiled
    # Numba would first import its whole compiler, which takes longer than loading every kernel.
    compiled._cache.load_overload = partial(_load, compiled._cache)
    return compiled


def _load(store: Any, signature: Any, context: Any) -> Any:
    with store._guard_against_spurious_io_errors():
        return store._load_overload(signature, context)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    _tag(function)
    return _cached(_compile(nogil=True)(function))


def entry_point(function: Callable[..., Any], signature: Any) -> Callable[..., Any]:
    """A `kernel` for one signature, which a call does not check."""
    # A cache file of its own, since the signature may name classes from any folder.
    name = f"{function.__name__}_{hashlib.sha256(str(signature).encode()).hexdigest()[:12]}"
    return kernel(FunctionType(function.__code__, function.__globals__, name)).compile(signature)


@cache
def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a C function, which kernels call by its `address` rather than compile in."""
    _tag(function)
    compiled = CFunc(function, sigutils.normalize_signature(signature), {}, dict(_OPTIONS))
    _cached(compiled).compile()
    return compiled


def _for_any_constant(compiled: Any) -> Any:
    """Numba would compile a callee again for each constant that it is given."""
    template = compiled.get_call_template
    compiled.get_call_template = lambda given, named: template(tuple(map(unliteral, given)), named)
    return compiled


def part(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls."""
    return _for_any_constant(_compile(no_cpython_wrapper=True)(function))


def inlined(function: Callable[..., Any]) -> Any:
    """A `part` that is always inlined, as one that takes or returns vectors must be."""
    return _for_any_constant(numba.jit(**_INLINED)(function))


def anywhere(function: Callable[..., Any]) -> Any:
    """A function that is `inlined` in compiled code, and stays plain Python elsewhere."""
    return register_jitable(**_INLINED)(function)


def by_type(versions: dict[type, Callable[..., Any]]) -> Any:
    """An `inlined` function with a version for each named tuple class of its first argument."""

    def function(*_: Any) -> None:
        raise TypeError("Only compiled code can call this.")

    overload(function, _INLINED, strict=False)(lambda *kinds: versions[kinds[0].instance_class])
    return function
