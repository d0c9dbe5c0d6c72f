"""Reading blocks on other threads, ahead of the kernels."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from fastcluster_engine.kernels.runtime.workers import Workers

Item = TypeVar("Item")

_MOST_READERS = 4
"""Bounds memory: each reader holds a block and a decoder's buffers."""
_MOST_THREADS = 1024
"""Threads start only when none is idle. A reader may itself read ahead, so none must be denied."""

allowed_threads: ContextVar[int] = ContextVar("allowed_threads", default=1)
"""Within a reader, how many threads the caller allows."""

# Arrow keeps its freed memory by thread, so new threads for each pass would fault it in anew.
_workers = Workers(_MOST_THREADS, "fastcluster-engine-reader")


def read_ahead(
    readers: Iterable[Callable[[], Iterable[Item]]], threads: int
) -> Generator[Item, None, None]:
    """The items of each `reader()` in turn, while threads fetch the next item of the next few.

    Nothing is being read once this is exhausted or closed.
    """
    waiting = iter(readers)
    active: deque[tuple[Iterator[Item], Future[Item | None]]] = deque()

    def items(reader: Callable[[], Iterable[Item]]) -> Iterator[Item]:
        yield from reader()

    def fetch(iterator: Iterator[Item]) -> Item | None:
        allowed_threads.set(threads)
        return next(iterator, None)

    def start(count: int) -> None:
        for iterator in map(items, islice(waiting, count)):
            active.append((iterator, _workers.submit(fetch, iterator)))

    try:
        start(min(threads, _MOST_READERS) + 1)  # The first may turn out to have nothing left.
        while active:
            iterator, pending = active[0]
            if (item := pending.result()) is None:
                active.popleft()
                start(1)
            else:
                active[0] = iterator, _workers.submit(fetch, iterator)
                yield item
    finally:
        wait([pending for _, pending in active])


def map_ahead(
    work: Callable[..., Item], arguments: Iterable[tuple[Any, ...]], threads: int
) -> Iterator[Item]:
    """`work(*each)` for each of `arguments` in turn, while threads work on the next few."""

    def boxed(each: tuple[Any, ...]) -> list[tuple[Item]]:
        return [(work(*each),)]

    for (result,) in read_ahead((partial(boxed, each) for each in arguments), threads):
        yield result
