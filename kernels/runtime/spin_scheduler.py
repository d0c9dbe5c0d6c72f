"""Sharing a compiled task among threads that need no GIL.

`pool.run` costs a tenth of a millisecond and takes the GIL for each task, which is most of a short
pass. Here the caller posts its work in its *job slot*, an int64 array. Threads of the pool claim
runs of items from it in compiled code (guided self-scheduling: Polychronopoulos and Kuck, 1987),
and then spin on it for a moment, so the next pass finds them awake.

A task is a plain function `task(args, worker, start, stop)`, compiled for each type of `args`. It
reads the caller's tuple with `load_args(args)`. No two tasks that run at once have the same worker.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numba.core import cgutils

from fastcluster_engine.kernels.runtime import compiler, pool
from fastcluster_engine.kernels.runtime.atomics import add_to, exchange, latest
from fastcluster_engine.kernels.runtime.emit import I64, instruction
from fastcluster_engine.kernels.runtime.jit import callback, entry_point, inlined, jitable, kernel
from fastcluster_engine.kernels.runtime.loads import address_of
from fastcluster_engine.kernels.runtime.simd import call_address, item, put

Task = Callable[[Any, int, int, int], None]

_WORTH_A_CLAIM = 25_000
"""Cycles of work that repay claiming them. A *unit* is the items that take this long."""
_WORTH_WAKING = 200_000
"""Cycles. Less work than this is shared only with threads that are awake."""
_SPIN_NANOSECONDS = 500_000
"""How long an idle thread waits for more work."""
_MOST_WORKERS = max(2, os.cpu_count() or 1)

# The job slot's fields, by their offsets. The two that workers write have a cache line each.
_LINE = 8
_TICKET = 0
"""The number of workers above bit _WORKERS_SHIFT, and the unclaimed units below it."""
_UNFINISHED = _LINE
"""Units that are unclaimed or running."""
_YIELD, _CLOCK = 2 * _LINE, 2 * _LINE + 1
"""The addresses of the two _SYSTEM_CALLS."""
_TASK, _ARGS = 2 * _LINE + 2, 2 * _LINE + 3
"""The addresses of the compiled task and of its tuple."""
_UNIT, _STOP, _PADDED_STOP = 2 * _LINE + 4, 2 * _LINE + 5, 2 * _LINE + 6
"""The items in a unit, the end of the items, and that end rounded up to a whole unit."""
_FIRST_WORKER = 3 * _LINE
"""From here each worker has a cache line, whose fields `_worker_field` finds."""
_SERVING, _SECONDS, _NANOSECONDS = range(3)
"""Whether a thread is serving as that worker, and the `struct timespec` that its clock fills."""
_WORKERS_SHIFT = 48

_SYSTEM_CALLS = (
    [(None, "sched_yield"), (None, "timespec_get")]
    if os.name == "posix"
    else [("kernel32", "SwitchToThread"), ("ucrtbase", "_timespec64_get")]
)
_TIME_UTC = 1


class Launch(NamedTuple):
    """What `post` needs beside the task's arguments."""

    job_slot: np.ndarray
    task: int
    """Its address."""
    unit: int
    workers: int


@jitable
def _worker_field(worker: int, field: int) -> int:
    return _FIRST_WORKER + _LINE * worker + field


class _Caller(threading.local):
    """Each calling thread has a job slot of its own."""

    def __init__(self) -> None:
        self.job_slot = np.zeros(_worker_field(_MOST_WORKERS, 0), np.int64)
        self.helpers: dict[int, Future[None] | None] = {}
        self.job_slot[[_YIELD, _CLOCK]] = [
            ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
            for library, name in _SYSTEM_CALLS
        ]


_caller = _Caller()
_compiled: dict[tuple[Task, bytes], tuple[Callable[..., None], int]] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_caller.__init__)  # type: ignore[misc]


def worker_count(count: int, cost: float, threads: int) -> int:
    """How many threads `count` items of `cost` cycles each can keep busy."""
    return max(1, min(threads, _MOST_WORKERS, count, int(count * cost / (2 * _WORTH_A_CLAIM))))


def run(
    task: Task, args: tuple[Any, ...], items: range, cost: float, workers: int, multiple: int = 1
) -> None:
    """Cover `items`, of `cost` cycles each, with tasks whose lengths are a `multiple` but one."""
    lead, launch = _ready(task, args, cost, workers, multiple)
    # Python answers Ctrl-C between two postings.
    step = (int(workers * pool.LONGEST_TASK / cost) // launch.unit + workers) * launch.unit
    for start in items[::step]:
        _wake(launch.workers, len(items) * cost)
        lead(launch, args, start, min(items.stop, start + step))


def launch_for(
    task: Task, args: tuple[Any, ...], count: int, cost: float, workers: int, multiple: int = 1
) -> Launch:
    """What a kernel needs to `post` arguments of this type itself, in place of `run`."""
    _, launch = _ready(task, args, cost, workers, multiple)
    _wake(launch.workers, count * cost)
    return launch


def _ready(
    task: Task, args: tuple[Any, ...], cost: float, workers: int, multiple: int
) -> tuple[Callable[..., None], Launch]:
    key = task, compiler.type_fingerprint(args)
    lead, address = _compiled.get(key) or _compiled.setdefault(key, _compile(task, args))
    unit = (int(_WORTH_A_CLAIM / cost) // multiple + 1) * multiple
    workers = min(workers, _MOST_WORKERS)
    return lead, Launch(job_slot=_caller.job_slot, task=address, unit=unit, workers=workers)


def _wake(workers: int, cycles: float) -> None:
    if cycles <= _WORTH_WAKING:
        return
    job_slot, helpers = _caller.job_slot, _caller.helpers
    for worker in range(1, workers):
        if not job_slot[_worker_field(worker, _SERVING)] and _has_left(helpers.get(worker)):
            helpers[worker] = pool.workers.offer(_serve, job_slot, worker, pool.calls)


def _has_left(helper: Future[None] | None) -> bool:
    """For a thread that is not serving. It may still be running, as it needs the GIL to finish."""
    return helper is None or helper.running() or helper.done()


def _compile(task: Task, args: tuple[Any, ...]) -> tuple[Callable[..., None], int]:
    kind, number = typeof(args), types.int64
    address = callback(task, types.void(types.CPointer(kind), number, number, number)).address
    launch = typeof(Launch(job_slot=_caller.job_slot, task=0, unit=0, workers=0))
    return entry_point(_post, (launch, kind, number, number)), address


@instruction
def load_args(args: Any) -> Any:
    """The tuple that a task was posted with."""
    return args.dtype, lambda context, builder, at: context.unpack_value(builder, args.dtype, at)


@instruction
def args_address(args: Any) -> Any:
    """The address of a copy of `args`, which lasts until the calling function returns."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        slot = cgutils.alloca_once(builder, context.get_data_type(args))
        context.pack_value(builder, args, value, slot)
        return builder.ptrtoint(slot, I64)

    return types.int64, emit


@inlined
def _work(job_slot: np.ndarray, worker: int) -> bool:
    """Claim and do one run, if this worker can. Runs shrink, so that workers end together."""
    ticket = latest(job_slot, _TICKET)
    workers, left = ticket >> _WORKERS_SHIFT, ticket & ((1 << _WORKERS_SHIFT) - 1)
    if left == 0 or worker >= workers:
        return False
    units = left if workers == 1 else left // (2 * workers) + 1
    # Once the claim succeeds, the caller cannot post again before this run is done.
    if exchange(job_slot, _TICKET, ticket, ticket - units):
        start = item(job_slot, _PADDED_STOP) - left * item(job_slot, _UNIT)
        stop = min(item(job_slot, _STOP), start + units * item(job_slot, _UNIT))
        call_address(item(job_slot, _TASK), (item(job_slot, _ARGS), worker, start, stop))
        add_to(job_slot, _UNFINISHED, -units)
    return True


@inlined
def _lead(launch: Launch, args_at: int, start: int, stop: int) -> None:
    job_slot, unit = launch.job_slot, launch.unit
    units = (stop - start + unit - 1) // unit
    put(job_slot, _TASK, launch.task)
    put(job_slot, _ARGS, args_at)
    put(job_slot, _PADDED_STOP, start + units * unit)
    put(job_slot, _STOP, stop)
    put(job_slot, _UNIT, unit)
    put(job_slot, _UNFINISHED, units)
    exchange(job_slot, _TICKET, latest(job_slot, _TICKET), launch.workers << _WORKERS_SHIFT | units)
    while latest(job_slot, _UNFINISHED):
        if not _work(job_slot, 0):
            call_address(item(job_slot, _YIELD), ())


def _post(launch: Launch, args: Any, start: int, stop: int) -> None:
    """Cover the items from `start` to `stop`, helped by whichever workers are awake."""
    _lead(launch, args_address(args), start, stop)


post = inlined(_post)


@inlined
def _now(job_slot: np.ndarray, worker: int) -> int:
    seconds, nanoseconds = _worker_field(worker, _SECONDS), _worker_field(worker, _NANOSECONDS)
    call_address(item(job_slot, _CLOCK), (address_of(job_slot, seconds), _TIME_UTC))
    return item(job_slot, seconds) * 10**9 + item(job_slot, nanoseconds)


@kernel
def _serve(job_slot: np.ndarray, worker: int, calls: np.ndarray) -> None:
    """Work until idle for _SPIN_NANOSECONDS, or until `pool.run` wants its threads back."""
    if exchange(job_slot, _worker_field(worker, _SERVING), 0, 1):  # Two may have been sent.
        busy, heard = _now(job_slot, worker), latest(calls, 0)
        while True:
            if _work(job_slot, worker):
                busy = _now(job_slot, worker)
            elif (
                latest(calls, 0) == heard and 0 <= _now(job_slot, worker) - busy < _SPIN_NANOSECONDS
            ):
                call_address(item(job_slot, _YIELD), ())
            else:
                break
        add_to(job_slot, _worker_field(worker, _SERVING), -1)
