"""One fork-aware pool of threads, and cutting a range of items into spans for it.

A span is `(start, stop)`. `spans` suits any work. The other cutters give the same spans for any
number of threads, so retuning their constants changes how floating-point sums are rounded.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import joblib
import numpy as np

from fastcluster_engine.kernels.runtime.limits import users_limit
from fastcluster_engine.kernels.runtime.progress import advance
from fastcluster_engine.kernels.runtime.workers import Workers

Result = TypeVar("Result")

# Costs are rough counts of processor cycles.
_WORTH_A_THREAD = 300_000
"""The least work for a task: several times what it takes to wake a thread."""
WORTH_SHARING = 3 * _WORTH_A_THREAD
"""A smaller job is done by the caller alone."""
LONGEST_TASK = 100_000_000
"""The most work for a task, so that Ctrl-C is answered well within a second."""
_CYCLES_PER_TOTAL = 80
"""A task's least work for each value of its result: some twenty times that of merging it."""
_EVEN_TASKS = 64
"""The tasks that `even_spans` aims at: a few for each core of a workstation."""

calls = np.zeros(1, np.int64)
"""Counts the calls for help, so that a thread that lingers in a kernel knows to come back."""
workers = Workers(max(1, (os.cpu_count() or 1) - 1), "fastcluster-engine")
"""The threads that help a caller."""

_cores = cache(joblib.cpu_count)


def default_threads() -> int:
    """As many as affinity, cgroups, `OMP_NUM_THREADS` (set by joblib) and threadpoolctl allow."""
    limits = [_cores(), users_limit() or _cores()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if (named := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]).isdecimal():
        limits.append(int(named))
    return max(1, min(limits))


def spans(count: int, cost: float, threads: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Cut `count` items of `cost` cycles each into tasks, shrinking so that threads end together.

    Each task but the last has a `multiple` of items.
    """
    if count * cost < WORTH_SHARING:
        return [(0, count)] if count else []
    cuts, start = [], 0
    least, most = _WORTH_A_THREAD / cost, LONGEST_TASK / cost
    while start < count:
        left = count - start
        share = left if threads == 1 or left < 2 * least else max(left / (2 * threads), least)
        stop = min(count, start + (int(min(share, most)) // multiple + 1) * multiple)
        cuts.append((start, stop))
        start = stop
    return cuts


def even_spans(count: int, cost: float, multiple: int = 1) -> list[tuple[int, int]]:
    """Spans that are the same for any number of threads, for work whose rounding they decide."""
    if count * cost < 4 * _WORTH_A_THREAD:
        return [(0, count)] if count else []
    share = min(max(count / _EVEN_TASKS, 4 * _WORTH_A_THREAD / cost), LONGEST_TASK / cost)
    step = (int(share) // multiple + 1) * multiple
    return [(start, min(count, start + step)) for start in range(0, count, step)]


def summing_spans(count: int, cost: float, size: int, multiple: int = 1) -> list[tuple[int, int]]:
    """`even_spans` for tasks that each make a result of `size` values."""
    least = (int(_CYCLES_PER_TOTAL * size / cost) // multiple + 1) * multiple
    return longer_spans(count, cost, least, multiple)


def longer_spans(count: int, cost: float, least: int, multiple: int = 1) -> list[tuple[int, int]]:
    """`even_spans`, for tasks that should have about `least` items if there are enough."""
    cuts = even_spans(count, cost, multiple)
    if cuts[0][1] >= least or len(cuts) == 1:
        return cuts
    # A power of two of equal tasks divides evenly among most numbers of threads.
    tasks = 2 ** max(count // least, 1).bit_length()
    step = -(-count // (tasks * multiple)) * multiple
    return [(start, min(count, start + step)) for start in range(0, count, step)]


def add_in_place(total: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Merge two arrays of sums."""
    with np.errstate(all="ignore"):
        return np.add(total, more, out=total)


def run(
    task: Callable[[Any, int, int], Result],
    cuts: list[tuple[int, int]],
    threads: int,
    scratch: Callable[[], Any] = tuple,
) -> list[Result]:
    """Return `task(own, start, stop)` for each cut, in order. `own` is a thread's `scratch()`.

    The caller works too, so a busy or absent pool stops nothing. No task is running when this
    returns or raises. Tasks must not call BLAS, whose threads would compete with these.
    """
    if len(cuts) == 1:
        return [task(scratch(), *cuts[0])]
    results: list[Any] = [None] * len(cuts)
    job: list[Any] = [task, scratch, results]
    waiting = list(enumerate(cuts))[::-1]

    def work() -> None:
        (task, scratch, results), own = job, None
        try:
            while True:
                try:
                    index, cut = waiting.pop()
                except IndexError:
                    return
                own = scratch() if own is None else own
                results[index] = task(own, *cut)
                advance(index + 1, len(cuts))
        finally:
            waiting.clear()

    calls[0] += 1
    offers = [workers.offer(work) for _ in range(min(threads, len(cuts)) - 1)]
    try:
        work()
    finally:
        failures = [helper.exception() for helper in offers if helper and not helper.cancel()]
        job.clear()  # A cancelled helper stays queued, and must not keep the task's arrays alive.
    for failure in filter(None, failures):
        raise failure
    return results
