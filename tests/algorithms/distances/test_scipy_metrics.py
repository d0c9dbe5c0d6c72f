import numpy as np
import pytest
from scipy.spatial.distance import pdist

from fastcluster_engine.algorithms.distances import scipy_metrics


@pytest.mark.parametrize("metric", ["canberra", "jaccard", "seuclidean", "SE", "mahal"])
def test_strips_of_distances_are_scipys(metric):
    rows = np.random.default_rng(0).integers(4, size=(123, 5)).astype(float)
    np.testing.assert_allclose(
        scipy_metrics.condensed(rows, metric, 2), pdist(rows, metric), rtol=1e-12
    )
