"""Calling BLAS and LAPACK. They keep their own threads, unless a call names `n_threads`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from inspect import isfunction
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401 - a limit reaches its own BLAS only if that is loaded.

from fastcluster_engine.kernels.runtime import limits
from fastcluster_engine.kernels.runtime.workers import Workers

Class = TypeVar("Class", bound=type)

_LONG_PRODUCTS = 2**31
"""A matrix's size times its shorter side, from which factorising it may take a second."""
_MOST_THREADS = 1024
"""Threads start only when none is idle, and no caller should wait for another's matrix."""

_workers = Workers(_MOST_THREADS, "fastcluster-engine-lapack")


def n_threads_limit(n_threads: Any) -> AbstractContextManager[None]:
    """Hold BLAS to a user's `n_threads` for a block. Refusing a bad one is the caller's job."""
    given = n_threads is not None and isinstance(n_threads, Integral) and int(n_threads) >= 1
    return limits.using_blas(int(n_threads) if given else None)


def uses_blas(estimator: Class) -> Class:
    """Make the public methods of an estimator hold BLAS to its `n_threads`."""

    def limited(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(self: Any, *arguments: Any, **options: Any) -> Any:
            with n_threads_limit(self.n_threads):
                return method(self, *arguments, **options)

        return call

    for name, method in list(vars(estimator).items()):
        if isfunction(method) and not name.startswith("_"):
            setattr(estimator, name, limited(method))
    return estimator


def factorise(function: Callable[..., Any], matrix: Any, **options: Any) -> Any:
    """Call a function of `xp.linalg`, and answer Ctrl-C meanwhile.

    LAPACK cannot be stopped, so a long call runs on another thread, which outlasts Ctrl-C.
    """
    if not isinstance(matrix, np.ndarray) or matrix.size * min(matrix.shape) < _LONG_PRODUCTS:
        return function(matrix, **options)
    callers = limits.thread_limits()

    def call() -> Any:
        with limits.using_blas(None), limits.within(callers):
            return function(matrix, **options)

    return _workers.submit(call).result()
