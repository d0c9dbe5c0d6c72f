"""Consuming an algorithm's iterations: the limit, the callback and the progress bar."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

Step = TypeVar("Step")


def follow(
    steps: Iterable[Step],
    limit: int,
    state: Callable[[Step], Any],
    callback: Callable[[Any], Any] | None,
    title: str | None,
) -> bool:
    """Run at most `limit` steps, under a progress bar if it has a `title`.

    Returns whether `callback`, which is given `state(step)` after each, asked to stop.
    """
    limited: Iterator[Step] = islice(steps, min(limit, sys.maxsize))
    if title is None:
        return any(callback is not None and callback(state(step)) for step in limited)

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task, done, stopped = bar.add_task(title, total=limit), 0, False
        for done, step in enumerate(limited, 1):
            bar.update(task, completed=done)
            if stopped := bool(callback is not None and callback(state(step))):
                break
        bar.update(task, total=done)
    return stopped
