"""Following an algorithm: the limit on its iterations, the callback and the progress bar."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from fastcluster_engine.kernels.runtime.progress import listening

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

    from rich.progress import MofNCompleteColumn

    with _bar(MofNCompleteColumn()) as bar:
        task, done, stopped = bar.add_task(title, total=limit), 0, False
        for done, step in enumerate(limited, 1):
            bar.update(task, completed=done)
            if stopped := bool(callback is not None and callback(state(step))):
                break
        bar.update(task, total=done)
    return stopped


@contextmanager
def stages(verbose: Any) -> Iterator[None]:
    """If `verbose`, show a bar for each stage that the algorithms announce meanwhile."""
    if not verbose:
        yield
        return
    with _bar() as bar, listening(shown := _Stages(bar)):
        yield
        shown.advance(1, 1)


@dataclass
class _Stages:
    bar: Any
    task: Any = None

    def announce(self, title: str) -> None:
        self.advance(1, 1)
        self.task = self.bar.add_task(title, total=None)

    def advance(self, done: int, total: int) -> None:
        if self.task is not None:
            self.bar.update(self.task, completed=done, total=total)


def _bar(*more_columns: Any) -> Any:
    from rich.console import Console
    from rich.progress import Progress

    columns = *Progress.get_default_columns(), *more_columns
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
