"""The decorators that compile Python for the CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastcluster_engine.kernels.runtime import compiler

# With no runtime there is no reference counting, and no allocation: callers pass scratch in.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_DEVICE = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
_INLINED = {"forceinline": True, **_DEVICE}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    return compiler.cached_dispatcher(function, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)


def read_only(array: np.ndarray) -> np.ndarray:
    """A view to give a kernel for a user's array, so that a read-only one compiles nothing more."""
    view = array.view()
    view.flags.writeable = False
    return view


@cache
def entry_point(function: Callable[..., Any], signature: Any) -> Callable[..., Any]:
    """A `kernel` for one signature, which a call does not check."""
    return kernel(function).compile(signature)


@cache
def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a C function, which kernels call by its `address` rather than compile in."""
    return compiler.cached_c_function(function, signature, **_OPTIONS)


def device_function(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls."""
    return compiler.callee(function, **_DEVICE)


@cache
def inlined(function: Callable[..., Any]) -> Any:
    """A `device_function` that is always inlined, as one that takes or returns vectors must be."""
    return compiler.callee(function, **_INLINED)


def jitable(function: Callable[..., Any]) -> Any:
    """A function that is `inlined` in compiled code, and stays plain Python elsewhere."""
    compiler.substitute(function, inlined(function))
    return function


def chosen(choose: Callable[..., Any]) -> Any:
    """Stands for the compiled function that `choose` returns, given the arguments' Numba types."""
    return compiler.choice(choose)


def by_type(versions: dict[type, Callable[..., Any]]) -> Any:
    """An `inlined` function with a version for each named tuple class of its first argument."""
    return chosen(lambda first, *_: inlined(versions[first.instance_class]))
