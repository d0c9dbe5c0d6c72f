"""What only the GPU's kernels of mixtures have: slabs, and the tensor-core screen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from fastcluster_engine.kernels.cuda import moments
from fastcluster_engine.kernels.cuda.moments.cholesky import by_cusolver
from fastcluster_engine.kernels.cuda.moments.screen import HalfGaussians
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE, MStepOptions
from tests.kernels.test_moments import assert_moments, assert_products, on, problem

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("d", [17, 128, 130])
def test_the_screens_bounds_hold_and_leave_about_one_component_for_each_row(cuda, d):
    rng = np.random.default_rng(d)
    x, mixture, logs = problem(rng, 150, d, 8, SINGLE, spread=9)
    scales = 2.0 ** rng.integers(-20, 20, d)
    scaled = type(mixture)(
        mixture.weights,
        mixture.means * scales,
        mixture.covariances * scales * scales[:, None],
        mixture.factors / scales[:, None],
    )
    rows, logs = cuda.prepare(x * scales.astype("f4")), logs - np.log(scales).sum()
    highs = cuda.xp.empty((8, 150), np.float32)
    lows = HalfGaussians.of(cuda, on(cuda, scaled, SINGLE)).bound(cuda, rows, highs).get()
    assert (logs <= highs.get().T).all()
    assert (lows <= logs.max(axis=1)).all()
    assert (highs.get() > lows - 20).sum() < 1.1 * 150


def test_the_screen_hides_no_bad_value(cuda):
    x, mixture, _ = problem(np.random.default_rng(0), 40, 20, 8, SINGLE)
    x[[3, 4, 5], 19] = np.nan, np.inf, 1e30
    found = cuda.posterior(cuda.prepare(x), on(cuda, mixture, SINGLE), None)
    assert np.flatnonzero(~np.isfinite(found.log_densities.get())).tolist() == [3, 4, 5]


def test_many_slabs_give_the_results_of_one(cuda, monkeypatch):
    monkeypatch.setattr(moments, "_SLAB_VALUES", (900, 900))
    rng = np.random.default_rng(0)
    x, mixture, logs = problem(rng, 350, 20, 8, SINGLE)
    rows, gaussians, weights = cuda.prepare(x), on(cuda, mixture, SINGLE), rng.random(350)
    options = MStepOptions(gaussians.means, cuda.xp.full(8, 1e-9), False, SINGLE)
    found, responsibilities = (
        cuda.em(rows, cuda.to_device(weights), gaussians, options),
        special.softmax(logs, 1),
    )
    assert_moments(cuda, found.moments, x.astype(float), responsibilities * weights[:, None], 1e-4)
    assert_allclose(
        cuda.posterior(rows, gaussians, SINGLE).responsibilities.get(), responsibilities, 0, 1e-5
    )
    assert_products(cuda, rows, x, mixture.means[0], 3, SINGLE)


@pytest.mark.parametrize(("arithmetic", "error"), [(SINGLE, 2e-6), (DOUBLE, 1e-13)])
def test_a_wide_scatter_by_cublas_is_that_of_float64(cuda, monkeypatch, arithmetic, error):
    monkeypatch.setattr(moments, "_SLAB_VALUES", (45_000, 45_000))
    rng = np.random.default_rng(0)
    x, weights = rng.normal(1e3, 1, (1100, 67)).astype(arithmetic), rng.random(1100)
    found = cuda.moments(cuda.prepare(x), cuda.to_device(weights), arithmetic)
    right, scatter = np.cov(x.T, aweights=weights, ddof=0) * weights.sum(), found.scatter.get()[0]
    assert_allclose(scatter, right, 0, error * right.max())
    assert np.array_equal(scatter, scatter.T)


def test_products_stay_in_true_float32_where_cupy_is_told_to_use_tf32(emulated, cuda, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    x = np.random.default_rng(0).normal(size=(200, 70)).astype(SINGLE)
    rows, placed, centre = cuda.prepare(x), cuda.to_device(x), cuda.xp.zeros(70)

    def error(found, right):
        return abs(found.get() - right).max() / abs(right).max()

    exact = x.astype(float)
    assert error(placed.T @ placed, exact.T @ exact) > 1e-4
    assert error(cuda.rmatmul(rows, centre, placed), exact.T @ exact) < 2e-6
    assert error(cuda.project(rows, centre, placed[:70], SINGLE), exact @ exact[:70]) < 2e-6
    assert error(cuda.moments(rows, None, SINGLE).scatter[0], 199 * np.cov(exact.T)) < 2e-6


def test_cusolvers_factor_is_kept_only_if_it_is_one(cupy):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(90, 1)) + 1e-5 * rng.normal(size=(90, 30))) * np.logspace(-9, 9, 30)
    upper = by_cusolver(cupy, cupy.asarray(x.T @ x)).get()
    assert np.array_equal(upper, np.triu(upper))
    assert_allclose((x @ upper).T @ (x @ upper), np.eye(30), atol=1e-3)
    for bad in np.array([[1, 2], [2, 1.0]]), np.ones((2, 2)), np.full((2, 2), np.nan):
        assert np.isnan(by_cusolver(cupy, cupy.asarray(bad)).get()).all()
