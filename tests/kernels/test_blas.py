import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from fastcluster_engine.kernels.cpu import pool
from fastcluster_engine.kernels.host import blas
from fastcluster_engine.kernels.host.blas import factorise, serial_blas


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def _two_threads():
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("this BLAS has no threads to set")
        yield


@pytest.mark.usefixtures("_two_threads")
def test_overlapping_users_leave_the_limit_as_they_found_it():
    first, second = serial_blas(), serial_blas()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert 1 in blas_threads()
    second.__exit__(None, None, None)
    assert blas_threads() == {2}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("_two_threads")
def test_a_child_forked_under_the_limit_is_free_of_it():
    with serial_blas(), multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(blas_threads).get(300) == {2}


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_does_not_wait_for_a_long_factorisation(request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    answered, workers = threading.Event(), []

    def factorisation(_):
        workers.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        answered.wait(300)

    large = np.broadcast_to(0.0, (2000, 2000))
    with pytest.raises(KeyboardInterrupt):
        factorise(factorisation, large)
    assert workers[0] is not threading.main_thread()
    answered.set()
    workers[0].join()
    assert factorise(np.sum, large, axis=0).shape == (2000,)


def test_limiting_a_blas_that_runs_on_openmp_leaves_the_engine_its_threads(monkeypatch):
    import sklearn.cluster  # noqa: F401  It loads an OpenMP runtime.

    runtimes = ThreadpoolController().select(user_api="openmp").lib_controllers
    monkeypatch.setattr(blas, "_libraries", lambda: runtimes)
    monkeypatch.setattr(pool, "_machine", lambda: (3, runtimes))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(3, "openmp"), blas.serial_blas():
        assert {runtime.num_threads for runtime in runtimes} == {1}
        assert pool.default_threads() == 3
    with threadpool_limits(1, "openmp"):
        assert pool.default_threads() == 1
