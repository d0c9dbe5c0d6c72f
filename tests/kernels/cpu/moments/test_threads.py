"""The number of threads changes mixtures and PCA by rounding at most."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcluster_engine import GaussianMixture
from fastcluster_engine.backends import choose_kernels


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


def test_a_transposed_product_in_slabs_of_columns_gives_one_threads_bits():
    rng = np.random.default_rng(0)
    x, coefficients = rng.normal(5, 1, (300, 5003)), rng.normal(size=(300, 9))
    centre, found = x.mean(axis=0), []
    for threads in (1, 2, 7):
        kernels = choose_kernels("cpu", threads)
        found.append(kernels.rmatmul(kernels.prepare(x), centre, coefficients))
        assert_array_equal(found[-1], found[0])
    assert_allclose(found[0], (x - centre).T @ coefficients, atol=1e-11)
