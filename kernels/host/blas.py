"""Holding BLAS and LAPACK to one thread, safely under concurrent callers.

Their threads change the rounding with their number, and spin after a call on cores that the
kernels need.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 - its own BLAS must be loaded before the libraries are listed.
from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Limit:
    """The first user sets the limit, and the last puts back what the first found."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.found: list[tuple[Any, int]] = []

    def enter(self) -> None:
        with self.lock:
            if not self.users:
                self.found = [(library, library.num_threads) for library in _libraries()]
                for library, _ in self.found:
                    library.set_num_threads(1)
            self.users += 1

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.restore()

    def restore(self) -> None:
        for library, threads in self.found:
            library.set_num_threads(threads)
        self.found = []

    def forget_users(self) -> None:
        """A forked child has none of the threads that held the limit or the lock."""
        self.lock, self.users = threading.Lock(), 0
        self.restore()


_LIMIT = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.forget_users)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Run a block, or as a decorator a function, with BLAS on the calling thread alone."""
    _LIMIT.enter()
    try:
        yield
    finally:
        _LIMIT.leave()
