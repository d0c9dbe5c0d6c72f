"""Sharing a compiled task among threads that need no GIL.

`pool.run` costs a tenth of a millisecond and takes the GIL for each task, which is most of a short
pass. Here the caller posts its job on a *board*. Threads of the pool claim runs of it in compiled
code, and then watch the board for a moment, so the next pass finds them awake.

A task is a plain function `task(job, seat, start, stop)`, compiled for each type of job. It reads
the caller's tuple with `opened(job)`. No two tasks that run at once have the same seat.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
from numba import typeof, types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils

from fastcluster_engine.kernels.runtime import pool
from fastcluster_engine.kernels.runtime.atomics import add_to, exchange, latest
from fastcluster_engine.kernels.runtime.emit import I64, instruction
from fastcluster_engine.kernels.runtime.jit import callback, entry_point, inlined, kernel
from fastcluster_engine.kernels.runtime.loads import address_of
from fastcluster_engine.kernels.runtime.simd import call_address, item, put

Task = Callable[[Any, int, int, int], None]
Team = tuple[np.ndarray, int, int, int]
"""A board, a compiled task's address, the items in a unit of work, and the seats."""

_WORTH_A_CLAIM = 25_000
"""Cycles, as in `pool`."""
_WORTH_WAKING = 200_000
"""A shorter job is shared only with threads that are awake."""
_PATIENCE = 500_000
"""Nanoseconds for which an idle thread stays."""

# The board's fields. The ticket is the job's seats above _SEATS, and its unclaimed units below.
_TICKET, _UNDONE, _YIELD, _CLOCK, _TASK, _JOB, _END, _STOP, _UNIT = 0, 8, *range(16, 23)
_SEATS = 48
# Then each seat has a cache line: whether it is taken, and room for the time.
_TAKEN, _TIME, _PER_SEAT = 24, 25, 8
_CORES = max(2, os.cpu_count() or 1)
_SYSTEM_CALLS = (
    [(None, "sched_yield"), (None, "timespec_get")]
    if os.name == "posix"
    else [("kernel32", "SwitchToThread"), ("ucrtbase", "_timespec64_get")]
)
_TIME_UTC = 1


class _Caller(threading.local):
    """Each calling thread has a board of its own."""

    def __init__(self) -> None:
        self.board = np.zeros(_TAKEN + _PER_SEAT * _CORES, np.int64)
        self.helpers: dict[int, Future[None] | None] = {}
        self.board[[_YIELD, _CLOCK]] = [
            ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
            for library, name in _SYSTEM_CALLS
        ]


_caller = _Caller()
_compiled: dict[tuple[Task, bytes], tuple[Callable[..., None], int]] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_caller.__init__)  # type: ignore[misc]


def seats_for(count: int, cost: float, threads: int) -> int:
    """How many threads `count` items of `cost` cycles each can keep busy."""
    return max(1, min(threads, _CORES, count, int(count * cost / (2 * _WORTH_A_CLAIM))))


def run(
    task: Task, job: tuple[Any, ...], items: range, cost: float, seats: int, multiple: int = 1
) -> None:
    """Cover `items`, of `cost` cycles each, with tasks whose lengths are a `multiple` but one."""
    lead, team = _ready(task, job, cost, seats, multiple)
    unit = team[2]
    # Python answers Ctrl-C between two postings.
    step = (int(seats * pool.LONGEST_TASK / cost) // unit + seats) * unit
    for start in items[::step]:
        _wake(seats, len(items) * cost)
        lead(team, job, start, min(items.stop, start + step))


def team_for(
    task: Task, job: tuple[Any, ...], count: int, cost: float, seats: int, multiple: int = 1
) -> Team:
    """What a kernel needs to `post` jobs of this type itself, in place of `run`."""
    _, team = _ready(task, job, cost, seats, multiple)
    _wake(seats, count * cost)
    return team


def _ready(
    task: Task, job: tuple[Any, ...], cost: float, seats: int, multiple: int
) -> tuple[Callable[..., None], Team]:
    key = task, compute_fingerprint(job)
    lead, address = _compiled.get(key) or _compiled.setdefault(key, _compile(task, job))
    unit = (int(_WORTH_A_CLAIM / cost) // multiple + 1) * multiple
    return lead, (_caller.board, address, unit, seats)


def _wake(seats: int, cycles: float) -> None:
    for seat in range(1, seats if cycles > _WORTH_WAKING else 0):
        board, helpers = _caller.board, _caller.helpers
        if not board[_TAKEN + _PER_SEAT * seat] and _has_left(helpers.get(seat)):
            helpers[seat] = pool.workers.offer(_serve, board, seat, pool.calls)


def _has_left(helper: Future[None] | None) -> bool:
    """Of one that has no seat. It may still be running, as it needs the GIL to finish."""
    return helper is None or helper.running() or helper.done()


def _compile(task: Task, job: tuple[Any, ...]) -> tuple[Callable[..., None], int]:
    kind, number = typeof(job), types.int64
    address = callback(task, types.void(types.CPointer(kind), number, number, number)).address
    return entry_point(_post, (typeof((_caller.board, 0, 0, 0)), kind, number, number)), address


@instruction
def opened(job: Any) -> Any:
    """The tuple that a task was posted with."""
    return job.dtype, lambda context, builder, at: context.unpack_value(builder, job.dtype, at)


@instruction
def pinned(job: Any) -> Any:
    """The address of a copy of `job`, which lasts until the calling function returns."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        slot = cgutils.alloca_once(builder, context.get_data_type(job))
        context.pack_value(builder, job, value, slot)
        return builder.ptrtoint(slot, I64)

    return types.int64, emit


@inlined
def _work(board: np.ndarray, seat: int) -> bool:
    """Do one run of the job if there is one for this seat. Runs shrink, so seats end together."""
    ticket = latest(board, _TICKET)
    seats, left = ticket >> _SEATS, ticket & ((1 << _SEATS) - 1)
    if left == 0 or seat >= seats:
        return False
    units = left if seats == 1 else left // (2 * seats) + 1
    if exchange(board, _TICKET, ticket, ticket - units):  # The job cannot now end before this run.
        start = item(board, _END) - left * item(board, _UNIT)
        stop = min(item(board, _STOP), start + units * item(board, _UNIT))
        call_address(item(board, _TASK), (item(board, _JOB), seat, start, stop))
        add_to(board, _UNDONE, -units)
    return True


def _post(team: Team, job: Any, start: int, stop: int) -> None:
    """Do a job, with whichever of the team are awake."""
    board, task, unit, seats = team
    units = (stop - start + unit - 1) // unit
    put(board, _TASK, task)
    put(board, _JOB, pinned(job))
    put(board, _END, start + units * unit)
    put(board, _STOP, stop)
    put(board, _UNIT, unit)
    put(board, _UNDONE, units)
    exchange(board, _TICKET, latest(board, _TICKET), seats << _SEATS | units)
    while latest(board, _UNDONE):
        if not _work(board, 0):
            call_address(item(board, _YIELD), ())


post = inlined(_post)


@inlined
def _now(board: np.ndarray, seat: int) -> int:
    at = _TIME + _PER_SEAT * seat
    call_address(item(board, _CLOCK), (address_of(board, at), _TIME_UTC))
    return item(board, at) * 10**9 + item(board, at + 1)


@kernel
def _serve(board: np.ndarray, seat: int, calls: np.ndarray) -> None:
    if exchange(board, _TAKEN + _PER_SEAT * seat, 0, 1):  # Two may have been sent.
        busy, heard = _now(board, seat), latest(calls, 0)
        while True:
            if _work(board, seat):
                busy = _now(board, seat)
            elif latest(calls, 0) == heard and 0 <= _now(board, seat) - busy < _PATIENCE:
                call_address(item(board, _YIELD), ())
            else:
                break
        add_to(board, _TAKEN + _PER_SEAT * seat, -1)
