"""Merging the results of tasks in one order, whatever the threads, without holding them all."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.arena import round_up

_CYCLES_PER_TOTAL = 80
"""A task's least work for each value of its result: some twenty times that of merging it."""


def summing_spans(count: int, cost: float, size: int, multiple: int = 1) -> list[tuple[int, int]]:
    """`pool.even_spans` for tasks that each make a result of `size` values."""
    least = round_up(int(_CYCLES_PER_TOTAL * size / cost) + 1, multiple)
    return longer_spans(count, cost, least, multiple)


def longer_spans(count: int, cost: float, least: int, multiple: int = 1) -> list[tuple[int, int]]:
    """`pool.even_spans`, for tasks that should have about `least` items if there are enough."""
    cuts = pool.even_spans(count, cost, multiple)
    if cuts[0][1] >= least or len(cuts) == 1:
        return cuts
    # A power of two of equal tasks divides evenly among most numbers of threads.
    step = round_up(-(-count // 2 ** max(count // least, 1).bit_length()), multiple)
    return [(start, min(count, start + step)) for start in range(0, count, step)]


def add_in_place(total: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Merge two arrays of sums."""
    with np.errstate(all="ignore"):
        return np.add(total, more, out=total)


def fold(
    task: Callable[[Any, int, int], Any],
    cuts: list[tuple[int, int]],
    threads: int,
    scratch: Callable[[], Any] = tuple,
    merge: Callable[[Any, Any], Any] = add_in_place,
) -> Any:
    """Like `pool.run`, but merge the results from first to last, as soon as each one's turn comes.

    A thread that gets far ahead waits, so at most two results for each thread exist at once.
    """
    if len(cuts) == 1:
        return task(scratch(), *cuts[0])
    turn, early = threading.Condition(), dict[int, tuple[int, Any]]()
    total, due, failed = None, cuts[0][0], False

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
                turn.wait_for(lambda: len(early) <= threads or failed)
        except BaseException:
            with turn:
                failed = True
                turn.notify_all()
            raise

    pool.run(finish, cuts, threads, scratch)
    return total
