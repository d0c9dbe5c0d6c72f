"""Each narrow width has its own way to read rows and its own blocks of moments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from fastcluster_engine.backends import choose_kernels
from fastcluster_engine.kernels.cpu.moments import em
from fastcluster_engine.kernels.protocol.moments import DOUBLE, SINGLE, MStepOptions
from tests.kernels.test_moments import TOLERANCES, assert_moments, on, problem

CPU = choose_kernels("cpu", 2)
types = pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)


def assert_step(x, mixture, logs, summed):
    options = MStepOptions(mixture.means, np.finfo(x.dtype).eps * mixture.weights, False, summed)
    found, tolerance = (
        CPU.em(CPU.prepare(x), None, on(CPU, mixture, x.dtype), options),
        TOLERANCES[x.dtype],
    )
    assert_moments(CPU, found.moments, x.astype(float), special.softmax(logs, 1), tolerance)
    assert found.log_likelihood == pytest.approx(special.logsumexp(logs, 1).sum(), tolerance / 100)


@pytest.mark.parametrize(
    ("dtype", "summed"), [(SINGLE, SINGLE), (SINGLE, DOUBLE), (DOUBLE, DOUBLE)]
)
@pytest.mark.parametrize("d", range(1, 14))
def test_a_step_is_scipys_on_rows_that_are_packed_spaced_or_reversed(d, dtype, summed):
    x, mixture, logs = problem(np.random.default_rng(d), 1111, d, 3, dtype)
    assert_step(x, mixture, logs, summed)
    assert_step(np.c_[x, x[:, :1] * np.nan][:, :d], mixture, logs, summed)
    assert_step(x[::-1], mixture, logs[::-1], summed)


@types
@pytest.mark.parametrize("k", [64, 128, 3000])
def test_the_likelihood_of_many_components_that_coincide_does_not_overflow(k, dtype):
    x, one, logs = problem(np.random.default_rng(0), 1111, 2, 1, dtype)
    copies = (np.repeat(each, k, axis=0) for each in (one.means, one.covariances, one.factors))
    mixture = type(one)(np.full(k, 1 / k), *copies)
    options = MStepOptions(mixture.means, np.zeros(k), False, dtype)
    found = CPU.em(CPU.prepare(x), None, on(CPU, mixture, dtype), options)
    assert found.log_likelihood == pytest.approx(logs.sum(), TOLERANCES[dtype])


def test_a_long_pass_in_several_rounds_counts_each_row_once(monkeypatch):
    monkeypatch.setattr(em, "LONGEST_TASK", 5_000)
    assert_step(*problem(np.random.default_rng(0), 20_001, 3, 4, DOUBLE), DOUBLE)


@types
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 20_000, -1])
def test_labels_without_scores_are_the_same_and_still_show_a_bad_row(row, bad, dtype):
    x, mixture, _ = problem(np.random.default_rng(0), 40_001, 2, 3, dtype)
    gaussians = on(CPU, mixture, dtype)
    scored, bare = (CPU.posterior(CPU.prepare(x), gaussians, None, each) for each in (True, False))
    assert_array_equal(bare.labels, scored.labels)
    assert_allclose(bare.log_densities, 0)
    x[row, 1] = bad
    assert np.isnan(CPU.posterior(CPU.prepare(x), gaussians, None, False).log_densities.min())
