"""Sharing a compiled task among threads that need no GIL.

`pool.run` costs a tenth of a millisecond and takes the GIL for each task, which is most of a short
pass. Here the caller posts its job on a *board*. Threads of the pool claim runs of it in compiled
code, and then watch the board for a moment, so the next pass finds them awake.

A task is a plain function `task(job, worker, start, stop)`, compiled for each type of job. It reads
the caller's tuple with `load_args(job)`. No two tasks that run at once have the same worker.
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
Launch = tuple[np.ndarray, int, int, int]
"""A board, a compiled task's address, the items in a unit of work, and the workers."""

_WORTH_A_CLAIM = 25_000
"""Cycles, as in `pool`."""
_WORTH_WAKING = 200_000
"""A shorter job is shared only with threads that are awake."""
_PATIENCE = 500_000
"""Nanoseconds for which an idle thread stays."""

# The board's fields. The ticket is the job's workers above _WORKERS, and its unclaimed units below.
_TICKET, _UNDONE, _YIELD, _CLOCK, _TASK, _JOB, _END, _STOP, _UNIT = 0, 8, *range(16, 23)
_WORKERS = 48
# Then each worker has a cache line: whether it is taken, and room for the time.
_TAKEN, _TIME, _PER_WORKER = 24, 25, 8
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
        self.job_slot = np.zeros(_TAKEN + _PER_WORKER * _CORES, np.int64)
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
    return max(1, min(threads, _CORES, count, int(count * cost / (2 * _WORTH_A_CLAIM))))


def run(
    task: Task, job: tuple[Any, ...], items: range, cost: float, workers: int, multiple: int = 1
) -> None:
    """Cover `items`, of `cost` cycles each, with tasks whose lengths are a `multiple` but one."""
    lead, launch = _ready(task, job, cost, workers, multiple)
    unit = launch[2]
    # Python answers Ctrl-C between two postings.
    step = (int(workers * pool.LONGEST_TASK / cost) // unit + workers) * unit
    for start in items[::step]:
        _wake(workers, len(items) * cost)
        lead(launch, job, start, min(items.stop, start + step))


def launch_for(
    task: Task, job: tuple[Any, ...], count: int, cost: float, workers: int, multiple: int = 1
) -> Launch:
    """What a kernel needs to `post` jobs of this type itself, in place of `run`."""
    _, launch = _ready(task, job, cost, workers, multiple)
    _wake(workers, count * cost)
    return launch


def _ready(
    task: Task, job: tuple[Any, ...], cost: float, workers: int, multiple: int
) -> tuple[Callable[..., None], Launch]:
    key = task, compute_fingerprint(job)
    lead, address = _compiled.get(key) or _compiled.setdefault(key, _compile(task, job))
    unit = (int(_WORTH_A_CLAIM / cost) // multiple + 1) * multiple
    return lead, (_caller.job_slot, address, unit, workers)


def _wake(workers: int, cycles: float) -> None:
    for worker in range(1, workers if cycles > _WORTH_WAKING else 0):
        job_slot, helpers = _caller.job_slot, _caller.helpers
        if not job_slot[_TAKEN + _PER_WORKER * worker] and _has_left(helpers.get(worker)):
            helpers[worker] = pool.workers.offer(_serve, job_slot, worker, pool.calls)


def _has_left(helper: Future[None] | None) -> bool:
    """Of one that has no worker. It may still be running, as it needs the GIL to finish."""
    return helper is None or helper.running() or helper.done()


def _compile(task: Task, job: tuple[Any, ...]) -> tuple[Callable[..., None], int]:
    kind, number = typeof(job), types.int64
    address = callback(task, types.void(types.CPointer(kind), number, number, number)).address
    return entry_point(_post, (typeof((_caller.job_slot, 0, 0, 0)), kind, number, number)), address


@instruction
def load_args(job: Any) -> Any:
    """The tuple that a task was posted with."""
    return job.dtype, lambda context, builder, at: context.unpack_value(builder, job.dtype, at)


@instruction
def args_address(job: Any) -> Any:
    """The address of a copy of `job`, which lasts until the calling function returns."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        slot = cgutils.alloca_once(builder, context.get_data_type(job))
        context.pack_value(builder, job, value, slot)
        return builder.ptrtoint(slot, I64)

    return types.int64, emit


@inlined
def _work(job_slot: np.ndarray, worker: int) -> bool:
    """Do one run of the job if this worker has one. Runs shrink, so workers end together."""
    ticket = latest(job_slot, _TICKET)
    workers, left = ticket >> _WORKERS, ticket & ((1 << _WORKERS) - 1)
    if left == 0 or worker >= workers:
        return False
    units = left if workers == 1 else left // (2 * workers) + 1
    if exchange(
        job_slot, _TICKET, ticket, ticket - units
    ):  # The job cannot now end before this run.
        start = item(job_slot, _END) - left * item(job_slot, _UNIT)
        stop = min(item(job_slot, _STOP), start + units * item(job_slot, _UNIT))
        call_address(item(job_slot, _TASK), (item(job_slot, _JOB), worker, start, stop))
        add_to(job_slot, _UNDONE, -units)
    return True


def _post(launch: Launch, job: Any, start: int, stop: int) -> None:
    """Do a job, with whichever of the team are awake."""
    job_slot, task, unit, workers = launch
    units = (stop - start + unit - 1) // unit
    put(job_slot, _TASK, task)
    put(job_slot, _JOB, args_address(job))
    put(job_slot, _END, start + units * unit)
    put(job_slot, _STOP, stop)
    put(job_slot, _UNIT, unit)
    put(job_slot, _UNDONE, units)
    exchange(job_slot, _TICKET, latest(job_slot, _TICKET), workers << _WORKERS | units)
    while latest(job_slot, _UNDONE):
        if not _work(job_slot, 0):
            call_address(item(job_slot, _YIELD), ())


post = inlined(_post)


@inlined
def _now(job_slot: np.ndarray, worker: int) -> int:
    at = _TIME + _PER_WORKER * worker
    call_address(item(job_slot, _CLOCK), (address_of(job_slot, at), _TIME_UTC))
    return item(job_slot, at) * 10**9 + item(job_slot, at + 1)


@kernel
def _serve(job_slot: np.ndarray, worker: int, calls: np.ndarray) -> None:
    if exchange(job_slot, _TAKEN + _PER_WORKER * worker, 0, 1):  # Two may have been sent.
        busy, heard = _now(job_slot, worker), latest(calls, 0)
        while True:
            if _work(job_slot, worker):
                busy = _now(job_slot, worker)
            elif latest(calls, 0) == heard and 0 <= _now(job_slot, worker) - busy < _PATIENCE:
                call_address(item(job_slot, _YIELD), ())
            else:
                break
        add_to(job_slot, _TAKEN + _PER_WORKER * worker, -1)
