"""Using threads: `parallel_for`, `parallel_reduce` for tasks that have results, and `parallel_map`
for whole jobs.

Costs are rough counts of processor cycles. The caller works too, and no task is running once a call
returns or raises. Tasks must not call BLAS, whose threads would compete with these.
"""

import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from fastcluster_engine.kernels.runtime import pool, spin_scheduler
from fastcluster_engine.kernels.runtime.progress import listening

nested = ContextVar("nested", default=False)
"""Whether this thread is in a job of `parallel_map`, whose kernels should use no other."""


def parallel_for(
    task: Callable[..., None],
    items: range,
    cost: float,
    workers: int | None,
    multiple: int = 1,
    *,
    args: tuple[Any, ...] | None = None,
) -> None:
    """Cover `items`, of `cost` cycles each, with runs whose lengths but the last are a `multiple`.

    With `args`, `task(args, worker, start, stop)` is compiled, reads them with `load_args`, needs
    no GIL and cannot raise. Otherwise `task(start, stop)` is Python, which costs about 0.1 ms more.
    """
    workers = workers or pool.default_threads()
    if args is not None:
        spin_scheduler.run(task, args, items, cost, workers, multiple)
        return
    spans, first = pool.spans(len(items), cost, workers, multiple), items.start
    pool.run(lambda _, start, stop: task(first + start, first + stop), spans, workers)


def parallel_reduce(
    task: Callable[[Any, int, int], Any],
    spans: list[tuple[int, int]],
    workers: int,
    scratch: Callable[[], Any] = tuple,
    merge: Callable[[Any, Any], Any] | None = None,
) -> Any:
    """Run `task(own, start, stop)` on each span, where `own` is its worker's `scratch()`.

    The results are merged from first to last, whatever the workers, or with no `merge` are listed.
    To be merged, spans must be consecutive. A worker that gets far ahead then waits, so that at
    most two results for each worker exist at once.
    """
    if merge is None:
        return pool.run(task, spans, workers, scratch)
    if len(spans) == 1:
        return task(scratch(), *spans[0])
    turn, early = threading.Condition(), dict[int, tuple[int, Any]]()
    total, due, failed = None, spans[0][0], False

    def finish(own: Any, start: int, stop: int) -> None:
        nonlocal total, due, failed
        try:
            result = task(own, start, stop)
            with turn:
                early[start] = stop, result
                while due in early:
                    due, result = early.pop(due)
                    total = result if total is None else merge(total, result)
                turn.notify_all()
                turn.wait_for(lambda: len(early) <= workers or failed)
        except BaseException:
            with turn:
                failed = True
                turn.notify_all()
            raise

    pool.run(finish, spans, workers, scratch)
    return total


def parallel_map(job: Callable[[Any], Any], items: Sequence[Any], workers: int) -> list[Any]:
    """The result of `job` on each item. A job may call kernels, and reports no progress."""

    def task(_: Any, at: int, __: int) -> Any:
        token = nested.set(True)
        try:
            with listening(None):
                return job(items[at])
        finally:
            nested.reset(token)

    return pool.run(task, [(at, at + 1) for at in range(len(items))], workers)
