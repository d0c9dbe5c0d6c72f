"""Running Numba's compiler, with a disk cache of our own. `numba_names` checks what it needs.

Numba's cache watches only a function's own file, trusts what it reads, and numbers its entries in
an index over which processes race. Ours is keyed on everything that decides the code.

Pausing the collector, and compiling a `_Callee` once for all constants, save a fifth of the first
k-means fit.
"""

import gc
import itertools
import logging
import pickle
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

from fastcluster_engine.kernels.runtime.numba_names import CAN_CACHE, HAS_PIPELINE

# isort: split
import llvmlite
import numba
import numpy as np
from llvmlite.binding import ffi
from numba import config, types
from numba._dispatcher import compute_fingerprint
from numba.core import caching, sigutils
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from fastcluster_engine.kernels.runtime import forking, sources
from fastcluster_engine.kernels.runtime.store import Store

if CAN_CACHE:
    from numba.core import serialize
    from numba.core.bytecode import FunctionIdentity
    from numba.core.compiler import CompileResult

if HAS_PIPELINE:
    from fastcluster_engine.kernels.runtime.pipeline import (
        CalleeCompiler,
        CalleeDispatcher,
        KernelCompiler,
    )
else:
    KernelCompiler = CalleeCompiler = Compiler  # type: ignore[misc]
    CalleeDispatcher = CPUDispatcher  # type: ignore[misc]

forking.long_locks.append(global_compiler_lock._lock)
forking.brief_locks.append(ffi.lib._lock._lock)

log = logging.getLogger(__name__)
"""Has a record for each kernel that is about to be compiled."""

_NJIT = {"nopython": True, "boundscheck": None}
_CODE_SETTINGS = (
    *("CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "USING_SVML", "DISABLE_INTEL_SVML"),
    *("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "LLVM_REFPRUNE_PASS", "LLVM_REFPRUNE_FLAGS"),
    *("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "EXTEND_VARIABLE_LIFETIMES", "DEBUG_JIT", "DEBUG_NRT"),
)
"""The members of `numba.config` that change compiled code."""
_NAMED_IN_FULL = (
    *(types.Number, types.Boolean, types.NoneType, types.Omitted),
    *(types.Array, types.DType, types.NumberClass),
)
"""Numba's types whose names tell them from all others."""


def _settings() -> str:
    return repr([sys.flags.optimize, *(getattr(config, name, None) for name in _CODE_SETTINGS)])


_settings_seen = {_settings()}
"""Once there are two, a kernel may be built of parts that were compiled under either."""


@contextmanager
def _unique_symbols() -> Iterator[None]:
    """A symbol's name omits the modules of named tuples and the values in closures.

    Only a counter tells such twins apart, and every process would start it at one.
    """
    numbers = FunctionIdentity._unique_ids
    try:
        FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))
        yield
    finally:
        FunctionIdentity._unique_ids = numbers


def _compile(method: Callable[..., Any], *signature: Any) -> Any:
    """Call a `compile` method. What this changes, only the holder of Numba's lock depends on."""
    with global_compiler_lock, _unique_symbols() if CAN_CACHE else nullcontext():
        config.reload_config()
        _settings_seen.add(_settings())
        collecting, disabled = gc.isenabled(), config.DISABLE_JIT
        try:
            gc.disable()
            config.DISABLE_JIT = 0  # Kernels are written in intrinsics, which Python cannot run.
            return method(*signature)
        finally:
            config.DISABLE_JIT = disabled
            if collecting:
                gc.enable()


@cache
def stores() -> list[Store]:
    """In Numba's first choice of place, and if that is read-only, in its first that is writable.

    All are read, since another user may have filled the first, as in an image. The last is written.
    """
    if not CAN_CACHE:
        return []
    provided, in_tree, *_ = caching.CompileResultCacheImpl._locator_classes
    places = [(provided if config.CACHE_DIR else in_tree)(_settings, __file__)]
    with suppress(RuntimeError, OSError):
        places.append(caching.CompileResultCacheImpl(_settings).locator)
    # Under NUMBA_CACHE_DIR Numba adds a hash of the package's path, which a CI job may not keep.
    paths = (config.CACHE_DIR if type(p) is provided else p.get_cache_path() for p in places)
    roots = dict.fromkeys(Path(path).absolute() for path in paths)
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    digest = sources.digest()
    return [Store(root, repr((digest, versions))) for root in roots if digest]


def _described(value: Any) -> Any:
    """What identifies a type, function or constant in any process. TypeError if nothing does."""
    if isinstance(value, types.BaseTuple):  # A named tuple's own name omits its module.
        return _described(getattr(value, "instance_class", None)), _described(value.types)
    if isinstance(value, types.CPointer):
        return "pointer", _described(value.dtype)
    if isinstance(value, _NAMED_IN_FULL):
        return str(value)
    if isinstance(value, tuple):
        return [_described(each) for each in value]
    if type(value) in (int, float, bool, str, type(None)):
        return value
    if isinstance(value, type) and sources.covers(value.__module__):
        return value.__module__, value.__qualname__
    if isinstance(value, CPUDispatcher):
        return _described(value.py_func), sorted(value.targetoptions.items())
    if isinstance(value, FunctionType) and sources.covers(value.__module__):
        place = value.__module__, value.__qualname__, value.__code__.co_firstlineno
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        return place, _described(value.__defaults__), _described(cells)
    raise TypeError(f"{value!r} may mean something else in another process.")


class _Cache(caching.NullCache):
    """Where Numba looks for a function's code before it compiles, and leaves it afterwards."""

    def __init__(self, function: Callable[..., Any], options: Any) -> None:
        self._function, self._options = function, options

    def _key(self, signature: Any, context: Any) -> str | None:
        if not stores() or len(_settings_seen) > 1 or not sources.unchanged():
            return None
        arguments, result = sigutils.normalize_signature(signature)
        try:
            code = _described((self._function, tuple(arguments), result))
        except (TypeError, RecursionError):
            return None
        return repr((code, self._options, context.codegen().magic_tuple(), _settings()))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own first refreshes the context, which takes longer than loading every kernel.
        key = self._key(signature, context)
        for store in stores():
            if key and (stored := store.read(key)):
                return CompileResult._rebuild(context, *pickle.loads(stored))
        log.debug("Compiling %s.%s", self._function.__module__, self._function.__qualname__)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not stores() or result.library.has_dynamic_globals:  # Those are addresses.
            return
        if (key := self._key(signature, result.target_context)) and sources.bytecode_is_current():
            stores()[-1].write(key, serialize.dumps(result._reduce()))


class _Callee(CalleeDispatcher):
    """A function that only compiled code calls."""

    def __call__(self, *_: Any) -> None:
        raise TypeError("Only compiled code can call this.")

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would compile a function again for each constant that it is called with."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _Choice(_Callee):
    """Stands for the `_Callee` that its Python function returns, given the arguments' types."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return self.py_func(*args).get_call_template(args, kws)

    def get_overload(self, args: Any) -> Any:
        return self.py_func(*args).get_overload(args)


def type_fingerprint(value: Any) -> bytes:
    """A key for the Numba type of `value`, in a fraction of the time that `typeof` takes."""
    return compute_fingerprint(value)


def callee(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit` for a function that only compiled code calls. NUMBA_DISABLE_JIT is ignored."""
    return _Callee(function, targetoptions=_NJIT | options, pipeline_class=CalleeCompiler)


def choice(choose: Callable[..., Any]) -> Any:
    """The `callee` that `choose` returns for the Numba types of a call's arguments."""
    return _Choice(choose, targetoptions=_NJIT)


def substitute(function: Callable[..., Any], compiled: Any) -> None:
    """Have compiled code call a `callee` wherever it names a plain function."""
    # The type refers to the callee only weakly.
    vars(function).update(_numba_type_=types.Dispatcher(compiled), _compiled=compiled)


def cached_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit` for a function that Python calls, with our disk cache."""
    compiled: Any = CPUDispatcher(
        function, targetoptions=_NJIT | options, pipeline_class=KernelCompiler
    )
    compiled._cache = _Cache(function, ("dispatcher", options))
    compiled.compile = partial(_compile, compiled.compile)
    return compiled


def cached_c_function(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """`numba.cfunc`."""
    compiled: Any = CFunc(
        function, sigutils.normalize_signature(signature), {}, dict(options), KernelCompiler
    )
    compiled._cache = _Cache(function, ("C function", options))
    _compile(compiled.compile)
    return compiled
