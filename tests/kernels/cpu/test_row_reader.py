import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.protocol.distance import Centres
from tests.kernels.awkward import brute_distances, brute_labels

KERNELS = CpuKernels(2)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8"])
def test_whole_numbers_of_any_size_are_read_as_numpy_reads_them(dtype):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.random.default_rng(0).integers(low, high, (70, 19), dtype, endpoint=True)
    rows, points = KERNELS.prepare(x), x[:5].astype(float)
    labels, squares = KERNELS.nearest(rows, Centres(points)), brute_distances(x, points).min(axis=1)
    assert_array_equal(labels, brute_labels(x, points))
    assert_array_equal(KERNELS.distances(rows, Centres(points), labels), squares)
    assert_allclose(KERNELS.rounded_distances(rows, Centres(points), labels), squares, rtol=1e-14)
    assert_allclose(KERNELS.survey(rows).mean, x.mean(axis=0, dtype=float), rtol=1e-12)


@given(
    st.integers(1, 3000),
    st.integers(1, 140),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from([1, 2, -1]),
)
def test_a_survey_sees_every_value_and_nothing_between_the_rows(n, d, dtype, step):
    x = np.full((n * abs(step), d + (step > 1)), np.nan, dtype)[::step, :d]
    x[:] = np.random.default_rng(n).standard_normal((n, d))
    found = KERNELS.survey(KERNELS.prepare(x))
    assert_array_equal(found.largest, abs(x).max(axis=0))
    assert_array_equal(found.smallest, abs(x).min(axis=0))
    assert_allclose(found.mean, x.mean(axis=0, dtype=float), atol=1e-12)
    assert_allclose(found.scatter, n * x.var(axis=0, dtype=float), rtol=1e-10)
