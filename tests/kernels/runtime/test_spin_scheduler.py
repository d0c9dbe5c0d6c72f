from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcluster_engine.kernels.runtime import pool, spin_scheduler
from fastcluster_engine.kernels.runtime.arena import arena_array
from fastcluster_engine.kernels.runtime.atomics import add_to, exchange, latest
from fastcluster_engine.kernels.runtime.jit import jitable
from fastcluster_engine.kernels.runtime.workers import Workers


@pytest.fixture(scope="module", autouse=True)
def eight_workers():
    """The scheduler would otherwise use no more than this machine's cores."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spin_scheduler, "_MOST_WORKERS", 8)
        patch.setattr(spin_scheduler, "_caller", spin_scheduler._Caller())
        patch.setattr(pool, "workers", Workers(64, "test"))
        yield


def visit(args, worker, start, stop):
    visits, starts, busy, clashes = spin_scheduler.load_args(args)
    add_to(clashes, 0, np.int64(not exchange(busy, worker, 0, 1)))
    starts[start] = True
    for item in range(start, stop):
        add_to(visits, item, 1)
    add_to(busy, worker, -1)


def covered(items, cost, workers, multiple):
    visits, starts = np.zeros(items.stop + 99, np.int64), np.zeros(items.stop + 99, bool)
    clashes = np.zeros(1, np.int64)
    args = visits, starts, np.zeros(64, np.int64), clashes
    spin_scheduler.run(
        visit, args, items, cost, spin_scheduler.worker_count(len(items), cost, workers), multiple
    )
    return (
        visits.tolist() == [item in items for item in range(len(visits))]
        and not ((np.flatnonzero(starts) - items.start) % multiple).any()
        and clashes[0] == 0
    )


@given(
    st.integers(0, 50),
    st.integers(0, 5000),
    st.floats(0.1, 1e9),
    st.integers(1, 8),
    st.integers(1, 64),
)
def test_tasks_cover_every_item_once_in_whole_multiples(start, count, cost, workers, multiple):
    assert covered(range(start, start + count), cost, workers, multiple)


def test_callers_in_several_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(lambda n: covered(range(n), 1e4, 4, 3), range(500, 900)))


def meet(args, worker, start, stop):
    arrived, met = spin_scheduler.load_args(args)
    add_to(arrived, 0, 1)
    for _ in range(2**37):  # A minute or so.
        if latest(arrived, 0) == len(met):
            met[worker] = True
            break


@pytest.mark.parametrize("workers", [2, 8])
def test_all_workers_run_at_the_same_time(workers):
    args = np.zeros(1, np.int64), (met := np.zeros(workers, bool))
    with ThreadPoolExecutor(1) as caller:  # It has no helper yet that might be just leaving.
        caller.submit(spin_scheduler.run, meet, args, range(workers), 1e6, workers).result()
    assert met.all()


def test_more_workers_than_cores_may_be_asked_for():
    visits, others = np.zeros(500, np.int64), (np.zeros(500, bool), np.zeros(64, np.int64))
    spin_scheduler.run(visit, (visits, *others, np.zeros(1, np.int64)), range(500), 1e6, 60)
    assert (visits == 1).all()


@jitable
def lay_out(at, rows):
    flags, at = arena_array(at, (3,), np.uint8)
    table, at = arena_array(at, (rows, 5), np.float32)
    return flags, table, at


def test_python_measures_enough_bytes_for_what_a_kernel_lays_out():
    @numba.njit
    def ends(at):
        flags, table, end = lay_out(at, 7)
        return flags.ctypes.data, table.ctypes.data, table.strides[0], end

    size = lay_out(1, 7)[-1]
    for at in range(1000, 1130):
        flags, table, stride, end = ends(at)
        assert (flags % 64, table - flags, stride, end - table) == (0, 64, 20, 140)
        assert at <= flags < end <= at + size
