"""Pools of threads that a caller can always do without.

Python's executors refuse work once the main thread has ended, which includes `atexit`, and a
system may refuse a new thread at any time.
"""

import os
import threading
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from contextvars import Context
from importlib import import_module
from typing import Any, TypeVar

Result = TypeVar("Result")


def _import_executors() -> None:
    """Import the two modules that fail to import during shutdown. scikit-learn needs them too.

    They fail because it is too late to register their exit handlers. In that case the handlers are
    called at once, which leaves both modules as they would be had they been imported in time.
    """
    names = "concurrent.futures.thread", "concurrent.futures.process"
    try:
        for name in names:
            import_module(name)
    except RuntimeError:
        handlers: list[Callable[[], None]] = []
        register = vars(threading)["_register_atexit"]
        vars(threading)["_register_atexit"] = handlers.append
        try:
            for name in names:
                import_module(name)
        finally:
            vars(threading)["_register_atexit"] = register
        for handler in handlers:
            handler()


_import_executors()


class Workers:
    """At most `count` threads, started on demand. A forked child starts its own."""

    def __init__(self, count: int, name: str) -> None:
        self._count, self._name = count, name
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._executor = futures.ThreadPoolExecutor(self._count, self._name)

    def offer(self, task: Callable[..., Result], *arguments: Any) -> Future[Result] | None:
        """Queue `task(*arguments)` for a thread. If there can be none, return None and drop it."""
        future: Future[Result] = Future()
        try:
            self._executor.submit(_run, future, task, arguments, BaseException)
        except RuntimeError:
            # An executor that fails to start a thread keeps the task, and miscounts idle threads.
            self._renew()
            if future.cancel():
                return None
        return future

    def submit(self, task: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """`offer` a task, and failing that do it now, in a fresh context as a thread would."""
        if (future := self.offer(task, *arguments)) is None:
            Context().run(_run, future := Future(), task, arguments, Exception)
        return future


def _run(
    future: Future[Result],
    task: Callable[..., Result],
    arguments: tuple[Any, ...],
    caught: type[BaseException],
) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(task(*arguments))
        except caught as error:
            future.set_exception(error)
            del future  # The error's traceback holds this frame, and that would be a cycle.
