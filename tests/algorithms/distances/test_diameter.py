import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fastcluster_engine.algorithms.distances.diameter import diameter
from fastcluster_engine.kernels.protocol.distance import Metric, Points


@pytest.mark.parametrize(
    ("metric", "name"),
    [
        (Metric.SQUARED, "sqeuclidean"),
        (Metric.MANHATTAN, "cityblock"),
        (Metric.CHEBYSHEV, "chebyshev"),
    ],
)
@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (400, 2), (400, 12)])
def test_the_diameter_is_the_first_greatest_entry_of_the_matrix(kernels, metric, name, shape):
    x = np.random.default_rng(0).integers(5, size=shape).astype(float)
    matrix = cdist(x, x, name)
    assert diameter(kernels, Points.of(x), metric) == (
        matrix.max(),
        *divmod(matrix.argmax(), len(x)),
    )
