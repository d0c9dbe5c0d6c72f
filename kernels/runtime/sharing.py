"""Sharing out the host's work, where it does not depend on the order."""

from collections.abc import Callable

from fastcluster_engine.kernels.runtime import pool


def share_out(
    task: Callable[[int, int], None],
    count: int,
    cost: float,
    threads: int | None,
    multiple: int = 1,
) -> None:
    """Call `task(start, stop)` for runs of `count` items of `cost` cycles each."""
    threads = threads or pool.default_threads()
    pool.run(lambda _, *cut: task(*cut), pool.spans(count, cost, threads, multiple), threads)
