"""What only the GPU's pair kernels have: slices of the points, and a lasting copy of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from fastcluster_engine.kernels.cuda import pairs
from fastcluster_engine.kernels.protocol.distance import Metric, Points
from fastcluster_engine.kernels.reference import ReferenceKernels

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("sizes", [[1, 63, 64, 1, 400, 2, 3, 30], [550, 1], [2] * 280])
@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")])
def test_clusters_may_begin_and_end_anywhere_among_slices(cuda, monkeypatch, sizes, dtype):
    monkeypatch.setattr(pairs, "LAUNCH_WORK", 1)
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    given = rng.normal(size=(len(labels), 6)), labels, Metric.EUCLIDEAN, dtype
    assert_allclose(cuda.mean_distances(*given), ReferenceKernels().mean_distances(*given), 1e-5)


def test_lasting_points_are_searched_as_they_have_changed(cuda):
    rng = np.random.default_rng(0)
    points = Points.of(rng.normal(size=(90, 5))).lasting()
    for numbers in np.arange(30), np.arange(20, 90), np.arange(90):
        given = points.only(numbers[::2]), points.only(numbers), Metric.SQUARED, 2
        assert_equal(cuda.neighbours(*given), ReferenceKernels().neighbours(*given))
        points.values[10:40] = rng.normal(size=(30, 5))
        points.changed(np.arange(10, 40))
