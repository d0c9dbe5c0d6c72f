"""What only the CPU's kernels of mixtures and PCA have: their own exp and log, and threads."""

import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcluster_engine import GaussianMixture
from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.kernels.cpu.moments.elementary import exp, log
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.parallel import parallel_reduce
from fastcluster_engine.kernels.runtime.pool import add_in_place
from fastcluster_engine.kernels.runtime.simd import load, store


@kernel
def _exp_and_log(x, y, lowest):
    for at in range(0, len(x), 8):
        store(x, at, exp(load(x, at, 8), lowest))
        store(y, at, log(load(y, at, 8)))


@pytest.mark.parametrize(("dtype", "lowest"), [("f4", -72), ("f8", -680)])
def test_exp_and_log_are_right_to_a_few_ulps_and_keep_nan(dtype, lowest):
    x = np.append(np.linspace(lowest, 0, 9997), [np.nan, -np.inf, -1e30]).astype(dtype)
    y = np.append(np.geomspace(1, 1e6, 9999), np.nan).astype(dtype)
    wanted = np.exp(x.astype(float)), np.log(y.astype(float))
    _exp_and_log(x, y, x[0])
    assert_allclose((x, y), wanted, 3 * np.finfo(dtype).eps)


def test_results_are_merged_in_order_while_few_wait():
    started = []

    def task(_, start, stop):
        started.append(start)
        time.sleep(0.05 * (start == 0))
        return [(start, len(started))]

    merged = parallel_reduce(task, [(i, i + 1) for i in range(40)], 2, merge=list.__add__)
    assert [start for start, _ in merged] == list(range(40))
    assert merged[0][1] <= 4


def test_a_task_that_fails_releases_those_that_wait_for_it():
    def task(_, start, stop):
        if start == 0:
            time.sleep(0.05)
            raise KeyboardInterrupt
        return np.ones(1)

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        parallel_reduce(task, [(i, i + 1) for i in range(40)], 2, merge=add_in_place)
    assert threading.active_count() <= before + 1


def test_threads_that_share_a_wide_scatter_give_one_threads_bits():
    x = np.random.default_rng(0).normal(5, 1, (600, 801))
    found = []
    for threads in (1, 2, 7, 200):
        kernels = choose_kernels("cpu", threads)
        found.append(kernels.moments(kernels.prepare(x), None, x.dtype).scatter[0])
        assert_array_equal(found[-1], found[0])
    assert_allclose(found[0], np.cov(x.T) * 599, atol=1e-10)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "shape", "form"),
    [
        (GaussianMixture(9, max_iter=2), (40_000, 20), np.float32),
        (GaussianMixture(9, max_iter=2, covariance_type="diag"), (40_000, 20), np.float64),
        (GaussianMixture(9, max_iter=2, covariance_type="tied"), (40_000, 20), np.float64),
    ],
)
def test_every_number_of_threads_agrees_to_rounding(model, shape, form):
    x = form(np.random.default_rng(0).random(shape))
    one, three = (
        model.set_params(backend="cpu", n_threads=threads, random_state=0).fit_transform(x)
        for threads in (1, 3)
    )
    assert_allclose(one, three, 0, 1e4 * np.finfo(one.dtype).eps)
