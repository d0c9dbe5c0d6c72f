import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcluster_engine.kernels.cpu.moments.elementary import exp, log
from fastcluster_engine.kernels.runtime.jit import kernel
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
