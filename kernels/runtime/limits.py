"""Reading the user's threadpoolctl limits, and lowering BLAS's for a call that names `n_threads`.

OpenMP's and MKL's limits belong to a thread. That of OpenBLAS, as in NumPy's wheels, belongs to the
process. From 3.8, threadpoolctl lets only one thread set it, the *owner*: the first to open a
limit, until it leaves that limit. The engine is never the owner, so a user's limit always takes
effect. Earlier releases have no owner, and there an open limit must be told from its traces.

This is the only module that uses threadpoolctl's private names.
"""

import ctypes
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from threadpoolctl import (
    MKLController,
    OpenBLASController,
    ThreadpoolController,
    _ThreadpoolLimiter,
    threadpool_limits,
)

from fastcluster_engine.kernels.runtime import forking

_OWNERSHIP = getattr(OpenBLASController, "_SHARED_STATE", None)
_SETS_BY_THREAD = "MKL_Set_Num_Threads_Local" in MKLController.check_symbols
"""Before 3.7, threadpoolctl set every BLAS's limit for the whole process."""


class _Libraries(NamedTuple):
    openmp: list[Any]
    thread_blas: list[Any]
    """Those with a limit for each thread."""
    process_blas: list[Any]


class _Lowered(NamedTuple):
    """A process-wide limit that the engine lowered, its owner at the time, and `_limit_count`."""

    original: int
    current: int
    owner: threading.Thread | None
    limit_count: int


_lock = threading.RLock()
_calls: dict[object, tuple[threading.Thread, int | None]] = {}
"""The thread and the `n_threads` of each running call that uses BLAS."""
_lowered: dict[str, _Lowered] = {}
"""By the library's path."""


def _libraries() -> _Libraries:
    return _listed(len(sys.modules))  # An import may have loaded another.


@lru_cache(1)
def _listed(_modules: int) -> _Libraries:
    found = _Libraries([], [], [])
    for library in ThreadpoolController().lib_controllers:
        if library.num_threads is None:
            continue
        if library.user_api == "openmp":
            found.openmp.append(library)
        elif library.user_api == "blas":
            kind = library.internal_api, getattr(library, "threading_layer", None)
            by_thread = _SETS_BY_THREAD and (kind[0] == "mkl" or kind == ("openblas", "openmp"))
            (found.thread_blas if by_thread else found.process_blas).append(library)
    return found


def _owner() -> threading.Thread | None:
    owner = _OWNERSHIP and _OWNERSHIP.controlling_thread
    return owner if owner is not None and owner.is_alive() else None


def _limit_count() -> int:
    """Where there is no owner, a number that changes as limits are opened and left.

    Each is an object that refers to its class. To search for the objects takes milliseconds.
    """
    return 0 if _OWNERSHIP else sum(map(sys.getrefcount, (_ThreadpoolLimiter, threadpool_limits)))


def _fragile_counts(library: Any) -> list[ctypes.c_int]:
    """OpenBLAS 0.3.28's variables: whether its threads run, their number, and the limit.

    That release, which is in SciPy 1.15, gives buffers only to the threads that are in use when
    they start again after a fork. It crashes once a higher limit lets it use another.
    """
    release = library.internal_api, str(library.version)[:6]
    if release == ("openblas", "0.3.28"):
        with suppress(ValueError):  # A build may hide them.
            names = "blas_server_avail", "blas_num_threads", "blas_cpu_number"
            return [ctypes.c_int.in_dll(library.dynlib, name) for name in names]
    return []


def _set(library: Any, threads: int) -> None:
    """Set a process-wide limit, whoever its owner is, and without becoming that."""
    if counts := _fragile_counts(library):
        running, total, in_use = counts
        if not running.value:  # The call below starts the threads before it sets the limit.
            in_use.value = total.value
    getattr(library, "_real_set_num_threads", library.set_num_threads)(threads)


def users_limit() -> int | None:
    """The threads that threadpoolctl's limits allow the engine, if there is a library to ask.

    The engine follows OpenMP, since a limit on BLAS alone is meant to leave the cores to others.
    But a limit reaches only the libraries that were loaded when it was opened. If OpenMP is absent,
    or one BLAS missed the limit, then OpenMP may have missed it too, and BLAS speaks for it.
    """
    libraries = _libraries()
    openmp = [library.num_threads for library in libraries.openmp]
    if _OWNERSHIP and _owner() is None:
        return max(openmp, default=None)
    with _lock:
        blas = {_users_value(library) for library in libraries.process_blas}
    if len(blas) > 1:
        return min([*openmp, *blas])
    if _OWNERSHIP:
        return min(openmp or blas, default=None)
    # No limit may be open. Then one library's own setting must not hold back the engine.
    return max(openmp or (() if "OPENBLAS_NUM_THREADS" in os.environ else blas), default=None)


def _users_value(library: Any) -> int:
    """A process-wide limit, as it would be had the engine not lowered it."""
    threads, lowered = library.num_threads, _lowered.get(library.filepath)
    ours = lowered is not None and (lowered.current, lowered.owner) == (threads, _owner())
    return lowered.original if lowered and ours else threads


def _correct_open_limits(path: str, lowered: _Lowered) -> None:
    """A user's limit that was opened over ours would put ours back on leaving, and for good."""
    for limit in gc.get_objects():
        if issubclass(type(limit), _ThreadpoolLimiter):
            for saved in getattr(limit, "_original_info", ()):
                if (saved["filepath"], saved["num_threads"]) == (path, lowered.current):
                    saved["num_threads"] = lowered.original


def _apply_limits() -> None:
    """Set each process-wide limit to the least of the user's and the running calls'."""
    with _lock:
        owner = _owner()
        asked = [count for thread, count in _calls.values() if count and owner in (None, thread)]
        mine = owner in (None, threading.current_thread())
        for library in _libraries().process_blas:
            original, path = _users_value(library), library.filepath
            if (lowered := _lowered.get(path)) and lowered.owner is not owner:
                del _lowered[path]
                if lowered.owner is None:
                    _correct_open_limits(path, lowered)
            elif lowered and lowered.limit_count != _limit_count():
                _correct_open_limits(path, lowered)
            if not mine:
                continue
            if (wanted := min([original, *asked])) != library.num_threads:
                _set(library, wanted)
            _lowered.pop(path, None)
            if wanted < original:
                _lowered[path] = _Lowered(original, wanted, owner, _limit_count())


def thread_limits() -> list[tuple[Any, int]]:
    """The BLAS limits that belong to the calling thread, for another to work `within`."""
    return [(library, library.num_threads) for library in _libraries().thread_blas]


@contextmanager
def within(limits: list[tuple[Any, int]]) -> Iterator[None]:
    """Lower the calling thread's own limits for a block."""
    with ExitStack() as restore:
        for library, threads in limits:
            if threads < (original := library.num_threads):
                restore.callback(library.set_num_threads, original)
                library.set_num_threads(threads)
        yield


@contextmanager
def using_blas(threads: int | None) -> Iterator[None]:
    """Mark a block that calls BLAS. It gets at most `threads`, unless another thread is owner."""
    call = object()
    try:
        with _lock:
            _calls[call] = threading.current_thread(), threads
            if threads:
                _apply_limits()
        with within([(each, threads) for each in _libraries().thread_blas] if threads else []):
            yield
    finally:
        with _lock:
            _calls.pop(call, None)
            if threads:
                _apply_limits()


@contextmanager
def _idle_blas_threads() -> Iterator[None]:
    """OpenBLAS stops its threads for a fork, and hangs if a call is using them. So let none be."""
    others = {thread.ident for thread, _ in _calls.values()} - {threading.get_ident()}
    with ExitStack() as restore:
        if others or _lowered:  # A lowered limit is set again after the fork: see `_set`.
            for library in _libraries().process_blas:
                if library.internal_api == "openblas":
                    restore.callback(_set, library, library.num_threads)
                    _set(library, 1)
        forking.await_native_calls(others, ignored=__name__)
        yield


def _forget_calls() -> None:
    """A forked child is running none of its parent's calls."""
    _calls.clear()
    if _lowered:
        _apply_limits()


forking.brief_locks.append(_lock)
forking.preparations.append(_idle_blas_threads)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_calls)
