"""The engine as a guest in someone's process: memory, threads, fork, signals and global state."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits

from fastcluster_engine import (
    PCA,
    BisectingKMeans,
    GaussianMixture,
    KMeans,
    MiniBatchKMeans,
    metrics,
)
from fastcluster_engine.kernels.runtime import spin_scheduler

X = np.random.default_rng(0).standard_normal((40_000, 6))


def fit(_=None):
    return (
        KMeans(20, max_iter=5, random_state=0, backend="cpu", n_threads=2).fit(X).cluster_centers_
    )


def python(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("threaded_blas")
def test_a_forked_child_fits_after_its_parent():
    centres = fit()
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert_array_equal(child.apply_async(fit).get(300), centres)


def test_eight_threads_fit_at_once():
    centres = fit()
    with ThreadPoolExecutor(8) as callers:
        for result in callers.map(fit, range(8)):
            assert_array_equal(result, centres)
    ours = [t for t in threading.enumerate() if t.name.startswith("fastcluster-engine_")]
    assert len(ours) <= max(1, os.cpu_count() - 1)


def test_a_grid_search_runs_in_worker_processes():
    search = GridSearchCV(KMeans(random_state=0), {"n_clusters": [2, 9]}, cv=2, n_jobs=2)
    assert search.fit(X[:2000]).best_params_ == {"n_clusters": 9}


def test_ctrl_c_stops_a_pass_between_short_tasks(monkeypatch, request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    x, jobs, run = np.random.default_rng(0).random((800_000, 8)), [], spin_scheduler.run

    def interrupt_once_begun(job):
        while not job.counters.any():
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    def watched(task, job, *arguments):
        jobs.append(job)
        threading.Thread(target=interrupt_once_begun, args=[job]).start()
        run(task, job, *arguments)

    model = KMeans.from_centers(x[:50_000], backend="cpu", n_threads=2)
    with monkeypatch.context() as patch:
        patch.setattr(spin_scheduler, "run", watched)
        with pytest.raises(KeyboardInterrupt):
            model.predict(x)
    assert 0 < jobs[0].counters[0] < len(x) / 2
    assert model.predict(x[:3]).tolist() == [0, 1, 2]


CALLS = {
    "k-means": lambda **how: KMeans(20, max_iter=5, random_state=0, **how).fit(X),
    "PCA": lambda **how: PCA(2, **how).fit(X).get_precision(),
    "mixture": lambda **how: GaussianMixture(2, tol=9, random_state=0, **how).fit(X[:2000]),
    "silhouette": lambda **how: metrics.silhouette_score(X[:500], X[:500, 0] > 0, **how),
}


@pytest.mark.parametrize("n_threads", [None, 1, 2])
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.usefixtures("threaded_blas")
def test_a_call_leaves_global_state_alone_and_prints_nothing(capfd, call, n_threads):
    def state():
        legacy = np.random.get_state()  # noqa: NPY002
        random = legacy[1].tolist(), legacy[2]
        return random, np.geterr(), threadpool_info(), dict(os.environ), gc.isenabled()

    def limited():
        with threadpool_limits(1):
            return {each["num_threads"] for each in threadpool_info()}

    before = state()
    CALLS[call](backend="cpu", n_threads=n_threads)
    assert state() == before
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {1}
    assert capfd.readouterr() == ("", "")


def test_optional_libraries_are_imported_only_on_use():
    code = """import sys, fastcluster_engine as fe
fe.KMeans(1).fit([[1.0]])
print({"cupy", "dask", "matplotlib", "typer"} & set(sys.modules))"""
    assert python(code) == "set()\n"


def test_kernels_compile_where_nothing_is_writable():
    code = """import numba.core.caching as caching, numpy as np
def refuse(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
from fastcluster_engine.backends import choose_kernels
kernels = choose_kernels("cpu", 1)
print(kernels.survey(kernels.prepare(np.array([[1.0], [3.0]]))).mean)"""
    assert python(code) == "[2.]\n"


def peak_bytes(job):
    job()  # Compiling allocates too.
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("n", "d", "k", "form", "metric"),
    [
        (1_000_000, 2, 100, np.asarray, "euclidean"),
        (1_000_000, 2, 100, np.asarray, "cosine"),
        (400_000, 32, 4, np.asfortranarray, "euclidean"),
        (200_000, 96, 200, np.asarray, "euclidean"),
        (400_000, 32, 4, lambda x: pd.DataFrame(x).astype({0: int}), "euclidean"),
    ],
)
def test_a_fit_adds_at_most_half_of_x_and_32_bytes_a_row(n, d, k, form, metric):
    x = np.random.default_rng(0).random((n, d), np.float32)
    model = KMeans(
        k, max_iter=4, n_init=2, metric=metric, random_state=0, backend="cpu", n_threads=2
    )
    data, blocks = form(x), 2 * 2**21
    assert peak_bytes(lambda: model.fit(data)) <= x.nbytes / 2 + 32 * n + blocks


@pytest.mark.parametrize(
    "model",
    [
        BisectingKMeans(20, max_iter=4),
        BisectingKMeans(6, max_iter=4, n_init=2, metric="cosine"),
        MiniBatchKMeans(20),
        KMeans(100, max_iter=2, refine=True),
        KMeans(10, max_iter=2, refine=True, n_init=2, metric="cosine"),
        KMeans(10, max_iter=2, refine=True, trim=0.1),
        KMeans(10, max_iter=2, refine=True, trim=0.1, n_init=2, metric="cosine"),
    ],
    ids=str,
)
def test_the_variants_take_no_more_on_narrow_rows(model):
    x = np.random.default_rng(0).random((1_000_000, 2), np.float32)
    model.set_params(random_state=0, backend="cpu", n_threads=1)
    assert peak_bytes(lambda: model.fit(x)) <= x.nbytes / 2 + 32 * len(x) + 2**20


@pytest.mark.long
def test_fifty_thousand_wide_centres_take_a_few_copies_of_the_model():
    x = np.random.default_rng(0).random((60_000, 768), np.float32)
    model = KMeans(50_000, init=x[:50_000], max_iter=1, backend="cpu")
    assert peak_bytes(lambda: model.fit(x)) <= x.nbytes / 2 + 8 * (50_000 * 768 * 8)


@pytest.mark.long
def test_repeated_fits_keep_neither_memory_nor_threads():
    def fits(count):
        for seed in range(count):
            KMeans(5, max_iter=3, random_state=seed).fit(X[:300])
        gc.collect()
        return tracemalloc.get_traced_memory()[0], threading.active_count()

    fits(1)
    tracemalloc.start()
    try:
        (before, threads), (after, threads_after) = fits(300), fits(1000)  # The first fill caches.
    finally:
        tracemalloc.stop()
    assert after - before < 100_000
    assert threads_after <= threads
