import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from fastcluster_engine.kernels.runtime import pool


@given(st.integers(1, 10**7), st.floats(0.1, 1e5), st.integers(1, 64), st.integers(1, 64))
def test_spans_cover_every_item_once_in_whole_multiples(count, cost, threads, multiple):
    for cuts in (
        pool.spans(count, cost, threads, multiple),
        pool.even_spans(count, cost, multiple),
    ):
        starts, stops = zip(*cuts, strict=True)
        assert (*starts, count) == (0, *stops)
        assert all(start % multiple == 0 and start < stop for start, stop in cuts)


def test_tasks_run_together_each_thread_with_its_own_scratch():
    both = threading.Barrier(2, timeout=120)

    def task(own, start, _):
        both.wait()
        return start, own

    (first, mine), (second, yours) = pool.run(task, [(0, 1), (1, 2)], 2, object)
    assert (first, second) == (0, 1)
    assert mine is not yours


def test_a_failure_reaches_the_caller_and_ends_the_work():
    started = []

    def task(_, start, __):
        started.append(start)
        raise MemoryError

    with pytest.raises(MemoryError):
        pool.run(task, [(i, i + 1) for i in range(100)], 2)
    assert len(started) <= 2


def test_the_default_respects_each_kind_of_limit(monkeypatch):
    import sklearn.cluster  # noqa: F401  It loads the OpenMP runtime that threadpoolctl limits.

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(1):
        assert pool.default_threads() == 1
    with monkeypatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
        assert pool.default_threads() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert pool.default_threads() == 1
