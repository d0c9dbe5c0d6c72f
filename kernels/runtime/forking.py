"""Making `fork` wait for a moment at which the child will be able to use the engine.

A child has only the thread that forked. If another was compiling a kernel or importing a module,
the child would inherit that work half done, and its locks held for ever.
"""

import _imp
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from types import FrameType
from typing import Any

_PACKAGE = __name__.partition(".")[0]
_MOST_SECONDS = 120.0
"""The longest wait, after which the fork goes ahead: the other thread may be waiting for it."""
_POLL_SECONDS = 0.002
_CALLERS_OF_BLAS = (_PACKAGE, "numpy", "scipy", "sklearn")

long_locks: list[Any] = []
"""Locks that no other thread may hold at a fork, and that one may hold for seconds."""
brief_locks: list[Any] = [vars(logging)["_lock"]]
"""The same for locks that are soon released. `logging` takes its own after us, and must get it."""
preparations: list[Callable[[], AbstractContextManager[None]]] = []
"""Each is entered once the locks are held, and left after the fork, in parent and child."""

_forking = threading.local()


def _frames() -> dict[int, FrameType]:
    """Each thread's innermost frame."""
    collecting = gc.isenabled()
    gc.disable()  # Early releases of Python 3.11 can deadlock by collecting within this call.
    try:
        return sys._current_frames()
    finally:
        if collecting:
            gc.enable()


def _is_importing(frame: FrameType | None) -> bool:
    """Whether a thread is importing a module of the engine, or one that the engine asked for."""
    inside_import = False
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module == "importlib._bootstrap":
            inside_import, module = True, frame.f_locals.get("name")
        if inside_import and isinstance(module, str) and module.partition(".")[0] == _PACKAGE:
            return True
        frame = frame.f_back
    return False


def _take(held: ExitStack, lock: Any, seconds: float) -> bool:
    if taken := lock.acquire(timeout=seconds):
        held.callback(lock.release)
    return taken


def _take_all(held: ExitStack, seconds: float) -> bool:
    """Try to take every lock. It never waits while it holds a brief one, so it cannot deadlock."""
    awaited = list(long_locks)
    if not all(_take(held, lock, seconds) for lock in awaited):
        return False
    _imp.acquire_lock()  # No import can begin now. `fork` is about to take this lock anyway.
    held.callback(_imp.release_lock)
    others = _frames()
    del others[threading.get_ident()]
    return (
        not any(map(_is_importing, others.values()))
        and awaited == long_locks
        and all(_take(held, lock, 0) for lock in brief_locks)
    )


def _before_fork() -> None:
    deadline, _forking.held = time.monotonic() + _MOST_SECONDS, ExitStack()
    while (left := deadline - time.monotonic()) > 0 and not _take_all(_forking.held, left):
        _forking.held.close()
        time.sleep(_POLL_SECONDS)
    if left > 0:
        for prepare in preparations:
            _forking.held.enter_context(prepare())


def await_native_calls(threads: set[int | None], ignored: str) -> None:
    """Wait for each thread to finish its present instruction, if that may be a call of BLAS.

    `ignored` names a module in which a thread may be waiting for one of the locks.
    """

    def places() -> set[tuple[FrameType, int]]:
        return {
            (frame, frame.f_lasti)
            for thread, frame in _frames().items()
            if thread in threads
            and (module := str(frame.f_globals.get("__name__"))) != ignored
            and module.partition(".")[0] in _CALLERS_OF_BLAS
        }

    deadline, unmoved = time.monotonic() + _MOST_SECONDS, places()
    while unmoved and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        unmoved &= places()


def _after_fork() -> None:
    with suppress(RuntimeError):  # In the child, `logging` has already renewed its lock.
        vars(_forking).pop("held", ExitStack()).close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
