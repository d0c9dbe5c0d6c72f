"""Holding BLAS and LAPACK to one thread, safely under concurrent callers.

Their threads change the rounding with their number, and spin after a call on cores that the
kernels need.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401 - its own BLAS must be loaded before the libraries are listed.
from threadpoolctl import ThreadpoolController

from fastcluster_engine.kernels.cpu import pool

_LONG = 2**31
"""A matrix's size times its shorter side, from which factorising it may take a second."""


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Limit(ContextDecorator):
    """The first user sets the limit, and the last puts back what the first found."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.found: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                pool.held_default[:] = [pool.default_threads()]
                self.found = [(library, library.num_threads) for library in _libraries()]
                for library, _ in self.found:
                    library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.restore()

    def restore(self) -> None:
        for library, threads in self.found:
            library.set_num_threads(threads)
        self.found = []
        pool.held_default.clear()

    def forget_users(self) -> None:
        """A forked child has none of the threads that held the limit or the lock."""
        self.lock, self.users = threading.Lock(), 0
        self.restore()


_LIMIT = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.forget_users)


def serial_blas() -> _Limit:
    """Run a block, or as a decorator a function, with BLAS on the calling thread alone."""
    return _LIMIT


def factorise(function: Callable[..., Any], matrix: Any, **options: Any) -> Any:
    """Call a function of `xp.linalg`, with BLAS on one thread, and answer Ctrl-C meanwhile.

    LAPACK cannot be stopped, so a long call has a thread of its own, which outlasts Ctrl-C.
    """

    def serial() -> Any:
        with _LIMIT:
            return function(matrix, **options)

    if not isinstance(matrix, np.ndarray) or matrix.size * min(matrix.shape) < _LONG:
        return serial()
    worker = ThreadPoolExecutor(1, "fastcluster-engine-lapack")
    result = worker.submit(serial)
    worker.shutdown(wait=False)
    return result.result()
