"""Telling a listener on the calling thread how far a long job has got."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Listener(Protocol):
    """A job has named stages, each of one or more passes."""

    def announce(self, title: str) -> None: ...

    def advance(self, done: int, total: int) -> None: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(title: str) -> None:
    """A stage begins."""
    if listener := _listener.get():
        listener.announce(title)


def advance(done: int, total: int) -> None:
    """The current pass has done this share of its work."""
    if listener := _listener.get():
        listener.advance(done, total)
