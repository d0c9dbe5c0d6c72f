import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
from scipy import linalg
from threadpoolctl import threadpool_info, threadpool_limits

from fastcluster_engine import PCA, GaussianMixture, KMeans, metrics
from fastcluster_engine.kernels.runtime import limits, pool
from fastcluster_engine.kernels.runtime.blas import factorise
from tests.kernels.runtime.scripts import python

X = np.random.default_rng(0).standard_normal((300, 4))


def blas_threads():
    (threads,) = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
    return threads


@pytest.fixture(autouse=True)
def _four_threads(threaded_blas):
    """As on a machine of four cores, on which no limit is open."""
    if not limits._libraries().process_blas:
        pytest.skip("this BLAS has no process-wide limit")


class Watched:
    """Rows that note BLAS's limit when a call reads them."""

    def __array__(self, dtype=None, copy=None):
        self.threads = blas_threads()
        return X


@contextmanager
def fitting_elsewhere(n_threads):
    """A fit on another thread, which begins before the block and ends with it."""
    begun, over = threading.Event(), threading.Event()

    def pause(_):
        begun.set()
        over.wait(300)

    model = GaussianMixture(2, n_threads=n_threads, callback=pause, random_state=0)
    with ThreadPoolExecutor(1) as other:
        fitted = other.submit(model.fit, X)
        begun.wait(300)
        yield
        over.set()
        fitted.result()


@pytest.mark.parametrize(("n_threads", "expected"), [(None, 4), (1, 1), (3, 3), (9, 4)])
def test_calls_that_use_blas_hold_it_to_n_threads(n_threads, expected):
    for call in (
        PCA(2, n_threads=n_threads).fit,
        PCA(2, n_threads=n_threads).fit(X).transform,
        GaussianMixture(2, n_threads=n_threads, random_state=0).fit,
        lambda rows: metrics.silhouette_score(rows, X[:, 0] > 0, n_threads=n_threads),
    ):
        call(rows := Watched())
        assert (rows.threads, blas_threads()) == (expected, 4)


@pytest.mark.parametrize(("backend", "expected"), [("cpu", 4), ("reference", 1)])
def test_k_means_limits_blas_only_on_the_backend_that_uses_it(backend, expected):
    seen = []
    KMeans(2, backend=backend, n_threads=1, callback=lambda _: seen.append(blas_threads())).fit(X)
    assert (set(seen), blas_threads()) == ({expected}, 4)


def test_a_call_that_fails_restores_the_limit():
    with pytest.raises(ValueError, match="NaN"):
        PCA(n_threads=1).fit(X * np.nan)
    assert blas_threads() == 4


@pytest.mark.parametrize(("n_threads", "expected"), [(1, 1), (3, 2)])
def test_a_users_limit_is_never_raised(n_threads, expected):
    with threadpool_limits(2):
        PCA(n_threads=n_threads).fit(rows := Watched())
        assert (rows.threads, blas_threads()) == (expected, 2)
        with fitting_elsewhere(n_threads):
            assert blas_threads() <= 2
        assert blas_threads() == 2
    assert blas_threads() == 4


def test_overlapping_calls_get_the_least_and_the_last_restores():
    first, second = fitting_elsewhere(1), fitting_elsewhere(2)
    first.__enter__()
    with second:
        assert blas_threads() == 1
        first.__exit__(None, None, None)
        assert blas_threads() == 2
    assert blas_threads() == 4


@pytest.mark.parametrize("n_threads", [None, 1, 2])
@pytest.mark.parametrize("limit", [1, 2])
@pytest.mark.parametrize("own_call", [False, True])
def test_a_limit_opened_during_a_fit_holds_and_then_lifts(n_threads, limit, own_call):
    fit = fitting_elsewhere(n_threads)
    fit.__enter__()
    with threadpool_limits(limit):
        assert blas_threads() == limit
        with limits.using_blas(1) if own_call else nullcontext():
            fit.__exit__(None, None, None)
        # Where threadpoolctl has no owners, a limit that equals the fit's ends with the fit.
        assert blas_threads() == (limit if limits._OWNERSHIP or limit != n_threads else 4)
    assert blas_threads() == 4


@pytest.mark.parametrize("n_threads", [None, 1, 3])
def test_a_limit_left_during_a_fit_stays_lifted(n_threads):
    fit = fitting_elsewhere(n_threads)
    with threadpool_limits(2):
        fit.__enter__()
    fit.__exit__(None, None, None)
    assert blas_threads() == 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_fit_is_free_of_its_limit():
    with fitting_elsewhere(1), multiprocessing.get_context("fork").Pool(1) as child:
        assert (blas_threads(), child.apply_async(blas_threads).get(300)) == (1, 4)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("elsewhere", [False, True])
def test_all_of_blas_threads_work_after_a_fork_during_a_fit(elsewhere):
    """OpenBLAS 0.3.28 would crash."""
    ones = np.ones((600, 600))

    def square():
        assert (linalg.blas.dgemm(1, ones, ones) == len(ones)).all()

    with fitting_elsewhere(None) if elsewhere else limits.using_blas(2):
        (child := multiprocessing.get_context("fork").Process(target=square)).start()
        square()
    square()
    child.join()
    assert (child.exitcode, blas_threads()) == (0, 4)


def test_a_limit_that_belongs_to_a_thread_follows_a_long_factorisation(monkeypatch):
    (runtime, *_) = limits._libraries().openmp  # Like MKL, it has a limit for each thread.
    monkeypatch.setattr(limits, "_libraries", lambda: limits._Libraries([], [runtime], []))
    large, before = np.broadcast_to(0.0, (2000, 2000)), runtime.num_threads
    with limits.using_blas(1):
        assert factorise(lambda _: runtime.num_threads, large) == 1
    assert runtime.num_threads == factorise(lambda _: runtime.num_threads, large) == before


def test_a_limit_on_blas_alone_leaves_the_engine_its_threads():
    usual = pool.default_threads()
    with threadpool_limits(1, "blas"):
        assert pool.default_threads() == usual
    with fitting_elsewhere(1):
        assert pool.default_threads() == usual


def test_a_limit_is_seen_whenever_its_libraries_were_loaded(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    code = """
        import sys, numpy, fastcluster_engine as fe
        from threadpoolctl import threadpool_limits
        from fastcluster_engine.kernels.runtime.pool import default_threads

        usual = default_threads()
        with threadpool_limits(1):
            print(default_threads())
            fe.scan(sys.argv[1]).to_numpy()
            fe.KMeans
            print(default_threads())
        for api in None, "openmp":
            with threadpool_limits(1, api):
                print(default_threads())
        print(default_threads() == usual)
    """
    assert python(code, tmp_path / "rows.npy").split() == ["1", "1", "1", "1", "True"]
