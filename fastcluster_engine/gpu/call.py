"""One attempt at a public call: the card that it made current, and what must be undone."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fastcluster_engine.kernels.cuda.card import Card, NoCardError, explained, is_cuda_error

Result = TypeVar("Result")
Random = TypeVar("Random", np.random.Generator, np.random.RandomState)

_KEPT_BYTES = 2**28
"""Idle memory that CuPy's pool may keep after a call on GPU rows. Such calls can be short and many,
and each release makes the host wait for the card."""


class FallbackWarning(RuntimeWarning):
    """`backend="auto"` chose a GPU that was busy, full or wrong, and used the CPU instead."""


class Call:
    """The state of an attempt. Calls nest, as when `choose_k` fits a model."""

    card: Card | None = None
    """The card that it made current."""
    automatic = False
    """Whether it was "auto" that chose the card, so that the CPU may take over."""
    rows_on_card = False

    def __init__(self, cpu_only: bool = False) -> None:
        self.outer = current.get()
        self.cpu_only: bool = cpu_only or (self.outer is not None and self.outer.cpu_only)
        self._exits: list[Callable[[], Any]] = []
        self._rewinds: dict[int, Callable[[], None]] = {}

    def run(self, function: Callable[..., Result], arguments: Any, options: Any) -> Result:
        """Call `function`, and leave the card as it was. Any failure of the card is NoCardError."""
        token = current.set(self)
        try:
            return function(*arguments, **options)
        except Exception as error:
            on_card = self.automatic or self.card is not None
            if not (on_card and (isinstance(error, NoCardError) or is_cuda_error(error))):
                raise
            # A new error, since the traceback of this one keeps the call's arrays on the card.
            failure = [explained(error, self.card)]
        finally:
            current.reset(token)
            while self._exits:
                _despite_the_card(self._exits.pop())
        raise failure.pop()  # Left in this frame, it would hold the callers' frames in a cycle.

    def enter(self, cupy: Any, card: Card, stream: Any) -> None:
        """Make `card`, and `stream` if there is one, current until the attempt ends."""
        self.card, runtime = card, cupy.cuda.runtime
        # CuPy's `with Device` would find a busy card only when leaving, after the work is done.
        before = runtime.getDevice()
        runtime.setDevice(card.number)
        if before != card.number:
            self._exits.append(partial(runtime.setDevice, before))
        pool = cupy.get_default_memory_pool()
        self._exits.append(partial(self._release, pool, pool.total_bytes()))
        if stream is not None:
            self.hold(cupy.cuda.Stream.from_external(stream))

    def hold(self, manager: AbstractContextManager[Any]) -> None:
        """Enter `manager` until the attempt ends. An ExitStack would slow a small call."""
        manager.__enter__()
        self._exits.append(partial(manager.__exit__, None, None, None))

    def rewind(self) -> None:
        """Put the random generators that the attempt drew from back as they were."""
        for rewind in self._rewinds.values():
            rewind()

    def _release(self, pool: Any, before: int) -> None:
        """Return the pool's idle blocks to the driver, if this attempt made the pool grow."""
        if pool.total_bytes() > before and pool.free_bytes() > _KEPT_BYTES * self.rows_on_card:
            pool.free_all_blocks()


current: ContextVar[Call | None] = ContextVar("call", default=None)
"""The innermost running call."""


def rewindable(rng: Random) -> Random:
    """A user's generator, noted before its first use so that a second attempt draws the same."""
    call = current.get()
    if isinstance(rng, np.random.Generator):
        rewind = partial(setattr, rng.bit_generator, "state", rng.bit_generator.state)
    else:
        rewind = partial(rng.set_state, rng.get_state(legacy=False))
    while call is not None:
        call._rewinds.setdefault(id(rng), rewind)
        call = call.outer
    return rng


def _despite_the_card(step: Callable[[], Any]) -> None:
    """Tidy up. A card that is busy or broken by now must not cost the caller a finished result."""
    try:
        step()
    except Exception as error:
        if not is_cuda_error(error):
            raise
