"""The products of tall blocks, against NumPy's and SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastcluster_engine.algorithms.linalg import tall


@pytest.mark.parametrize("width", [8, 24, 72])
@pytest.mark.parametrize("n", [1, 7, 66, 2051])
def test_products_are_right_for_any_number_of_rows(n, width):
    rng = np.random.default_rng(0)
    x, y, z = blocks = list(rng.normal(size=(3, n, width)))
    whole, mixes = np.hstack(blocks), rng.normal(size=(3 * width, 2 * width))
    matrix, factors = sparse.random_array((n, n), density=0.02, rng=rng).tocsr(), mixes[0, :width]

    found = tall.sparse_product(tall.Csr.of(matrix), x, 2, -3, [(factors, y), (2, z)])
    assert_allclose(found, -3 * (matrix @ x) + factors * y + 2 * z, atol=1e-11)
    assert_allclose(tall.inner_products(blocks, y, 2), whole.T @ y, atol=1e-11)
    tall.mix(blocks, mixes, [x, y], 2)
    assert_allclose(np.hstack((x, y)), whole @ mixes, atol=1e-11)
