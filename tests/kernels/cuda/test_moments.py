"""What only the GPU's kernels of mixtures have: slabs, and the tensor-core screen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from fastcluster_engine.kernels.cuda import moments
from fastcluster_engine.kernels.cuda.moments.screen import HalfGaussians
from fastcluster_engine.kernels.protocol.moments import SINGLE, MStepOptions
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
