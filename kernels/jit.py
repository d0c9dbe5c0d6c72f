"""The decorators that compile Python for the CPU."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import sigutils
from numba.core.ccallback import CFunc
from numba.core.types import unliteral
from numba.extending import overload

_ROOT = Path(__file__).parent

# With no runtime there is no reference counting, and no allocation: callers pass scratch in.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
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


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    _tag(function)
    compiled = _compile(nogil=True)(function)
    with suppress(RuntimeError):  # Nowhere is writable, so each process compiles.
        compiled.enable_caching()
    return compiled


@cache
def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a C function, which kernels call by its `address` and so need not be compiled with."""
    _tag(function)
    compiled = CFunc(function, sigutils.normalize_signature(signature), {}, dict(_OPTIONS))
    with suppress(RuntimeError):
        compiled.enable_caching()
    compiled.compile()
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
    return _for_any_constant(_compile(no_cpython_wrapper=True, forceinline=True)(function))


def by_type(versions: dict[type, Callable[..., Any]]) -> Any:
    """An `inlined` function with a version for each named tuple class of its first argument."""

    def function(*_: Any) -> None:
        raise TypeError("Only compiled code can call this.")

    options = {
        "forceinline": True,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        **_OPTIONS,
    }
    overload(function, options, strict=False)(lambda *kinds: versions[kinds[0].instance_class])
    return function
