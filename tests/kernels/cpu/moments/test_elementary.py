import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcluster_engine.kernels.cpu.moments.elementary import exp, log
from fastcluster_engine.kernels.runtime.jit import kernel
from fastcluster_engine.kernels.runtime.simd import load, store


@kernel
def _exp_and_log(x, y, lowest):
    for at in range(0, len(x), 8):
        store(x, at, exp(load(x, at, 8), lowest))
        store(y, at, log(load(y, at, 8)))


@pytest.mark.parametrize(("dtype", "lowest"), [("f4", -72), ("f8", -680)])
def test_exp_and_log_are_right_to_rounding_and_keep_nan(dtype, lowest):
    x = np.append(np.linspace(lowest, 0, 9997), [np.nan, -np.inf, -1e30]).astype(dtype)
    y = np.append(np.geomspace(1, 1e6, 9999), np.nan).astype(dtype)
    given, wanted = x.copy(), (np.exp(x.astype(float)), np.log(y.astype(float)))
    _exp_and_log(x, y, x[0])
    eps = np.finfo(dtype).eps
    assert_allclose(y, wanted[1], 3 * eps)
    assert_array_equal(x[-4:], [1, np.nan, 0, 0])
    assert (abs(x[:-3] / wanted[0][:-3] - 1) < (3 - given[:-3] / 2) * eps).all()
