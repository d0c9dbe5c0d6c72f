"""Notes, warnings and progress, all on standard error."""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

log = logging.getLogger(__package__)

_LOG_SECONDS = 10.0
"""Seconds between lines of progress where there is no terminal."""
_compiler_log = logging.getLogger("fastcluster_engine.kernels.runtime.compiler")
_COMPILING = (
    "compiling kernels for this processor, which are kept for later runs. "
    "`fastcluster-engine warmup` compiles them all in advance."
)


def printable(text: str) -> str:
    """Text from a user's file, with anything that a terminal would obey spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(kind: str, message: str) -> None:
    print(f"{kind}: {printable(message)}", file=sys.stderr)


class Reporter(logging.Handler):
    """Says each note and warning once and keeps it for the summary, and shows progress."""

    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self.notes: list[str] = []
        self.started = self._logged = time.monotonic()
        self._quiet = quiet
        self._bar: Any = None
        self._announces_compiling = not quiet

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == _compiler_log.name:  # Not kept: a summary does not depend on the cache.
            if self._announces_compiling:
                self._announces_compiling = False
                say("note", _COMPILING)
            return
        message, warning = record.getMessage(), record.levelno >= logging.WARNING
        if message not in self.notes:
            self.notes.append(message)
            if warning or not self._quiet:
                say("warning" if warning else "note", message)

    def stage(self, title: str, so_far: str = "") -> None:
        """Show work of unknown length."""
        self._show(title, None, 0, so_far)

    def advance(self, title: str, done: int, most: int, seconds_each: float) -> None:
        """Show that `done` of at most `most` iterations are over."""
        left = timedelta(seconds=round(max(0, most - done) * seconds_each))
        self._show(title, most, done, f"at most {left} left")

    @contextmanager
    def listening(self) -> Iterator["Reporter"]:
        for logger, level in (log, logging.INFO), (_compiler_log, logging.DEBUG):
            logger.addHandler(self)
            logger.setLevel(level)
            logger.propagate = False
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
                yield self
        finally:
            self.pause()
            log.removeHandler(self)
            _compiler_log.removeHandler(self)

    def pause(self) -> None:
        """Clear the bar, so that results can be printed."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _show(self, title: str, most: int | None, done: int, left: str) -> None:
        if self._quiet:
            return
        if not sys.stderr.isatty():
            if left and time.monotonic() - self._logged >= _LOG_SECONDS:
                self._logged = time.monotonic()
                say("progress", f"{title.lower()}, {left}.")
            return
        self._bar = self._bar or _started_bar()
        for task in self._bar.task_ids:
            if (self._bar.tasks[0].total is None) == (most is None):
                self._bar.update(task, description=printable(title), completed=done, left=left)
                return
            self._bar.remove_task(task)
        self._bar.add_task(printable(title), total=most, completed=done, left=left)


@dataclass
class Stages:
    """Shows the stages that an algorithm announces: a listener for `runtime.progress`."""

    reporter: Reporter
    title: str = "Fitting"

    def announce(self, title: str) -> None:
        self.title = title[:1].upper() + title[1:]
        self.reporter.stage(self.title)

    def advance(self, done: int, total: int) -> None:
        self.reporter.stage(self.title, f"{done / total:.0%} of this pass" if done < total else "")


def _started_bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        TimeElapsedColumn(),
        TextColumn("{task.fields[left]}"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.start()
    return bar
